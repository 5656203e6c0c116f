"""The one fine-tuning path: a linear head on the mean of the last layer, trained with the model."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bias_bench.core.progress import progress
from bias_bench.models.backbone import Backbone, length_batches
from bias_bench.models.fitting import seeded
from bias_bench.models.layers import freeze, layer_count
from bias_bench.models.pooling import sentence_vector
from bias_bench.models.tokens import Ids
from bias_bench.models.training import batches, train
from bias_bench.models.training_options import TuningOptions


@dataclass(frozen=True)
class Classifier:
    """`frozen` of its model's `layers` were left as they were."""

    backbone: Backbone
    head: nn.Linear
    classes: list[str]
    frozen: int

    @property
    def layers(self) -> int:
        return layer_count(self.backbone)

    @torch.no_grad()
    def predict(self, texts: Sequence[str], title: str = "") -> list[str]:
        inputs = [self.backbone.tokens.encode(text) for text in texts]
        chosen = self.head(_fixed_vectors(self.backbone, inputs, title)).argmax(-1)
        return [self.classes[index] for index in chosen.tolist()]


def fine_tune(
    source: Backbone,
    texts: Sequence[str],
    labels: Sequence[str],
    options: TuningOptions,
    seed: int,
    title: str,
) -> Classifier:
    """`source` is left unchanged. Classes are numbered as they occur, whatever their names."""
    backbone = source.frozen_copy()
    frozen = freeze(backbone, options.frozen)
    ids = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    targets = torch.tensor([ids[label] for label in labels], device=backbone.device)
    inputs = [backbone.tokens.encode(text) for text in texts]
    head = nn.utils.skip_init(nn.Linear, backbone.width, len(ids), device=backbone.device)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    # A model that cannot change is run once, not once an epoch.
    is_fixed = frozen == layer_count(backbone) and not options.dropout
    fixed = _fixed_vectors(backbone, inputs, title) if is_fixed else None
    drawn = batches(range(len(inputs)), options.batch, random.Random(seed))

    def loss() -> Iterator[Tensor]:
        batch = next(drawn)
        if fixed is not None:
            yield cross_entropy(head(fixed[batch]), targets[batch])
            return
        for places in length_batches([len(inputs[i]) for i in batch], backbone.training_tokens):
            part = [batch[place] for place in places]
            passes = backbone.run([inputs[index] for index in part])
            logits = head(torch.stack([sentence_vector(backbone, one) for one in passes]))
            yield cross_entropy(logits, targets[part], reduction="sum") / len(batch)

    steps = math.ceil(options.epochs * len(inputs) / options.batch)
    with seeded(seed), torch.enable_grad():
        train(backbone, loss, steps, options.with_frozen(frozen), title, (head, options.head_lr))
    backbone.model.zero_grad()
    return Classifier(backbone, head, list(ids), frozen)


@torch.no_grad()
def _fixed_vectors(backbone: Backbone, inputs: list[Ids], title: str) -> Tensor:
    vectors = {}
    with progress(title, sum(map(len, inputs))) as advance:
        for index, one in backbone.stream(inputs, None, backbone.scoring_tokens):
            vectors[index] = sentence_vector(backbone, one)
            advance(len(inputs[index]))
    return torch.stack([vectors[index] for index in range(len(inputs))])
