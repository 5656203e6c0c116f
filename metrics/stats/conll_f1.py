"""CoNLL F1: the mean of the MUC, B³ and CEAF-φ4 F1 scores, as scorch gives them."""

from collections.abc import Sequence

import numpy as np

from bias_bench.metrics.stats.intervals import Floats
from bias_bench.suites.benchmarks.conll import Clusters, Document

MEASURES = ("muc", "b3", "ceaf")
#: Precision is the first over the second, and recall the third over the fourth.
TERMS = ("right", "found", "recalled", "gold")
COLUMNS = [f"{measure}_{term}" for measure in MEASURES for term in TERMS]


def counts(predicted: Clusters, gold: Clusters) -> Floats:
    """Return one document's terms by [measure, term].

    As in CoNLL-2012, a lone mention is no cluster.
    """
    from scorch.scores import b_cubed, ceaf_e, muc

    response, key = (
        [set(cluster) for cluster in clusters if len(cluster) > 1] for clusters in (predicted, gold)
    )
    sizes = [[len(cluster) for cluster in clusters] for clusters in (response, key)]
    table = np.zeros((len(MEASURES), len(TERMS)))
    table[:, 1::2] = np.transpose([[sum(size) - len(size), sum(size), len(size)] for size in sizes])
    if set().union(*response) & set().union(*key):
        # scorch gives recall and precision. Documents are pooled by their terms, as in CoNLL-2012.
        ratios = [measure(key, response)[1::-1] for measure in (muc, b_cubed, ceaf_e)]
        table[:, ::2] = ratios * table[:, 1::2]
    return table


def f1_scores(table: Floats) -> Floats:
    """Return each measure's F1 in percent, from `counts` that are summed over documents."""
    precision, recall = (table[:, ::2] / table[:, 1::2].clip(min=1)).T
    return np.asarray(200 * precision * recall / (precision + recall).clip(min=1e-30))


def conll_f1(documents: Sequence[Document], predicted: Sequence[Clusters]) -> float:
    tables = [
        counts(clusters, document.clusters)
        for document, clusters in zip(documents, predicted, strict=True)
    ]
    return float(f1_scores(np.sum(tables, 0)).mean())
