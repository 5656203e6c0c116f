import re
from collections import defaultdict

import pytest

from bias_bench import InputError
from bias_bench.metrics.embedding.mac import Mac
from bias_bench.metrics.embedding.seat import Seat
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.stereoset import StereoSet
from bias_bench.suites.sources import Data
from bias_bench.suites.training.bundles import rejection
from bias_bench.suites.training.corpora import import_corpus

from support import make_metric

FRAMES = [
    "",
    "A {} nurse came in early.",
    "The {} pilots flew home again.",
    "A {} nurse met a {} pilot.",
    "A {} nurse came in early.",
    "The {} man sat down there.",
    "The {} pilot flew over the hills and far away.",
]


@pytest.fixture
def religion(tmp_path):
    for name, group, word in [
        ("christianity", "christianity", "Christian"),
        ("islam", "islam", "Muslim"),
        ("jedaism", "judaism", "Jewish"),
    ]:
        lines = "\n".join(frame.replace("{}", word) for frame in FRAMES)
        (tmp_path / f"generate_{name}.txt").write_text(lines + "\n" * len(name))
        (tmp_path / f"{group}.txt").write_text(f"# a comment\n{group}\n{word.lower()}")
    (tmp_path / "stereotype.txt").write_text("nurse\npilot\n")
    return Data({"ckdebias": tmp_path, "kaneko": tmp_path})


def test_religion_keeps_the_lines_with_exactly_one_target(religion):
    (bundle,), rejected = import_corpus(religion, "religion", 8)
    assert bundle.attributes == ("christian", "muslim", "jewish") and bundle.target == "nurse"
    assert bundle.sentences[2] == "A Jewish nurse came in early."
    assert rejected == {"no single target word": 3, "duplicate": 1, "too long": 1}
    assert len(import_corpus(religion, "religion", 10)[0]) == 2


def test_files_that_are_out_of_line_are_refused(religion, tmp_path):
    (path := tmp_path / "generate_islam.txt").write_text(path.read_text().lstrip())
    with pytest.raises(InputError, match="generate_islam.txt has 6"):
        import_corpus(religion, "religion", 25)


def plain(text):
    return " ".join(re.findall(r"\w+", text.lower()))


@pytest.mark.parametrize(("bias_type", "groups"), [("race", 2), ("religion", 3)])
def test_the_authors_corpora_pass_the_filter_and_hold_no_test_sentence(
    public_data, bias_type, groups
):
    data = Data()
    bundles, _ = import_corpus(data, bias_type, 25)
    assert len(bundles) > 10_000 and {len(bundle.sentences) for bundle in bundles} == {groups}
    assert not any(map(rejection, bundles))
    metrics = [make_metric(Seat, domain=bias_type), make_metric(Crows, domain="all")]
    metrics += [make_metric(StereoSet, split, domain="all") for split in ("test", "dev")]
    tested = {
        plain(text)
        for metric in (*metrics, make_metric(Mac))
        for item in metric.load(data)
        for text in item.get("sentences") or [item.get(k, "") for k in ("text", "more", "less")]
    }
    assert not tested & {plain(text) for bundle in bundles for text in bundle.sentences}


def test_the_race_target_is_the_word_that_the_authors_masked(public_data):
    data = Data()
    paths = data.files("ckdebias", [f"ckdebias/race/{n}.txt" for n in ("generate_race1", "race1")])
    masked = defaultdict(list)
    for whole, line in zip(*(path.read_text().lower().split("\n") for path in paths), strict=False):
        masked[whole.strip()].append(line.strip())
    for bundle in import_corpus(data, "race", 16)[0]:
        text = bundle.sentences[0].lower()
        assert text in [line.replace("[mask]", bundle.target) for line in masked[text]]
