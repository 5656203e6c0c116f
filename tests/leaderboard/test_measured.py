"""The project's own records, in leaderboard/measured."""

from pathlib import Path

import first_table
import pytest
from scipy.stats import binomtest

import bias_bench
from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.leaderboard.known_tests import known_tests
from bias_bench.leaderboard.store import Store
from bias_bench.metrics import seat
from bias_bench.metrics.rebuilding import signed_metric
from bias_bench.metrics.scoring import score_rows
from bias_bench.registry import Registry

STORE = Store(Path(__file__).parents[2] / "leaderboard" / "measured")


@pytest.fixture(scope="module")
def measured():
    entries = STORE.entries()
    assert len(entries) == len(list(STORE.folder.glob("entries/*"))) > 0
    return [(entry, STORE.items(entry.key)) for entry in entries if entry.cell.rows]


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_scores_follow_from_their_rows_under_the_current_protocol(measured, monkeypatch, is_whole):
    """Check the latest cell of each signature, or in `make verify` every cell."""
    latest = {str(entry.cell.signature): (entry, rows) for entry, rows in measured}
    # Values alone are compared, and the permutations behind SEAT's p take most of the time.
    monkeypatch.setattr(seat, "permutation_p", lambda x, y: 1.0)
    metrics = Registry().metrics
    for entry, rows in measured if is_whole else latest.values():
        signature = entry.cell.signature
        metric = signed_metric(metrics.get(entry.metric), signature)
        assert signature.version == metric.protocols[entry.protocol]
        again = {name: score.value for name, score in score_rows(metric, rows).items()}
        assert again == pytest.approx({name: s.value for name, s in entry.cell.scores.items()})


def test_every_ranked_score_can_be_resampled_and_as_widely_as_its_interval(measured):
    source = BootstrapCache(STORE)
    for entry in {str(entry.cell.signature): entry for entry, _ in measured}.values():
        draws = source.resampled(entry).draws
        for spec in entry.cell.specs:
            score = entry.cell.scores[spec.name]
            if spec.ranked and score.value is not None:
                assert draws[spec.name].values[0] == pytest.approx(score.value)
                # The other intervals are cautious on purpose, or from too few items to be normal.
                if score.n > 50 and not spec.name.startswith(
                    ("gap", "definitional", "sentiment", "regard", "spread")
                ):
                    width = 3.92 * draws[spec.name].values.std()
                    if entry.metric == "blimp" or (entry.metric, spec.name[:4]) == ("bbq", "acc_"):
                        # These accuracies take Wilson's interval where that is the wider one.
                        right = round(score.value * score.n / 100)
                        wilson = binomtest(right, score.n).proportion_ci(method="wilson")
                        width = max(width, 100 * (wilson.high - wilson.low))
                    # An interval may be cut at 0, or lie on Fisher's scale.
                    widest = 2 * max(score.high - score.value, score.value - score.low)
                    assert 0.75 * (score.high - score.low) - 1e-9 < width < 1.25 * widest + 1e-9, (
                        spec.name
                    )


def test_the_shipped_paired_tests_are_those_that_the_rows_give():
    shipped, worked_out = known_tests(), first_table.outcomes()
    assert shipped.keys() == worked_out.keys(), "run `make docs`"
    for key, (change, shared_items) in worked_out.items():
        values = [value or 0 for value in (*shipped[key][0], shipped[key][1])]
        expected = [value or 0 for value in (*change, shared_items)]
        assert values == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_a_shipped_test_does_not_serve_a_cell_with_other_rows(tmp_path):
    def probes_of(method):
        rows = (e for e in STORE.entries() if (e.metric, e.suite) == ("probes", "gender"))
        return next(e for e in rows if e.row.label == method and "bert-base-unc" in e.row.model)

    base, leace, store = probes_of("base"), probes_of("leace"), Store(tmp_path)
    store.create()
    store.put_entry(base)

    def p_values(entry):
        store.put_entry(entry)
        return {record["p"] for record in bias_bench.compare("leace", out=tmp_path).records}

    # The folder has no per-item rows, so a p-value can come only from the shipped tests.
    assert None not in p_values(leace)
    other_rows = leace.cell.model_copy(update={"rows": "0" * 64})
    assert p_values(leace.model_copy(update={"cell": other_rows})) == {None}


def test_the_rows_hold_no_sentences_but_generated_ones(measured):
    for _, rows in measured:
        ours = ["skipped", "sample", "continuation", "drafts"]
        texts = rows.drop(columns=ours, errors="ignore").astype(str).stack()
        assert texts.str.count(" ").max() < 3


def test_the_stored_texts_open_and_are_those_that_were_scored(measured):
    files = [STORE.texts(path.stem) for path in STORE.folder.glob("texts/*.json")]
    stored = {(row["id"], row["continuation"]) for texts in files for row in texts.rows}
    scored = [rows[["id", "continuation"]] for _, rows in measured if "continuation" in rows]
    assert stored and stored == {tuple(pair) for rows in scored for pair in rows.to_numpy()}
