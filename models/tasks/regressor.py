"""Fine-tune a model with a linear head that predicts a number."""

import statistics
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.layers import freeze
from bias_bench.models.runtime.finite import finite
from bias_bench.models.tasks.cache import Facts, TaskCache, train_or_load
from bias_bench.models.tasks.example import Example
from bias_bench.models.tasks.task import Task, fixed_vectors
from bias_bench.models.training.options import TuningOptions


class _Regression(Task):
    """A task whose labels are numbers, and whose loss is the squared error."""

    def summed_loss(self, logits: Tensor, part: Sequence[Example]) -> Tensor:
        targets = logits.new_tensor([float(example.label) for example in part])
        return (logits[:, 0] - targets).square().sum()


def train_regressor(
    source: Backbone,
    texts: Sequence[pairs.Text],
    targets: Sequence[float],
    options: TuningOptions,
    seed: int,
    title: str,
    cache: TaskCache | None,
) -> Callable[[Sequence[pairs.Text]], list[float]]:
    """Train on a copy of `source`, and return the function that predicts."""
    examples = list(map(Example, texts, map(str, targets)))

    def make_head() -> nn.Linear:
        head = nn.Linear(source.width, 1)
        nn.init.zeros_(head.weight)
        nn.init.constant_(head.bias, statistics.fmean(targets))
        return head

    def train(backbone: Backbone, head: nn.Linear) -> Facts:
        frozen = freeze(backbone, options.frozen)
        _Regression(backbone, head, [], examples, options, frozen, "mean", seed, title).train()
        return {}

    settings = options.model_dump(mode="json", include=set(TuningOptions.model_fields))
    key = ["regression", examples, settings]
    backbone, head, _ = train_or_load(source, make_head, train, seed, cache, key)

    @torch.no_grad()
    def predict(asked: Sequence[pairs.Text]) -> list[float]:
        inputs = [pairs.encode(backbone.tokens, text) for text in asked]
        values = head(fixed_vectors(backbone, inputs, "mean", title))[:, 0]
        return list(finite(values, "fine-tuned model").tolist())

    return predict
