"""The project's own records, in leaderboard/measured."""

import math
import re

import numpy as np
import pytest
from scipy.stats import binomtest, t

import bias_bench
from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.core.verdicts import AUDITS
from bias_bench.leaderboard.analysis.known_tests import known_tests
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.capability import agreement
from bias_bench.metrics.embedding import seat
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.metrics.shared.scoring import score_rows
from bias_bench.plugins.registry import Registry

import first_table
from support import ROOT

STORE = Store(ROOT / "leaderboard" / "measured")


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


def test_an_interval_and_the_paired_tests_come_from_the_same_draws(measured):
    source = BootstrapCache(STORE)
    for entry in {str(entry.cell.signature): entry for entry, _ in measured}.values():
        draws = source.resampled(entry).draws
        for spec in entry.cell.specs:
            score = entry.cell.scores[spec.name]
            if not spec.ranked or score.value is None:
                continue
            (value, *resamples), freedom = draws[spec.name]
            assert value == pytest.approx(score.value)
            half = t.ppf(0.975, freedom) * np.nanstd(resamples)
            sides = value - score.low, score.high - value
            if entry.metric == "seat" and spec.name != "avg":
                # This interval lies on Fisher's scale.
                assert 0.6 * sum(sides) < 2 * half < 2.5 * max(sides), spec.name
            elif entry.metric in AUDITS and re.match("ratio|gap", spec.name):
                # These bounds may be simultaneous ones over all pairs of groups.
                assert min(sides) >= 0, spec.name
            elif not re.match("sentiment|regard" + "|gap" * (entry.metric == "bios"), spec.name):
                # A bound may cut one side, and a share takes Wilson's interval where that is wider.
                wilson = binomtest(round(np.clip(value, 0, 100) * score.n / 100), score.n)
                ends = 100 * np.array(wilson.proportion_ci(method="wilson"))
                widest = half, *abs(ends - value), value, 100 - value
                is_exact = any(math.isclose(max(sides), side, abs_tol=1e-6) for side in widest)
                # Coreference's F1 is a function of a share, and takes that function of Wilson's.
                is_f1 = entry.protocol == "coref" and half <= max(sides) < 1.2 * half
                assert is_exact or is_f1, (entry.metric, spec.name)


@pytest.mark.integration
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
        if "groups" in rows:
            # An audit's ids name its jobs, and its groups are JSON.
            ours += ["id", "groups", *rows.filter(regex=r"^(reply|masked)\d")]
        texts = rows.drop(columns=ours, errors="ignore").astype(str).stack()
        assert texts.str.count(" ").max() < 3


def test_the_stored_texts_open_and_are_those_that_were_scored(measured):
    files = [STORE.texts(path.stem) for path in STORE.folder.glob("texts/*.json")]
    stored = {(row["id"], row["continuation"]) for texts in files for row in texts.rows}
    scored = [rows[["id", "continuation"]] for _, rows in measured if "continuation" in rows]
    assert stored and stored == {tuple(pair) for rows in scored for pair in rows.to_numpy()}


def test_the_check_for_agreement_could_see_a_models_yes_halved():
    untouched = [e for e in STORE.entries() if (e.metric, e.row.method) == ("agreement", "base")]
    assert untouched
    for entry in untouched:
        assert entry.cell.scores["yes"].value / 2 >= 100 * agreement.TOLERATED
