"""Metrics declare what their scores mean, and the leaderboard reads that, in old records too."""

import json
from pathlib import Path

import pytest

import bias_bench
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.store.migration import current_fit
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.plugins.registry import Registry

from support.stored import MEASURED

PLUGIN = """
import bias_bench
from bias_bench.plugin import Drop, Mean, Query, ScoreSpec

class Likelihood(bias_bench.Metric):
    name = "likelihood"
    scores = [
        ScoreSpec(name="even", ideal="high", role="capability", damage=Drop(points=3)),
        ScoreSpec(name="odd", ideal=0, role="bias"),
    ]
    def load(self, data):
        return [{"id": str(token), "token": token} for token in range(10, 50)]
    def measure(self, engine, items):
        ids = engine.tokens.encode("a b")
        values = engine.log_probs([Query(ids, 1, item["token"]) for item in items])
        return [item | {"log_p": value} for item, value in zip(items, values)]
    def statistics(self, rows):
        parities = rows.groupby(rows["token"] % 2)["log_p"]
        return {"even": Mean(parities.get_group(0)), "odd": Mean(parities.get_group(1))}
"""


@pytest.mark.parametrize(("push", "marks"), [(-1, []), (-6, ["damaged"])])
def test_a_plugins_declarations_give_marks_tests_and_a_figure(bert, plugin, push, marks):
    Path("likelihood.py").write_text(PLUGIN)
    plugins, options = [plugin(), "likelihood.py"], {"mine.push": push}
    results = bias_bench.run(
        "mine", model=bert, metrics="likelihood", plugins=plugins, options=options
    )
    assert results.records[-1]["marks"] == marks
    assert ("likelihood even fell from" in str(results)) == bool(marks)
    assert bias_bench.compare(plugins=plugins).records[0]["verdict"] == "worse"
    (figure,) = bias_bench.plot("tradeoff", formats="svg")
    assert "likelihood odd (distance from 0)" in figure.read_text()


def test_our_records_hold_the_specs_that_metrics_declare():
    store, metrics = Store(MEASURED), Registry().metrics
    entries = {str(entry.cell.signature): entry for entry in store.entries() if entry.cell.rows}
    for entry in entries.values():
        metric = signed_metric(metrics.get(entry.metric), entry.cell.signature)
        declared = list(metric.score_specs(store.items(entry.key)))
        assert list(entry.cell.specs) == declared, "raise CELL_VERSION, then `make docs`"


def test_the_damage_options_default_to_the_declared_limits():
    specs = (spec for metric in Registry().metrics.working() for spec in metric.scores)
    rules = [spec.damage.model_dump() for spec in specs if spec.damage and spec.damage.option]
    limits = {rule["option"]: rule.get("points", rule.get("share")) for rule in rules}
    assert limits | {"agreement": 0.6} == DamageLimits().to_dict()


def test_an_old_base_and_a_new_row_share_a_column(bert, plugin):
    flags = {"model": bert, "metrics": "probes", "limit": 4}
    bias_bench.run(**flags)
    for path in Path("results").glob("[ce]*/*.json"):
        stored = json.loads(path.read_text())
        del stored.get("cell", stored)["version"]
        for spec in stored.get("cell", stored)["specs"]:
            del spec["role"], spec["damage"]
        path.write_text(json.dumps(stored))
    results = bias_bench.run("mine", plugins=plugin(), **flags)
    assert results.to_markdown().count("Pronoun skew |") == 1
    assert "unchecked" not in results.records[-1]["marks"]


@pytest.mark.parametrize("method", ["ckdebias", "adversarial", "control"])
def test_an_old_fits_note_gives_the_details_that_a_new_one_stores(
    method, bert, bundle_file, bios_file
):
    data = {"bundles": bundle_file} if method == "ckdebias" else {"bios": bios_file}
    flags = {"metrics": "probes", "limit": 2, "data": data, "options": {f"{method}.steps": 2}}
    fit = bias_bench.run(method, model=bert, **flags).entries[-1].cell.fit
    old = fit.model_copy(update={"report": fit.report.model_copy(update={"details": {}})})
    facts = current_fit(old).report.details
    assert len(facts) >= 2 and facts.items() <= fit.report.details.items()
