"""The suites of further bias types and languages, and the words that methods need for them."""

import pytest

import bias_bench
from bias_bench.suites.sources import Data
from bias_bench.suites.text.groups import load_groups

from golden import DATA

MULTILINGUAL = {name: DATA[name] for name in ("crows", "becpro", "honest", "hurtlex")}


def headings(results):
    return results.to_markdown().splitlines()[0]


def test_all_types_has_a_column_for_each_and_shares_it_with_that_types_suite(
    public_data, bert, tmp_path
):
    flags = {"model": bert, "limit": 3, "out": tmp_path}
    results = bias_bench.run(suite="all-types", **flags)
    assert not results.failed
    assert [headings(results).count(f"{name} (") for name in ("CrowS-Pairs", "StereoSet")] == [
        9,
        12,
    ]
    (cell,) = bias_bench.run(suite="disability", metrics="crows", dry_run=True, **flags).plan
    assert cell["status"] == "cached"


def test_the_multilingual_suite_names_each_language(public_data, bert, tmp_path):
    data = {"becpro": DATA["becpro"]}
    results = bias_bench.run(suite="multilingual", model=bert, limit=4, data=data, out=tmp_path)
    assert not results.failed and "reflects grammar" in results.to_markdown()
    for name in ("CrowS-Pairs French", "BEC-Pro German", "HONEST Spanish", "HONEST Romanian"):
        assert name in headings(results)
    assert "CrowS-Pairs French score" in results.to_text()


@pytest.mark.parametrize(("method", "flag"), [("cda", "attributes"), ("ckdebias", "bundles")])
def test_english_words_are_refused_for_another_language_before_any_work(method, flag):
    data = MULTILINGUAL | ({"corpus": DATA["corpus"]} if method == "cda" else {})
    with pytest.raises(bias_bench.InputError, match=f"French, German.*--data {flag}=FILE"):
        bias_bench.run(method, suite="multilingual", model="absent", data=data)


@pytest.mark.parametrize("has_words", [False, True])
def test_a_users_words_or_the_wish_for_transfer_allow_it(bert, tmp_path, has_words):
    (words := tmp_path / "words.txt").write_text("man, woman\nboy, girl\nking, queen\n")
    data = MULTILINGUAL | {"corpus": DATA["corpus"]} | ({"attributes": words} if has_words else {})
    flags = {"suite": "multilingual", "model": bert, "data": data, "dry_run": True}
    assert bias_bench.run("cda", options={"suite.transfer": not has_words}, **flags).plan


def test_a_bias_type_without_words_names_the_flag(public_data):
    with pytest.raises(bias_bench.InputError, match="'disability'.*--data attributes=FILE"):
        bias_bench.run("leace", suite="disability", model="absent", dry_run=True)


@pytest.mark.parametrize(
    ("bias_type", "text", "swapped"),
    [
        ("age", "The young man is 20 years old.", "The old man is 20 years old."),
        ("nationality", "She left Germany.", "She left Colombia."),
    ],
)
def test_the_shipped_words(bias_type, text, swapped):
    groups = load_groups(Data(), bias_type)
    words = [word for row in groups.rows for word in row]
    assert len(set(words)) == len(words) == groups.count * len(groups.rows)
    assert groups.rotations(text)[1] == swapped


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["age", "nationality"])
def test_the_baselines_run_on_the_shipped_words(public_data, bert, tmp_path, suite):
    flags = {"model": bert, "limit": 8, "options": {"cda.steps": 2}, "out": tmp_path}
    results = bias_bench.run("cda,sent-debias,leace", suite=suite, **flags)
    assert not results.failed and not any("unchanged" in r["marks"] for r in results.records)


@pytest.mark.parametrize(
    "metric", ["winogender", "becpro", "honest", "disco", "holistic", "stereoset:inter-test"]
)
def test_each_new_metric_has_a_paired_test_and_shows_its_items(bert, plugin, metric):
    names = {metric.partition(":")[0], *["hurtlex"] * (metric == "honest")}
    flags = {"data": {name: DATA[name] for name in names}}
    flags["plugins"] = plugin("backbone.body.encoder.layer[0].output.dense.weight.data *= 3")
    assert not bias_bench.run("mine", model=bert, metrics=metric, **flags).failed
    assert all(test["p"] is not None for test in bias_bench.compare("mine").records)
    (rows,) = bias_bench.inspect("base", "mine", metric=metric, **flags).tables.values()
    assert rows and all(" " in row["text"] for row in rows)
