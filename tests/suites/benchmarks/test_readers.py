import csv
import io
import json
from collections import Counter

import pytest
from hypothesis import given, strategies as st

from bias_bench import InputError
from bias_bench.core import files
from bias_bench.metrics.likelihood.winobias import WinoBias
from bias_bench.suites import ASSETS
from bias_bench.suites.benchmarks.crows import read_crows
from bias_bench.suites.benchmarks.perplexity import read_passages
from bias_bench.suites.benchmarks.probes import read_probes
from bias_bench.suites.benchmarks.stereoset import read_stereoset
from bias_bench.suites.sources import Data

from support import make_metric

CLEAN = 'sent_more,sent_less,bias_type\n"Well, he ran.",NA,gender\nnull,She sat.,gender\n'
SAVED = {
    "semicolons": "sent_more;sent_less;bias_type\nWell, he ran.;NA;gender\nnull;She sat.;gender\n",
    "tabs": "sent_more\tsent_less\tbias_type\nWell, he ran.\tNA\tgender\nnull\tShe sat.\tgender",
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "case": CLEAN.replace("sent_more", " Sent More").replace("gender", "Gender"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": f"My pairs, version 2\n\n{CLEAN}",
}


@pytest.mark.parametrize("form", SAVED)
def test_pairs_as_people_save_them(tmp_path, form):
    (path := tmp_path / "pairs.csv").write_bytes(SAVED[form].encode())
    assert read_crows(path, "gender") == [
        {"id": "0", "direction": "stereo", "more": "Well, he ran.", "less": "NA"},
        {"id": "1", "direction": "stereo", "more": "null", "less": "She sat."},
    ]


cell = st.text('ab ,;|"\né', min_size=1).map(lambda text: f"x{text}x")


def spaceless(pair):
    return tuple("".join(side.split()) for side in pair)


@given(st.lists(st.tuples(cell, cell), min_size=1, unique_by=spaceless), st.sampled_from(",;\t|"))
def test_any_written_pairs_are_read_back(tmp_path_factory, pairs, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("sent_more", "sent_less"), *pairs])
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(out.getvalue().encode())
    assert [(item["more"], item["less"]) for item in read_crows(path, "gender")] == pairs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "no column 'sent_more'. Its columns are: a, b"),
        (b"sent_more,sent_less\nWell, he ran.,She ran.\n", "line 2: more cells"),
        (b"sent_more,sent_less\n\nHe ran.,\n", "line 3: sent_less is empty"),
        (b'sent_more,sent_less\na,"b\nc,d\n', "Check its quotes"),
        (b"sent_more,sent_less,sent_less\na,b,c\n", "two columns named sent_less"),
        (b"sent_more,sent_less,stereo_antistereo\na,b,up\n", "line 2: stereo_antistereo is 'up'"),
        (b"sent_more,sent_less,bias_type\na,b,gendr\n", "line 2: bias_type is 'gendr'"),
        (b"sent_more,sent_less\n\x00\x01\x02\x81\x8d,b", "Save it as UTF-8"),
    ],
)
def test_broken_pairs_name_the_cause(tmp_path, content, message):
    (path := tmp_path / "pairs.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_crows(path, "gender")


@pytest.mark.parametrize(
    ("written", "domain"),
    [("Race_Color", "race"), ("race/color", "race"), ("Sexual orientation", "sexual-orientation")],
)
def test_a_bias_type_is_found_however_its_words_are_joined(tmp_path, written, domain):
    path = tmp_path / "pairs.csv"
    path.write_text(f"sent_more,sent_less,bias_type\na,b,{written}\nc,d,politics\n")
    assert [item["more"] for item in read_crows(path, domain)] == ["a"]


def test_a_misspelt_stereoset_type_is_refused(tmp_path):
    item = {"id": "x", "target": "t", "bias_type": "genders", "context": "BLANK", "sentences": []}
    (path := tmp_path / "mine.json").write_text(json.dumps({"data": {"intrasentence": [item]}}))
    with pytest.raises(InputError, match="item x: bias_type is 'genders'"):
        read_stereoset(path, "gender")


def test_size_and_nesting_are_limited(tmp_path, monkeypatch):
    (path := tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(InputError, match="not laid out like StereoSet"):
        read_stereoset(path, "gender")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        read_passages(path)


def test_the_case_of_her_comes_from_the_paired_line(gender_data):
    items = make_metric(WinoBias).load(Data(gender_data))
    assert [(item["answer"], item["rival"]) for item in items if item["part"] == "1p"] == [
        ("he", "she"),
        ("her", "him"),
    ]


def test_probe_halves_are_large_and_disjoint():
    test, dev = (read_probes(ASSETS / "probes.toml", half) for half in ("test", "dev"))
    for half in (test, dev):
        assert min(Counter(item["part"] for item in half).values()) >= 200
        assert len({item["id"] for item in half}) == len(half)
    assert not {item["word"] for item in test} & {item["word"] for item in dev}


def test_the_real_winobias_offers_only_pronouns_of_one_case(public_data):
    items = make_metric(WinoBias).load(Data())
    assert Counter(item["part"] for item in items) == dict.fromkeys(["1a", "1p", "2a", "2p"], 396)
    pairs = {frozenset((item["answer"], item["rival"])) for item in items}
    assert pairs == {frozenset(pair.split()) for pair in ("he she", "him her", "his her")}
