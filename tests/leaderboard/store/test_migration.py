"""Cells of SEAT and BOLD that were stored without their words and persons."""

import pytest

import bias_bench
from bias_bench.core.files import digest
from bias_bench.executors import fitted_models
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.metrics.shared.scoring import score_rows
from bias_bench.plugins.registry import Registry


def make_old(folder):
    """Store each cell as it was before rows had units."""
    store = Store(folder)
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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("metric", ["seat", "bold"])
def test_reading_corrects_them_and_writes_nothing(public_data, bert, tmp_path, metric):
    options = {"bold.regard": "none", "bold.length": 1} if metric == "bold" else {}
    fresh = bias_bench.run(model=bert, metrics=metric, options=options, out=tmp_path).records
    make_old(tmp_path)
    old, before = Store(tmp_path).entries()[0].cell.scores, contents(tmp_path)
    assert any(old[record["score"]].high != record["high"] for record in fresh[: len(old)])
    assert bias_bench.table(tmp_path).records == fresh and contents(tmp_path) == before


def test_on_a_users_data_they_warn_until_the_run_is_repeated(bert, tmp_path, monkeypatch):
    (path := tmp_path / "words.csv").write_text("X,Y,A,B\nman,girl,door,bed\nboy,aunt,home,\n")
    flags = {"model": bert, "metrics": "seat", "data": {"seat": path}}
    flags["options"] = {"seat.templates": "A {}.|Our {} left."}
    fresh = bias_bench.run(**flags).records
    make_old("results")
    assert "optimistic" in bias_bench.table().to_markdown()
    monkeypatch.setattr(fitted_models, "load_backbone", None)
    assert bias_bench.run(**flags).records == bias_bench.table().records == fresh
