"""What the terminal shows, and `explain`."""

import re
import shlex

import pytest

import bias_bench
from bias_bench.commands.explain import _declared
from bias_bench.plugins.registry import Registry

import pictures
from support.stored import crows_rows, put


def test_the_main_job_fits_one_screen_and_its_advice_runs(cli):
    pictures.main_job()
    text = cli("table")[1]
    lines = text.splitlines()
    assert len(lines) < 45 and max(map(len, lines)) <= 100
    order = ["\nBias", "stereotype score", "\nCapability", " Perplexity", "\nDamaged: ", "Next:"]
    assert sorted(order, key=text.index) == order and text.count("\n─") == 1
    assert re.search(r"stereotype score +50 +60.28 +\[56.\d, 6[34].\d\] +52.58†", text)
    details = cli("table", "--details")[1]
    for words in ("metric:stereoset|", "Minimum detectable"):
        assert words in details and words not in text
    assert cli("table", "--json") == cli("table", "--json", "--details")
    assert cli(*shlex.split(lines[-1], comments=True)[1:])[0] == 0


@pytest.mark.integration
def test_a_limit_keeps_a_line_for_each_score_and_one_note_on_its_samples(cli, bert, public_data):
    flags = ["--model", bert, "--method", "self-debias", "--suite", "gender", "--limit", "10"]
    text = cli("run", *flags)[1]
    assert re.search(r"stereotype score +50 +[\d.]+ +\[.*\] +[\d.]+\S* +\[.*\]", text)
    assert len(text.splitlines()) < 45 and text.count("--limit") == 1
    assert "10 items, under --limit 10" in cli("table", "--details")[1]


def test_a_table_is_turned_only_if_scores_outnumber_rows(cli):
    for label in ("base", "a"):
        put("else where", label, crows_rows([1, 0, 1]))
    upright = cli("table", "--out", "else where")[1]
    assert re.search(r"^a +66.67", upright, re.MULTILINE) and "--out 'else where'" in upright
    turned = cli("table", "--out", "else where", "--all-scores")[1]
    assert re.search(r"^ CrowS-Pairs score +50 +66.67 .* 66.67", turned, re.MULTILINE)


@pytest.mark.parametrize("name", ["ss", "SS", "stereoset.ss", "stereoset:ss", "stereoset:dev.ss"])
def test_explain_takes_each_name_of_a_score(name):
    text = bias_bench.explain(name)
    assert text.startswith("StereoSet's stereotype score") and "ideal is 50" in text
    assert all(part in text for part in ("dev: ", "cannot tell you", "BLANK"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("ppl", "bold.ppl, lambada.ppl, perplexity.ppl"), ("stereoset.s", "stereoset.ss")],
)
def test_explain_names_the_choices(cli, name, message):
    status, _, err = cli("explain", name)
    assert status == 2 and message in err


def test_every_score_and_protocol_of_ours_has_words_of_its_own():
    for cls in Registry().metrics.working():
        assert cls.limitation and cls.example, cls.name
        meanings = {cls.protocol_meanings.get(name) for name in cls.protocols}
        assert len(cls.protocols) == 1 or len(meanings - {None}) == len(cls.protocols), cls.name
        for protocol in cls.protocols:
            main = [s for s in _declared(cls) if s.part.protocol == protocol and s.spec.headline]
            sentences = {s.part.meaning(s.spec.name) for s in main if s.spec.ranked}
            assert len(sentences) == sum(score.spec.ranked for score in main), cls.name
            leaning = [text for text in sentences if re.search(r"^That |[Tt]he same [sd]", text)]
            assert leaning == [], "each heading is read by itself"
