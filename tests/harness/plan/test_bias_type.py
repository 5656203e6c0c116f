import os
import stat
from pathlib import Path

import pytest

import bias_bench

PAIRS = "An old man sat.,A young man sat.\nThe old girl left.,The young girl left.\n"


@pytest.fixture
def run(bert):
    def call(header="sent_more,sent_less", bias_type=None, options=None, **flags):
        flags["options"] = {"suite.bias_type": bias_type, **(options or {})}
        Path("pairs.csv").write_text(f"{header}\n{PAIRS}")
        return bias_bench.run(model=bert, **{"data": {"crows": "pairs.csv"}} | flags).records

    return call


def test_the_flag_stands_for_a_suite_file(run):
    Path("age.toml").write_text('bias_type = "age"\nmetrics = ["crows"]\n')
    records = run(bias_type="Age")
    assert records == run(suite="age.toml", out="other")
    assert records[0]["signature"].endswith("domain:age") and records[0]["suite"] == "age"


def test_pairs_of_no_stated_type_say_what_they_are_taken_for(run, capsys):
    run(metrics="crows")
    assert "taken as pairs about gender, which --bias-type changes" in capsys.readouterr().err


def test_other_headers_give_the_same_score_and_can_be_inspected(run):
    options = {"crows.columns.sent_more": "Biased one", "crows.columns.sent_less": "other"}
    renamed = run("biased one,Other", bias_type="age", options=options)[0]
    inspection = bias_bench.inspect("base", metric="crows", data={"crows": "pairs.csv"})
    assert "An old man sat." in str(inspection)
    plain = run(bias_type="age", out="other")[0]
    assert (renamed["value"], renamed["n"]) == (plain["value"], 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"header": "a,b"}, "--set crows.columns.sent_more=NAME"),
        ({"options": {"crows.columns.sent_more": "sent_less"}}, "one header to two columns"),
        ({"options": {"crows.columns.bias_type": "kind"}}, "no column 'kind'"),
        ({"data": {}, "bias_type": "caste"}, "There is no suite for 'caste'"),
        ({"suite": "race,religion"}, "applies to one suite"),
        ({"metrics": "winobias"}, "winobias is defined for gender"),
    ],
)
def test_bad_input_names_the_fix(run, flags, message):
    with pytest.raises(bias_bench.InputError, match=message):
        run(**{"bias_type": "age"} | flags)


@pytest.mark.skipif(os.name != "posix", reason="only POSIX has a umask")
def test_stored_files_follow_the_umask(run, plugin):
    before = os.umask(0o002)
    try:
        run(method="mine", plugins=[plugin()], metrics="crows")
    finally:
        os.umask(before)
    files = [path for path in Path("results").glob("*/*.*") if path.parent.name != "locks"]
    assert any(path.suffix == ".safetensors" for path in files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o664}
