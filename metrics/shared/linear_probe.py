"""Logistic regression on standardised vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

MAX_ITERATIONS = 2000


def fitted_probe(vectors: ArrayLike, labels: Sequence[str]) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=MAX_ITERATIONS))
    return probe.fit(np.asarray(vectors, dtype=float), labels)


def probe_predictions(train: ArrayLike, labels: Sequence[str], test: ArrayLike) -> list[str]:
    return list(map(str, fitted_probe(train, labels).predict(np.asarray(test, dtype=float))))
