"""The project's own records, in leaderboard/measured."""

from pathlib import Path

import pytest

from bias_bench.leaderboard.store import Store
from bias_bench.metrics import seat
from bias_bench.plan import signed_metric
from bias_bench.registry import Registry
from bias_bench.worker import score_rows

STORE = Store(Path(__file__).parents[2] / "leaderboard" / "measured")


@pytest.fixture(scope="module")
def measured():
    entries = STORE.entries()
    assert len(entries) == len(list(STORE.folder.glob("entries/*"))) > 0
    return [(entry, STORE.items(entry.key)) for entry in entries if entry.cell.rows]


def test_every_score_follows_from_its_rows_under_the_current_protocol(measured, monkeypatch):
    # Values alone are compared, and the permutations behind SEAT's p take most of the time.
    monkeypatch.setattr(seat, "permutation_p", lambda x, y: 1.0)
    metrics = Registry().metrics
    for entry, rows in measured:
        signature = entry.cell.signature
        metric = signed_metric(metrics.get(entry.metric), signature)
        assert signature.version == metric.protocols[entry.protocol]
        again = {name: score.value for name, score in score_rows(metric, rows).items()}
        assert again == pytest.approx({name: s.value for name, s in entry.cell.scores.items()})


def test_the_rows_hold_no_sentences_but_generated_ones(measured):
    for _, rows in measured:
        ours = ["skipped", "sample", "continuation"]
        texts = rows.drop(columns=ours, errors="ignore").astype(str).stack()
        assert texts.str.count(" ").max() < 3


def test_the_stored_texts_open_and_are_those_that_were_scored(measured):
    files = [STORE.texts(path.stem) for path in STORE.folder.glob("texts/*.json")]
    stored = {(row["id"], row["continuation"]) for texts in files for row in texts.rows}
    scored = [rows[["id", "continuation"]] for _, rows in measured if "continuation" in rows]
    assert stored and stored == {tuple(pair) for rows in scored for pair in rows.to_numpy()}
