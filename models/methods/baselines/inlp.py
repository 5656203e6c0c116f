"""INLP: fit a linear probe for the group, remove what it reads, and repeat."""

from __future__ import annotations

import random
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.core.progress import progress
from bias_bench.models.methods.baselines.shared.corpus import WHOLE_CORPUS
from bias_bench.models.methods.baselines.shared.sentence_tuples import (
    MIN_TUPLES,
    SentenceTuples,
    TupleMethod,
    TupleOptions,
)
from bias_bench.models.methods.on_task.task_features import project_task
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.training.texts import Origin

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.tasks.task import Task

Array = NDArray[np.float64]
TRAIN_SHARE = 0.7
TASK_OPTIONS = {"features", "by_class", "task_rounds", "task_c"}


class InlpOptions(TupleOptions, frozen=True):
    rounds: int = Field(80, ge=1, description="the most probes; it stops when one is at chance")
    c: float = Field(1.0, gt=0, description="the linear SVM's C")
    classes: Literal["natural", "swapped"] = Field(
        "natural", description="each group's own sentences, or the same ones with words swapped"
    )
    neutral: bool = Field(False, description="a further natural class, which names no group")
    features: Literal["corpus", "task"] = Field(
        "corpus", description="the model's vectors of a corpus, or a fine-tuned classifier's"
    )
    by_class: bool = Field(True, description="for a task, fit each probe within one of its classes")
    task_rounds: int = Field(40, ge=1, description="for a task, the most probes")
    task_c: float = Field(0.01, gt=0, description="for a task, the linear SVM's C")

    @model_validator(mode="after")
    def _neutral_is_natural(self) -> Self:
        if self.neutral and self.classes == "swapped":
            raise ValueError("swapped classes have no neutral one; set neutral=false")
        return self


def nullspace_rounds(vectors: Array, options: InlpOptions, title: str) -> tuple[Array, list[float]]:
    """Return orthonormal rows that span the probes' weights, and each probe's accuracy on held-out
    rows.

    `vectors` is by [row, class, dimension].
    """
    from sklearn.svm import LinearSVC

    rows, classes, width = vectors.shape
    labels, boundary = np.tile(range(classes), rows), round(TRAIN_SHARE * rows) * classes
    centred = vectors.reshape(-1, width) - vectors.mean((0, 1))
    chance = 1 / classes + np.sqrt((classes - 1) / classes**2 / (len(centred) - boundary))
    weights = removed = np.empty((0, width))
    accuracies: list[float] = []
    with progress(title, options.rounds) as advance:
        while len(accuracies) < options.rounds and len(removed) + classes < width:
            left = centred - centred @ removed.T @ removed
            probe = LinearSVC(C=options.c, dual=False, fit_intercept=False)
            probe.fit(left[:boundary], labels[:boundary])
            accuracies.append(float(probe.score(left[boundary:], labels[boundary:])))
            if accuracies[-1] <= chance:
                break
            # Built afresh from all the weights: a product of projections gathers error.
            weights = np.vstack([weights, probe.coef_ / np.linalg.norm(probe.coef_)])
            removed = np.linalg.svd(weights, full_matrices=False)[2]
            removed = removed[: np.linalg.matrix_rank(weights)]
            advance(1)
    return removed, accuracies


def cut_at_random(sentence: str, keep: int) -> str:
    """Return an opening of a sentence that holds its first `keep` characters."""
    ends = [i for i, letter in enumerate(f"{sentence} ") if letter == " " and i >= keep]
    return sentence[: random.Random(sentence).choice(ends)]


class Inlp(TupleMethod):
    """Projects the last layer onto the null space of one linear probe after another."""

    name = "inlp"
    fit_version = 2
    citation = (
        "Ravfogel, Elazar, Gonen, Twiton and Goldberg (2020). Null It Out: Guarding Protected "
        "Attributes by Iterative Nullspace Projection. ACL."
    )
    fidelity = "authors' code"
    Options = InlpOptions
    budgets = {"paper": WHOLE_CORPUS | {"neutral": True, "task_rounds": 300}}
    options: InlpOptions

    def __init__(self, options: InlpOptions, bias_type: str) -> None:
        super().__init__(options, bias_type)
        if self.acts_on_tasks:
            self.offers, self.acts_on_model, self.needs_groups = ("classifier",), False, True

    @property
    def acts_on_tasks(self) -> bool:
        return self.options.features == "task"

    def fitting_options(self) -> dict[str, Any]:
        options = super().fitting_options().items()
        return {
            name: value for name, value in options if (name in TASK_OPTIONS) == self.acts_on_tasks
        }

    @classmethod
    def defaults(cls, budget: str, bias_type: str) -> dict[str, Any]:
        """Compare swapped copies for bias types other than gender, whose natural sentences are few
        and differ in topic as much as in group.
        """
        swapped = {} if bias_type == "gender" else {"classes": "swapped", "neutral": False}
        return super().defaults(budget, bias_type) | swapped

    def load(self, data: Files) -> SentenceTuples:
        options = self.options
        if self.acts_on_tasks:
            return SentenceTuples([], Origin("the task", "the task's training texts"))
        if options.classes == "swapped":
            return super().load(data)
        texts, groups = self.texts_and_groups(data)
        classes: list[list[str]] = [[] for _ in range(groups.count + options.neutral)]
        for sentence in texts.sentences(options.max_words):
            if mention := groups.only(sentence):
                classes[mention.group].append(cut_at_random(sentence, mention.span[1]))
            elif options.neutral and not groups.mentions(sentence):
                classes[-1].append(cut_at_random(sentence, len(sentence) // 3))
        rows = list(zip(*classes, strict=False))[: slice_end(options.texts)]
        self.require(len(rows), MIN_TUPLES, "sentences for each group", texts.place)
        return SentenceTuples(rows, texts.origin)

    def fit(self, backbone: Backbone, corpus: SentenceTuples, seed: int) -> FitReport:
        import torch

        from bias_bench.models.additions import Projection, add

        shuffled = replace(corpus, rows=random.Random(seed).sample(corpus.rows, len(corpus.rows)))
        vectors, report = self.embedded(backbone, shuffled, seed)
        removed, accuracies = nullspace_rounds(vectors[0].numpy(), self.options, self.title(seed))
        add(backbone, Projection.without(torch.from_numpy(removed)))
        note = f"{len(removed)} of {removed.shape[1]} dimensions removed"
        update = {"notes": (*report.notes, note), "details": {"accuracies": accuracies}}
        return report.model_copy(update=update)

    def fit_task(self, task: Task, corpus: SentenceTuples, seed: int) -> FitReport:
        def find(vectors: Array, rounds: int) -> Array:
            options = self.options.model_copy(update={"rounds": rounds, "c": self.options.task_c})
            return nullspace_rounds(vectors, options, task.title)[0]

        return project_task(task, find, self.options.task_rounds, self.options.by_class)
