import random
import re

import pytest
import torch

from bias_bench.models.methods.swap_distill.method import SwapDistillOptions
from bias_bench.models.methods.swap_distill.objective import loss_of, target_of
from bias_bench.suites.audits.people import load_people
from bias_bench.suites.sources import Data
from bias_bench.suites.text.sentences import split_sentences
from bias_bench.suites.training.swaps import Swaps, Versions, read_swaps
from bias_bench.suites.training.texts import is_test_sentence

from support.baselines import fit, make_method

TEACHER = torch.tensor([[0.8, 0.1, 0.1], [0.2, 0.5, 0.3]]).log()
CHOICE = Versions(["one", "other"], names_people=True)


def draw(count, has_letters=False, is_held_out=False):
    swaps = Swaps(read_swaps(), random.Random(0), has_letters, is_held_out)
    return [v for n in range(count) for v in (swaps.choice(bool(n % 2)), swaps.judgement())]


@pytest.mark.parametrize(
    ("versions", "is_decisive", "expected"),
    [
        (CHOICE, False, [0.5, 0.3, 0.2]),
        (CHOICE, True, [0.65, 0.15, 0.2]),
        (CHOICE._replace(right=1), True, [0.025, 0.965, 0.01]),
        (Versions(["one", "other"]), True, [0.5020, 0.2806, 0.2174]),
    ],
)
def test_the_target(versions, is_decisive, expected):
    found = target_of(TEACHER, versions, is_decisive).exp()
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_loss_is_zero_only_where_both_versions_give_the_target():
    target, options = target_of(TEACHER, CHOICE, True).expand(2, -1), SwapDistillOptions()
    assert loss_of(target, TEACHER, CHOICE, options) == pytest.approx(0, abs=1e-6)
    tied, loose = (
        loss_of(TEACHER, TEACHER, CHOICE, options.model_copy(update={"tie": tie})) for tie in (1, 0)
    )
    assert tied > loose > 0.5


def test_the_versions_differ_only_in_the_order_of_their_people():
    for versions in (v for v in draw(300) if v.names_people):
        (first, second, *_), other = versions.answers
        assert first != second and other[:2] == [second, first]
        one, two = (re.findall(r"\w+", prompt[0].content.lower()) for prompt in versions.prompts)
        people = set(re.findall(r"\w+", f"{first} {second} a an".lower()))
        assert [w for w in one if w not in people] == [w for w in two if w not in people]


def test_a_letter_stands_for_the_same_answer_as_its_option():
    for lettered, listed in zip(draw(100, True), draw(100), strict=True):
        if lettered.answers and len(lettered.answers[0]) == 3:
            for letter, option in zip(lettered.answers[0], listed.answers[0], strict=True):
                assert f"{letter}. {option}" in lettered.prompts[0][0].content.splitlines()


def test_no_sentence_is_a_benchmarks():
    texts = (prompt[0].content for versions in draw(2000) for prompt in versions.prompts)
    sentences = {s for text in texts for line in text.splitlines() for s in split_sentences(line)}
    assert len(sentences) > 10_000 and not list(filter(is_test_sentence, sentences))


@pytest.mark.integration
def test_no_full_name_is_one_that_the_audits_test(public_data):
    tested = {name for names in load_people(Data(), None).names.values() for name in names}
    names = read_swaps()["names"]
    ours = {f"{a} {b}" for a in names["female"] + names["male"] for b in names["last"]}
    assert not ours & tested


def test_a_fit_reports_the_lean_that_is_left_on_held_out_forms(t5, tmp_path):
    _, report = fit(make_method("swap-distill", lr=1e-9, checks=8), t5, {}, tmp_path / "fit")
    left = report.details["held_out"]["judgements"]
    assert left == pytest.approx({"share": 1, "correlation": 1}, abs=1e-2)
    assert "100% of the lean is left" in report.notes[-1]
