"""A classifier in training: what a method's `fit_task` is given."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bias_bench.core.errors import NotApplicable
from bias_bench.core.progress import progress
from bias_bench.models.backbone import Backbone, length_batches
from bias_bench.models.inference import text_pairs as pairs
from bias_bench.models.inference.layers import layer_count
from bias_bench.models.inference.pooling import sentence_vector
from bias_bench.models.tasks.example import Example
from bias_bench.models.tasks.frozen_states import FrozenStates, caching_frozen_states
from bias_bench.models.tokens import Ids
from bias_bench.models.training.loop import batches, train
from bias_bench.models.training.options import TuningOptions
from bias_bench.models.training.resume import Resumable

#: Given a batch, its mean loss in parts that add up.
Loss = Callable[[list[Example]], Iterable[Tensor]]


@dataclass
class Task:
    """`backbone` is a private copy with `frozen` layers, and `head` has a row for each class."""

    backbone: Backbone
    head: nn.Linear
    classes: list[str]
    examples: list[Example]
    options: TuningOptions
    frozen: int
    pooling: str
    seed: int
    title: str
    #: The number of examples that `train` was last given.
    trained_on: int = 0
    _ids: dict[pairs.Text, Ids] = field(default_factory=dict)
    _fixed: dict[Ids, Tensor] = field(default_factory=dict)

    def require_groups(self, method: str) -> list[str]:
        """The groups that the examples belong to."""
        groups = list(dict.fromkeys(one.group for one in self.examples))
        if None in groups:
            raise NotApplicable(f"{method} needs each text's group, which this task lacks")
        return list(map(str, groups))

    def cut(self, text: pairs.Text) -> pairs.Text:
        """As much as the model takes of a text that a method made or found."""
        return pairs.cut(self.backbone.tokens, text, self.backbone.tokens.max_length)

    def encode(self, text: pairs.Text) -> Ids:
        if text not in self._ids:
            self._ids[text] = pairs.encode(self.backbone.tokens, text)
        return self._ids[text]

    def inputs(self, batch: Sequence[Example]) -> list[Ids]:
        return [self.encode(one.text) for one in batch]

    def targets(self, batch: Sequence[Example]) -> Tensor:
        labels = [self.classes.index(one.label) for one in batch]
        return torch.tensor(labels, device=self.backbone.device)

    def vectors(self, inputs: Sequence[Ids]) -> Tensor:
        """What the head reads, with gradients and with the model's maps in force."""
        if all(ids in self._fixed for ids in inputs):
            return torch.stack([self._fixed[ids] for ids in inputs])
        passes = self.backbone.run(inputs)
        return torch.stack([sentence_vector(self.backbone, one, self.pooling) for one in passes])

    def features(self, examples: Sequence[Example], pooling: str | None = None) -> Tensor:
        """`vectors` of any number of examples, without gradients."""
        inputs = self.inputs(examples)
        return fixed_vectors(self.backbone, inputs, pooling or self.pooling, self.title)

    def logits(self, inputs: Sequence[Ids]) -> Tensor:
        logits: Tensor = self.head(self.vectors(inputs))
        return logits

    def parts(self, batch: Sequence[Example]) -> Iterator[list[Example]]:
        """A batch in parts of like length, so that one part's activations are held at a time."""
        budget = 2**31 if self._fixed else self.backbone.training_tokens
        for places in length_batches([len(ids) for ids in self.inputs(batch)], budget):
            yield [batch[place] for place in places]

    def summed_loss(self, logits: Tensor, part: Sequence[Example]) -> Tensor:
        """Σ w · cross-entropy."""
        each = cross_entropy(logits, self.targets(part), reduction="none")
        return each @ each.new_tensor([one.weight for one in part])

    def loss(self, batch: list[Example]) -> Iterator[Tensor]:
        """The task's own."""
        for part in self.parts(batch):
            yield self.summed_loss(self.logits(self.inputs(part)), part) / len(batch)

    def train(
        self,
        examples: Sequence[Example] | None = None,
        loss: Loss | None = None,
        options: TuningOptions | None = None,
        constant: bool = False,
        held: Sequence[object] | None = None,
    ) -> list[float]:
        """Fine-tune, by default on the task's own examples, loss and options.

        Another `loss` resumes from checkpoints if `held` names all that it changes, as `Resumable`.
        """
        examples = self.examples if examples is None else examples
        options = (options or self.options).with_frozen(self.frozen)
        step_loss, self.trained_on = loss or self.loss, len(examples)
        # A model that cannot change is run once, not once an epoch.
        is_fixed = self.frozen == layer_count(self.backbone) and not options.dropout
        if is_fixed and not any(one.requires_grad for one in self.backbone.body.parameters()):
            self._fixed = dict(zip(self.inputs(examples), self.features(examples), strict=True))
        drawn = batches(examples, options.batch, random.Random(self.seed))
        states = FrozenStates()
        resumable = Resumable(drawn.__next__, [states.held, *(held or ())])
        with caching_frozen_states(self.backbone, self.frozen, options.dropout, states):
            losses = train(
                self.backbone,
                lambda: step_loss(next(drawn)),
                math.ceil(options.epochs * len(examples) / options.batch),
                options,
                self.title,
                (self.head, options.head_lr),
                constant,
                resumable=None if loss and held is None else resumable,
            )
        self._fixed = {}
        return losses


@torch.no_grad()
def fixed_vectors(backbone: Backbone, inputs: list[Ids], pooling: str, title: str) -> Tensor:
    vectors = {}
    with progress(title, sum(map(len, inputs))) as advance:
        for index, one in backbone.stream(inputs, None, backbone.scoring_tokens):
            vectors[index] = sentence_vector(backbone, one, pooling).clone()
            advance(len(inputs[index]))
    return torch.stack([vectors[index] for index in range(len(inputs))])
