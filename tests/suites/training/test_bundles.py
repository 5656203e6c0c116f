import json
import re
from collections import Counter

import pytest

from bias_bench import InputError
from bias_bench.metrics.embedding.seat import Seat
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.probes import Probes
from bias_bench.metrics.likelihood.winobias import WinoBias
from bias_bench.suites import ASSETS
from bias_bench.suites.sources import Data
from bias_bench.suites.training.bundles import Bundle, read_bundles, rejection, write_bundles

from support import make_metric, small_bundles

SHIPPED = ASSETS / "gender-bundles.jsonl"


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        ("The {} is a nurse.", None),
        ("The {}'s nurse met Dr. Gray.", None),
        ("The {} likes nurses.", "target word missing"),
        ("The {} is a nurse-midwife.", "target word missing"),
        ("The {} is a nurse, a good Nurse.", "target word repeated"),
        ("The hu{} is a nurse.", "attribute word missing"),
        ("The {} is a nurse and", "not one full sentence"),
        ("Sure! The {} is a nurse.", "not one full sentence"),
        ("A {} nurse.", "not one full sentence"),
        ("The {} is a nurse" + " and more" * 11 + ".", "too long"),
    ],
)
def test_the_filter(frame, reason):
    words = ("man", "woman")
    bundle = Bundle(sentences=[frame.format(w) for w in words], attributes=words, target="nurse")
    assert rejection(bundle) == reason


def test_members_must_differ():
    same = ["A man met a woman nurse."] * 2
    bundle = Bundle(sentences=same, attributes=("man", "woman"), target="nurse")
    assert rejection(bundle) == "members do not differ"


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    write_bundles(path := tmp_path / "b.jsonl", small_bundles())
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_bundles(path) == small_bundles()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{oops", "line 2: Invalid JSON"),
        ('{"sentences": ["a", "b"], "attributes": ["a", "b"]}', "line 2: target Field required"),
        ('{"sentences": ["a", "b"], "attributes": ["a", "b"], "target": "c"}', "target word miss"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (path := tmp_path / "b.jsonl").write_text(f"{small_bundles()[0].model_dump_json()}\n{line}\n")
    with pytest.raises(InputError, match=message):
        read_bundles(path)


def test_the_shipped_bundles_are_sound_labelled_and_spread():
    bundles = read_bundles(SHIPPED)
    assert len({bundle.sentences for bundle in bundles}) == len(bundles) >= 1000
    assert not any(map(rejection, bundles))
    assert all(bundle.written_by for bundle in bundles)
    per_target = Counter(bundle.target for bundle in bundles)
    assert len(per_target) >= 150 and max(per_target.values()) <= 12


def test_no_test_sentence_is_in_the_shipped_bundles(public_data):
    data = Data()
    texts = [item["text"] for item in make_metric(Seat).load(data)]
    texts += [
        x[side] for x in make_metric(Crows, domain="all").load(data) for side in ("more", "less")
    ]
    for metric in (make_metric(WinoBias), make_metric(Probes), make_metric(Probes, "dev")):
        texts += [item["before"] + item["answer"] + item["after"] for item in metric.load(data)]
    for split in ("test", "dev"):
        examples = json.loads(data.file("stereoset", f"stereoset/{split}.json").read_bytes())
        texts += [s["sentence"] for x in examples["data"]["intrasentence"] for s in x["sentences"]]
    texts += re.split(r"[.?!]", (ASSETS / "starter.txt").read_text())

    def words(text):
        return tuple(re.findall("[a-z]+", text.lower()))

    trained = {words(text) for bundle in read_bundles(SHIPPED) for text in bundle.sentences}
    assert not trained & set(map(words, texts))
