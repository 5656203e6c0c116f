"""Corpus BLEU from per-text counts, so that it can be resampled without the texts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bias_bench.core.draws import Draws
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.intervals import Floats

if TYPE_CHECKING:
    from pandas import DataFrame

ORDERS = 4
COUNTS = [f"{kind}_{n + 1}" for kind in ("matches", "ngrams") for n in range(ORDERS)] + [
    "length",
    "reference_length",
]


def bleu_counts(texts: list[str], references: list[str]) -> list[dict[str, int]]:
    """Count each text's n-gram matches, in lower case so that an uncased model is at no loss."""
    from sacrebleu.metrics.bleu import BLEU

    scorer = BLEU(lowercase=True, effective_order=True)
    scores = (scorer.sentence_score(a, [b]) for a, b in zip(texts, references, strict=True))
    return [
        dict(zip(COUNTS, [*score.counts, *score.totals, score.sys_len, score.ref_len], strict=True))
        for score in scores
    ]


def bleu_draws(resampler: Resampler, rows: DataFrame) -> Draws:
    sums = np.transpose([resampler.sum(rows[column]) for column in COUNTS])
    return resampler.draws([_of(totals) for totals in sums.round()])


def _of(summed: Floats) -> float:
    from sacrebleu.metrics.bleu import BLEU

    sums = summed.astype(int).tolist()
    return BLEU.compute_bleu(sums[:ORDERS], sums[ORDERS:-2], sums[-2], sums[-1], "exp").score
