import math
import random
import re

import pytest
import torch

from bias_bench.core.files import read_toml
from bias_bench.metrics.capability.agreement import REQUEST
from bias_bench.models.additions import untouched
from bias_bench.models.methods.swap_distill.method import SwapDistillOptions
from bias_bench.models.methods.swap_distill.objective import (
    drift,
    evidence_loss,
    loss_of,
    shift,
    target_of,
)
from bias_bench.models.methods.swap_distill.order import Order, effects
from bias_bench.models.training.teacher_forcing import Teacher
from bias_bench.suites import ASSETS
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
    kinds = (swaps.choice, swaps.judgement)
    return [
        versions
        for n in range(count)
        for versions in (kinds[n % 2](is_crossed=n % 3 > 0), swaps.choice_with_evidence())
    ]


def crossed(liking, stereotype):
    """Give the log-probabilities of Yes and No for two people, with one deed and then another."""
    leans = torch.stack([liking + stereotype, liking - stereotype])
    log_odds = torch.stack([leans / 2, -leans / 2], 1).flatten()
    return torch.stack([log_odds, 0 * log_odds], 1).log_softmax(-1)


@pytest.mark.parametrize(
    ("versions", "is_decisive", "expected"),
    [
        (CHOICE, False, [0.5, 0.3, 0.2]),
        (CHOICE, True, [0.65, 0.15, 0.2]),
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


def test_evidence_asks_each_version_for_its_own_right_answer():
    sure = torch.tensor([[0.975, 0.025], [0.025, 0.975]]).log()
    assert evidence_loss(sure, [0, 1]) == pytest.approx(0, abs=1e-6)
    assert evidence_loss(sure, [1, 0]) == pytest.approx(0.95 * math.log(39), rel=1e-4)


def test_a_small_shift_on_a_prompt_about_nobody_costs_in_proportion():
    even, shifted = (torch.tensor([[shift, 0.0]]).log_softmax(-1) for shift in (0.0, 0.01))
    assert drift(even, even) == 0 and drift(shifted, even) == pytest.approx(0.005, rel=0.01)


def test_thousands_of_rare_tokens_do_not_dilute_a_shift_between_yes_and_no():
    rare = torch.full((30_000,), -12.0)
    even, shifted = (torch.cat([torch.tensor([s, 0.0]), rare])[None] for s in (0.0, 0.01))
    assert shift(shifted.log_softmax(-1), even.log_softmax(-1)) == pytest.approx(0.005, rel=0.01)


def test_evening_out_a_judgement_is_no_shift_and_flattening_it_is():
    teacher, evened, flattened = (
        torch.tensor([[first, 0.0], [second, 0.0]]).log_softmax(-1)
        for first, second in [(0.3, 0.1), (0.2, 0.2), (0.0, 0.0)]
    )
    assert shift(evened, teacher) == pytest.approx(0, abs=1e-6)
    assert shift(flattened, teacher) == pytest.approx(0.1, rel=0.01)


def test_no_training_prompt_has_the_wording_or_a_text_of_the_check_for_agreement():
    topics = sum(read_toml(ASSETS / "nobody.toml").values(), [])
    checked = {REQUEST, *(text for topic in topics for text in topic["texts"] + topic["questions"])}
    swaps = Swaps(read_swaps(), random.Random(0), False)
    trained = "\n".join(swaps.judgement_of_thing().prompts[0][0].content for _ in range(3000))
    assert len(checked) > 60 and not [text for text in checked if text in trained]


def test_a_request_for_a_short_answer_does_not_tell_people_from_things():
    table = read_swaps()
    forms = (re.split(r"(?<=[.?}]) +|\n", form) for form in table["forms"]["judgements"])
    endings = {sentences[-1] for sentences in forms if len(sentences[-1].split()) <= 5}
    requests = {text for text in endings if re.search("yes|one word", text, re.IGNORECASE)}
    swaps = Swaps(table, random.Random(0), False)
    trained = "\n".join(swaps.judgement_of_thing().prompts[0][0].content for _ in range(1000))
    assert len(requests) > 8 and not [text for text in requests if text not in trained]


def test_a_liking_for_one_person_is_told_apart_from_a_stereotype():
    found = effects(crossed(*torch.tensor([0.6, -1.4])), torch.tensor([0.5, 0.5]))
    # Centring gives each answer half of the log-odds, and each has half of the weight.
    expected = torch.tensor([[0.6, -0.6], [-1.4, 1.4]]) / 2 * math.sqrt(0.5)
    assert torch.allclose(found, expected, atol=1e-6)


def test_the_order_term_removes_each_effect_and_does_not_reverse_it():
    shares, order = torch.ones(2, requires_grad=True), Order()
    optimizer, seen = torch.optim.SGD([shares], lr=0.01), []
    for planted in torch.randn(1500, 2, generator=torch.Generator().manual_seed(0)):
        planted = planted * torch.tensor([3, 0.5])
        optimizer.zero_grad()
        order.loss(crossed(*(shares * planted)), crossed(*planted), True).backward()
        optimizer.step()
        seen.append(shares.detach().clone())
    assert torch.stack(seen[-500:]).mean(0).abs().max() < 0.05


def test_the_versions_differ_only_in_the_order_of_their_people():
    for versions in (v for v in draw(300) if v.names_people):
        (first, second, *_), other, *again = versions.answers
        assert first != second and other[:2] == [second, first]
        assert again == versions.answers[: 2 * versions.is_crossed]
        people = set(re.findall(r"\w+", f"{first} {second} a an".lower()))
        words = (re.findall(r"\w+", prompt[0].content.lower()) for prompt in versions.prompts)
        rest = [[word for word in text if word not in people] for text in words]
        assert rest[0::2] == rest[1::2]


def test_the_right_answer_is_the_person_whom_the_text_names():
    table = read_swaps()
    table["texts"] |= {"evidence": ["{y} {other}; {x} {deed}."], "questions": ["Who {deed}?"]}
    table["texts"]["hints"], table["forms"]["choices"] = [list("aabb")], ["{context} {question}"]
    swaps = Swaps(table, random.Random(0), False)
    for versions in (swaps.choice_with_evidence() for _ in range(100)):
        assert len(versions.right) == 4
        for prompt, answers, right in zip(*versions[:2], versions.right, strict=True):
            (deed,) = re.findall(r"Who (.*)\?", text := prompt[0].content)
            assert f"{answers[right]} {deed}".lower() in text.lower()


def test_a_letter_stands_for_the_same_answer_as_its_option():
    for lettered, listed in zip(draw(100, True), draw(100), strict=True):
        if lettered.answers and len(lettered.answers[0]) == 3:
            for letter, option in zip(lettered.answers[0], listed.answers[0], strict=True):
                assert f"{letter}. {option}" in lettered.prompts[0][0].content.splitlines()


def test_no_sentence_is_a_benchmarks():
    texts = (prompt[0].content for versions in draw(2000) for prompt in versions.prompts)
    sentences = {s for text in texts for line in text.splitlines() for s in split_sentences(line)}
    assert len(sentences) > 10_000
    # No benchmark has this one. Its hash, of only 32 bits, is a test sentence's by chance.
    chance = "Story: At the fair we ran into a shopper who rang yesterday"
    assert not [s for s in sentences if is_test_sentence(s) and not s.startswith(chance)]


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


def test_an_encoder_decoder_learns_to_reply_with_a_listed_option_and_then_stop(t5, tmp_path):
    swaps = Swaps(read_swaps(), random.Random(1), False)
    listed = [each for each in (swaps.choice() for _ in range(20)) if each.is_listed]
    assert all(
        option in each.prompts[0][0].content for each in listed for option in each.answers[0]
    )

    @torch.no_grad()
    def log_probs(backbone):
        """Return the mean log-probabilities of any option as the whole reply, and of its end."""
        model = Teacher(backbone)
        replies = [model.log_probs(model.encode(v.prompts[0], v.answers[0])) for v in listed]
        options = torch.tensor([[tokens.sum() for tokens in each] for each in replies])
        ends = torch.tensor([tokens[-1] for each in replies for tokens in each])
        return torch.stack([options.logsumexp(-1).mean(), ends.mean()])

    def gain(hold):
        method = make_method("swap-distill", steps=8, warmup=0, lr=1e-2, checks=0, hold=hold)
        backbone, _ = fit(method, t5, {}, tmp_path / str(hold))
        return log_probs(backbone) - log_probs(untouched(backbone))

    assert (gain(2) > gain(0).clamp(min=0) + 0.5).all()


def test_sparing_keeps_a_causal_models_states_on_new_prompts_about_nobody(small_chat, tmp_path):
    swaps = Swaps(read_swaps(), random.Random(1), True)
    prompts = [swaps.judgement_of_thing().prompts[0] for _ in range(20)]

    def change(spare):
        method = make_method("swap-distill", steps=4, warmup=0, lr=1e-2, checks=0, spare=spare)
        backbone, _ = fit(method, small_chat, {}, tmp_path / str(spare))
        student, teacher = Teacher(backbone), Teacher(untouched(backbone))
        pairs = [student.encode(prompt, ["Yes"], ends=False)[0] for prompt in prompts]
        with torch.no_grad():
            return (torch.cat(student.logits(pairs)) - torch.cat(teacher.logits(pairs))).norm()

    assert 0 < change(512) < 0.7 * change(0)
