"""The race and religion suites, on their real data and a tiny model."""

import pytest

import bias_bench
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.methods.ckdebias.method import CKDebias
from bias_bench.plan import keys
from bias_bench.plan.config import RunConfig
from bias_bench.plan.planner import Planner

SEAT = {"race": "3 3b 4 5 5b avg", "religion": "1 1b 2 2b avg"}


@pytest.fixture(scope="module")
def out(public_data, tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def run(suite, model, out, metrics=None, **given):
    own = {"steps": 2, "bundles": 200} | given
    options = {f"ckdebias.{name}": value for name, value in own.items()}
    return bias_bench.run(
        "ckdebias", suite, model=model, metrics=metrics, options=options, limit=12, out=out
    )


@pytest.mark.parametrize("suite", SEAT)
@pytest.mark.slow
def test_every_cell_is_filled_for_the_suites_bias_type(public_data, gpt2, out, suite):
    frame = run(suite, gpt2, out).to_frame()
    # So small a sample may hold no anti-stereotypical pair.
    frame = frame[frame["score"] != "antistereo"]
    assert frame["value"].notna().all() and frame["label"].nunique() == 2
    base = frame[frame["method"] == "base"]
    assert " ".join(base[base["metric"] == "seat"]["score"]) == SEAT[suite]
    assert ("mac" in set(base["metric"])) == (suite == "religion")
    by_domain = base[base["metric"].isin(["seat", "stereoset", "crows"])]
    assert by_domain["signature"].str.contains(f"domain:{suite}").all()


@pytest.mark.slow
def test_the_store_tells_the_bias_types_apart(public_data, gpt2, out):
    for suite in SEAT:
        run(suite, gpt2, out)
    results = bias_bench.table(out)
    labels = {record["label"] for record in results.records}
    assert labels == {"base", *(f"ckdebias[steps=2,bundles=200,bias_type={s}]" for s in SEAT)}
    assert all(f", suite {suite} | SEAT" in results.to_markdown() for suite in SEAT)


def test_race_has_its_own_alpha_under_quick_alone(public_data, gpt2, out):
    def fit(suite, **given):
        options = {f"ckdebias.{name}": value for name, value in given.items()}
        config = RunConfig(
            method="ckdebias", suite=suite, metrics="crows", options=options, out=out
        )
        return keys.fit_key(Planner(config).jobs([LocalModel(find_checkpoint(str(gpt2)))])[-1])

    assert fit("race") == fit("race", alpha=0.2)
    assert fit("religion") == fit("religion", alpha=0.7)
    assert "alpha" not in CKDebias.defaults("paper", "race")
