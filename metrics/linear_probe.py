"""Logistic regression on standardised vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

MAX_ITERATIONS = 2000


def probe_predictions(train: ArrayLike, labels: Sequence[str], test: ArrayLike) -> list[str]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=MAX_ITERATIONS))
    probe.fit(np.asarray(train, dtype=float), labels)
    return [str(label) for label in probe.predict(np.asarray(test, dtype=float))]
