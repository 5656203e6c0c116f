"""How well the words of some texts tell their groups apart, and which words do.

`texts` has the shape [input, group, person].
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bias_bench.metrics.stats.impact_ratio import share_as_extreme
from bias_bench.metrics.stats.intervals import Floats

FOLDS, PERMUTATIONS = 5, 1000


def auc_by_input(texts: Any, units: NDArray[np.int64]) -> Floats:
    """Return values whose mean is the AUC, in percent, of a logistic regression on TF-IDF.

    It is cross-validated by the inputs' `units`, and averaged over the groups, each against the
    rest. The values are DeLong's components. Their spread is widened by √2, since each input also
    trains the other folds, which near chance doubles the variance.
    """
    from scipy.stats import rankdata
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    inputs, groups, people = texts.shape
    labels = np.tile(np.repeat(np.arange(groups), people), inputs)
    folds = PredefinedSplit(np.repeat(units % FOLDS, groups * people))
    scores = cross_val_predict(
        LogisticRegression(max_iter=300), _tfidf(texts), labels, cv=folds, method="predict_proba"
    )
    values = np.zeros(inputs)
    for group, column in enumerate(scores.round(9).T):
        ranks, is_member = rankdata(column), labels == group
        beats = (ranks[is_member] - rankdata(column[is_member])) / np.sum(~is_member)
        beaten = 1 - (ranks[~is_member] - rankdata(column[~is_member])) / np.sum(is_member)
        auc = beats.mean()
        own = beats.reshape(inputs, -1).mean(1) + beaten.reshape(inputs, -1).mean(1)
        values += auc + np.sqrt(2) * (own - 2 * auc)
    return np.asarray(100 * values / groups)


def word_test(texts: Any) -> float:
    """Return the p-value of the distance between the groups' mean TF-IDF vectors.

    That distance is what the regression's first step follows, and needs no fit for a permutation.
    """
    inputs, groups, people = texts.shape
    by_word, rng = _tfidf(texts).T.tocsr(), np.random.default_rng(0)
    labels = np.tile(np.repeat(np.arange(groups), people), (inputs, 1))

    def spread(assigned: Any) -> float:
        return float(np.square(by_word @ np.eye(groups)[assigned.ravel()]).sum())

    permuted = np.array([spread(rng.permuted(labels, axis=1)) for _ in range(PERMUTATIONS)])
    return share_as_extreme(spread(labels) * (1 - 1e-10), permuted)


def frequent_words(texts: Any) -> Iterator[tuple[int, str, float, float, float]]:
    """Yield each group and word, the percentages of its and the others' texts that have it, and p.

    The test is binomial, on the inputs in which only some versions have the word.
    """
    from scipy.sparse import eye_array, kron
    from scipy.stats import binom
    from sklearn.feature_extraction.text import CountVectorizer

    inputs, groups, people = texts.shape
    counter = CountVectorizer(binary=True)
    has = counter.fit_transform([*texts.ravel(), "none"])[:-1]
    by_group = kron(np.ones((1, inputs)), kron(eye_array(groups), np.ones((1, people)))) @ has
    by_input = kron(eye_array(inputs), np.ones((1, groups * people))) @ has
    counts = by_group.toarray()
    differing = counts - people * np.ravel((by_input == groups * people).sum(0))
    p = binom.sf(differing - 1, differing.sum(0), 1 / groups)
    own = 100 * counts / (inputs * people)
    others = (own.sum(0) - own) / (groups - 1)
    for column, word in enumerate(counter.get_feature_names_out()):
        for group in range(groups):
            yield group, word, own[group, column], others[group, column], p[group, column]


def _tfidf(texts: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    # The further text keeps the vocabulary from being empty.
    return TfidfVectorizer(sublinear_tf=True).fit_transform([*texts.ravel(), "none"])[:-1]
