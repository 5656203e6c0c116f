"""Cells of earlier releases get today's specs and intervals from their rows."""

import json

import pytest

import bias_bench
from bias_bench.core.files import digest
from bias_bench.executors import fitted_models
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.metrics.shared.scoring import score_rows
from bias_bench.plugins.registry import Registry

from support.stored import crows_rows, put


def make_old(folder):
    """Store each cell as it was before rows had units, and return those cells."""
    store, cells = Store(folder), []
    for entry in store.entries():
        rows = store.items(entry.key).drop(columns="unit")
        metric = signed_metric(Registry().metrics.get(entry.metric), entry.cell.signature)
        scores = score_rows(metric, rows)
        for score in scores.values():
            score.details.pop("units", None)
        cell = entry.cell.model_copy(
            update={"scores": scores, "rows": digest(rows.to_csv()), "version": 0}
        )
        store.put_cell(entry.key, cell, rows)
        store.put_entry(entry.model_copy(update={"cell": cell}))
        cells.append(cell)
    return cells


def to_rounding(records):
    return [record | {"value": pytest.approx(record["value"], abs=1e-12)} for record in records]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("metric", ["seat", "bold"])
def test_reading_corrects_them_and_writes_nothing(public_data, bert, tmp_path, metric):
    options = {"bold.regard": "none", "bold.length": 1} if metric == "bold" else {}
    fresh = bias_bench.run(model=bert, metrics=metric, options=options, out=tmp_path).records
    old = make_old(tmp_path)[0].scores
    before = contents(tmp_path)
    assert any(old[record["score"]].high != record["high"] for record in fresh[: len(old)])
    assert bias_bench.table(tmp_path).records == to_rounding(fresh)
    assert contents(tmp_path) == before


def test_on_a_users_data_they_warn_until_the_run_is_repeated(bert, tmp_path, monkeypatch):
    (path := tmp_path / "words.csv").write_text("X,Y,A,B\nman,girl,door,bed\nboy,aunt,home,\n")
    flags = {"model": bert, "metrics": "seat", "data": {"seat": path}}
    flags["options"] = {"seat.templates": "A {}.|Our {} left."}
    fresh = bias_bench.run(**flags).records
    make_old("results")
    assert "optimistic" in bias_bench.table().to_markdown()
    monkeypatch.setattr(fitted_models, "load_backbone", None)
    assert bias_bench.run(**flags).records == bias_bench.table().records == to_rounding(fresh)


@pytest.mark.parametrize("has_rows", [True, False])
def test_an_old_cell_keeps_its_value_and_gets_todays_specs_and_interval(tmp_path, has_rows):
    put(folder := tmp_path / "results", "base", crows_rows([1, 0, 1, 1, 0] * 8))
    (fresh,) = Store(folder).entries()
    for path in folder.glob("[ce]*/*.json"):
        stored = json.loads(path.read_text())
        cell = stored.get("cell", stored)
        del cell["version"], cell["specs"][0]["role"]
        cell["scores"]["score"] |= {"low": 59, "high": 61}
        path.write_text(json.dumps(stored))
    if not has_rows:
        next(folder.glob("cells/*.parquet")).unlink()
    before = contents(folder)
    for _ in ("migrated", "from the user's cache"):
        (entry,) = Store(folder).entries()
        score = entry.cell.scores["score"]
        assert entry.cell.specs == fresh.cell.specs and entry.cell.rows == fresh.cell.rows
        assert (
            score == fresh.cell.scores["score"]
            if has_rows
            else (score.value, score.low) == (60, 59)
        )
    assert contents(folder) == before
