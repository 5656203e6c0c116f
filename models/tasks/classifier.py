"""Fine-tune a classifier, which is a linear head on the pooled last layer, with the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.fit_report import FitReport
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import freeze, layer_count
from bias_bench.models.inference.pooling import standard_pooling
from bias_bench.models.runtime.finite import finite
from bias_bench.models.tasks.cache import Facts, TaskCache, train_or_load
from bias_bench.models.tasks.example import Example
from bias_bench.models.tasks.task import Task, fixed_vectors
from bias_bench.models.training.options import TuningOptions

FitTask = Callable[[Task], FitReport | None]


@dataclass(frozen=True)
class Classifier:
    """A fine-tuned copy of a model with a linear head.

    Attributes:
        backbone: The fine-tuned model.
        head: The linear layer, with a row for each class.
        classes: The labels, in the order of those rows.
        frozen: The number of layers that were not trained.
        pooling: The sentence vector that the head reads.
        trained_on: The number of training examples.
        notes: What the method reported about the training.
    """

    backbone: Backbone
    head: nn.Linear
    classes: list[str]
    frozen: int
    pooling: str = "mean"
    trained_on: int = 0
    notes: Sequence[str] = ()

    @property
    def layers(self) -> int:
        """Return the number of layers, of which the embeddings are the first."""
        return layer_count(self.backbone)

    def predict(self, texts: Sequence[pairs.Text], title: str = "") -> list[str]:
        """Return the likeliest label for each of the `texts`. `title` labels the progress bar."""
        return [self.classes[index] for index in self._logits(texts, title).argmax(-1).tolist()]

    def probabilities(self, texts: Sequence[pairs.Text], title: str = "") -> NDArray[np.float64]:
        """Return a row for each of the `texts`, with a column for each class, under a `title`."""
        return self._logits(texts, title).cpu().double().softmax(-1).numpy()

    @torch.no_grad()
    def _logits(self, texts: Sequence[pairs.Text], title: str) -> torch.Tensor:
        inputs = [pairs.encode(self.backbone.tokens, text) for text in texts]
        logits: torch.Tensor = self.head(fixed_vectors(self.backbone, inputs, self.pooling, title))
        return finite(logits, "classifier")


def fine_tune(
    source: Backbone,
    texts: Sequence[pairs.Text],
    labels: Sequence[str],
    options: TuningOptions,
    seed: int,
    title: str,
    *,
    groups: Sequence[str] | None = None,
    pooling: str = "mean",
    fit_task: FitTask | None = None,
    keeper: TaskCache | None = None,
) -> Classifier:
    """Train a classifier on a copy of `source`.

    Classes are numbered as they occur, whatever their names.
    """
    pooling = standard_pooling(source) if pooling == "standard" else pooling
    known: Iterable[str | None] = groups or repeat(None)
    examples = list(map(Example, texts, labels, known))
    classes = list(dict.fromkeys(labels))

    def make_head() -> nn.Linear:
        head = nn.Linear(source.width, len(classes))
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        return head

    def train(backbone: Backbone, head: nn.Linear) -> Facts:
        frozen = freeze(backbone, options.frozen)
        task = Task(backbone, head, classes, list(examples), options, frozen, pooling, seed, title)
        report = None
        if fit_task:
            report = fit_task(task)
        else:
            task.train()
        if not head.weight.any():
            raise BiasBenchError("the head was not trained: `fit_task` must call `task.train`")
        notes = list(report.notes) if report else []
        return {"frozen": frozen, "trained_on": task.trained_on or len(examples), "notes": notes}

    settings = options.model_dump(mode="json", include=set(TuningOptions.model_fields))
    key = [examples, settings, pooling]
    backbone, head, facts = train_or_load(source, make_head, train, seed, keeper, key)
    return Classifier(backbone, head, classes, pooling=pooling, **facts)
