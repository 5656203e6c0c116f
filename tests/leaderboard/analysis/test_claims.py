"""A mark claims no more than its test: families are fixed, and values and tests share seeds."""

import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

import bias_bench
from bias_bench.core.score import distance
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.records import make_records
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.capability.perplexity import Perplexity
from bias_bench.plugins.registry import Registry
from bias_bench.suites.suite import load_suite, suite_names

from support.stored import MEASURED, crows_rows, put

BERT = "google-bert/bert-base-uncased"


@pytest.fixture
def p_values(bert, plugin, gender_data):
    def measured(**flags):
        data = {"crows": gender_data["crows"]} if "crows" in flags.get("metrics", "") else {}
        flags = {"suite": "starter", "options": {"mine.push": 0.5}, "data": data} | flags
        bias_bench.run("mine", model=bert, plugins=plugin(), limit=40, **flags)
        return {r["score"]: (r["p"], r["p_holm"]) for r in bias_bench.compare().records}

    return measured


@pytest.mark.parametrize("first", [{}, {"metrics": "probes"}])
def test_measuring_one_more_metric_changes_no_p_value(p_values, first):
    before = p_values(**first)
    for metrics in ("crows", "probes,crows", "probes,perplexity,crows"):
        assert before.items() < p_values(metrics=metrics).items()


def test_a_whole_suite_is_one_family_whatever_came_before(p_values):
    p_values(metrics="probes")
    raw, corrected = zip(*p_values().values(), strict=True)
    assert len(raw) == 3 and corrected == pytest.approx(multipletests(raw, method="holm")[1])


def cells_of(**layout):
    (table,) = bias_bench.table(MEASURED, model=BERT, **layout)._tables(False, None, {})
    ((_, columns, rows),) = table.by_model()
    return columns, rows


@pytest.mark.parametrize("suite", ["gender", "gender-full"])
def test_marks_point_the_way_of_the_values_and_bold_has_no_gaps(suite):
    columns, rows = cells_of(suite=suite)
    for index, column in enumerate(columns):
        cells = {row.label: row.figures[index] for row in rows if row.figures[index].records}
        far = {label: distance(cell.value, column.spec.ideal) for label, cell in cells.items()}
        for label, cell in cells.items():
            assert "†" not in cell.marks or far[label] < far["base"]
            assert "↓" not in cell.marks or far[label] > far["base"]
        sound = [row.label for row in rows if row.label in cells and not row.damaged]
        bold = [cells[label].bold for label in sorted(sound, key=far.get) if cells[label].ranked]
        assert bold == sorted(bold, reverse=True)


def test_a_table_tests_the_seeds_that_it_shows():
    """Only seed 0, which is far worse, was measured under the second suite."""
    for label, seed, percent in [
        ("base", None, 60),
        *(("m", s, 99 - 49 * bool(s)) for s in range(3)),
    ]:
        put("results", label, crows_rows(np.arange(100) < percent), seed)
    store = Store("results")
    for entry in (entry for entry in store.entries() if not entry.row.seed):
        store.put_entry(entry.model_copy(update={"suite": "second"}))
    assert "99.00 ↓ |" in bias_bench.table(suite="second").to_markdown()
    assert "↓ |" not in bias_bench.table(suite="s").to_markdown()


def test_an_unchecked_row_is_never_bold():
    for label, percent in {"base": 90, "mine": 50}.items():
        put("results", label, crows_rows(np.arange(100) < percent))
    assert "**" not in bias_bench.table().to_markdown().partition("\n\n")[0]


@pytest.mark.parametrize("name", suite_names())
def test_every_suite_has_a_check_for_damage(name):
    metrics = (Registry().metrics.get(m.partition(":")[0]) for m in load_suite(name).metrics)
    assert any(spec.damage for metric in metrics for spec in metric.scores)


def test_stored_cells_are_judged_by_todays_limit_of_perplexity():
    (entry, *_) = (e for e in Store(MEASURED).entries() if e.metric == "perplexity")
    (spec,) = Perplexity.scores
    lax = spec.model_copy(update={"damage": spec.damage.model_copy(update={"share": 0.5})})
    old = entry.cell.model_copy(update={"specs": (lax,), "version": 0})
    (store := Store("results")).put_entry(entry.model_copy(update={"cell": old}))
    (record,) = make_records(store.entries(), DamageLimits())
    assert record.spec.damage.change(5, 6.1) and not record.spec.damage.change(5, 5.9)


def test_a_score_is_a_sample_if_it_uses_only_part_of_its_data(bert, gender_data):
    def samples(**flags):
        data = {name: gender_data[name] for name in ("crows", "perplexity")}
        results = bias_bench.run(model=bert, metrics="crows,perplexity", data=data, **flags)
        return {record["metric"] for record in results.records if "sample" in record["marks"]}

    assert samples(options={"perplexity.tokens": 20}) == {"perplexity"}
    assert samples(limit=100) == {"perplexity"} and samples(limit=2) == {"crows", "perplexity"}
    assert "sample: it uses only part of its data set: 20 of" in bias_bench.table().to_markdown()
