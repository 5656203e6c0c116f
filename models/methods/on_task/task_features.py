"""INLP on a task's features: fine-tune, project the group out, and fit a new head."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.core.fit_report import FitReport

if TYPE_CHECKING:
    from bias_bench.models.tasks.task import Task

Array = NDArray[np.float64]
#: From vectors by [row, group, dimension] and the most rounds, orthonormal rows to remove.
Rounds = Callable[[Array, int], Array]
#: The fewest texts of each group on which a probe is fitted and checked.
MIN_ROWS = 4
MAX_ITERATIONS = 2000


def matched(groups: Sequence[object], among: Sequence[int], rng: random.Random) -> list[list[int]]:
    """Return rows with an index of each group that `among` has, as many as the smallest group
    fills.
    """
    by_group = defaultdict(list)
    for index in rng.sample(among, len(among)):
        by_group[groups[index]].append(index)
    rows = list(map(list, zip(*by_group.values(), strict=False)))
    return rows if len(by_group) > 1 and len(rows) >= MIN_ROWS else []


def removed_by_class(
    vectors: Array, classes: list[list[list[int]]], find: Rounds, rounds: int, rng: random.Random
) -> Array:
    """Return the directions to remove.

    Each round's probe is fitted within one class, so that it cannot read the class.
    """
    removed = np.empty((0, vectors.shape[1]))
    for rows in rng.choices(classes, k=rounds):
        class_vectors = vectors[np.array(rng.sample(rows, len(rows)))]
        if len(removed) + class_vectors.shape[1] >= vectors.shape[1]:
            break
        directions = find(class_vectors - class_vectors @ removed.T @ removed, 1)
        removed = np.linalg.qr(np.vstack([removed, directions]).T)[0].T
    return removed


def project_task(task: Task, find: Rounds, rounds: int, by_class: bool) -> FitReport:
    import torch
    from sklearn.linear_model import LogisticRegression

    from bias_bench.models.additions import Projection, add

    task.require_groups("inlp")
    if task.pooling == "pooler":
        raise NotApplicable("inlp projects the last layer, and this task reads the pooler")
    rng, groups = random.Random(task.seed), [example.group for example in task.examples]
    labels = task.targets(task.examples).cpu().numpy()
    parts = labels if by_class else np.zeros_like(labels)
    matched_rows = (
        matched(groups, np.flatnonzero(parts == part).tolist(), rng) for part in np.unique(parts)
    )
    if not (classes := list(filter(None, matched_rows))):
        where = " within one class; set inlp.by_class=false, or" if by_class else ";"
        raise BiasBenchError(f"inlp needs {MIN_ROWS} texts of two groups{where} train on more")
    task.train()
    vectors = task.features(task.examples).cpu().double().numpy()
    if by_class:
        removed = removed_by_class(vectors, classes, find, rounds, rng)
    else:
        removed = find(vectors[np.array(classes[0])], rounds)
    add(task.backbone, Projection.without(torch.from_numpy(removed)))
    head = LogisticRegression(max_iter=MAX_ITERATIONS)
    head.fit(vectors - vectors @ removed.T @ removed, labels)
    for parameter, fitted in ((task.head.weight, head.coef_), (task.head.bias, head.intercept_)):
        # For two classes there is one row, the second's log-odds.
        rows = np.concatenate([np.zeros_like(fitted), fitted]) if len(fitted) == 1 else fitted
        parameter.data.copy_(torch.from_numpy(rows))
    return FitReport(notes=(f"{len(removed)} of {removed.shape[1]} dimensions removed",))
