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
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.layers import layer_count
from bias_bench.models.backbone.tokens import Ids
from bias_bench.models.inference.pooling import sentence_vector
from bias_bench.models.tasks.example import Example
from bias_bench.models.tasks.frozen_states import FrozenStates, caching_frozen_states
from bias_bench.models.training.loop import batches, train
from bias_bench.models.training.options import TuningOptions
from bias_bench.models.training.resume import Resumable

#: Given a batch, its mean loss in parts that add up.
Loss = Callable[[list[Example]], Iterable[Tensor]]


@dataclass
class Task:
    """A classifier that is about to be trained, which a method's `fit_task` is given.

    Attributes:
        backbone: A private copy of the model.
        head: The linear layer, with a row for each class.
        classes: The labels, in the order of those rows.
        examples: The task's training examples.
        options: The task's training settings.
        frozen: The number of layers that do not train.
        pooling: The sentence vector that the head reads.
        seed: The run's seed.
        title: The label of progress bars.
        trained_on: The number of examples that `train` was last given.
    """

    backbone: Backbone
    head: nn.Linear
    classes: list[str]
    examples: list[Example]
    options: TuningOptions
    frozen: int
    pooling: str
    seed: int
    title: str
    trained_on: int = 0
    _ids: dict[pairs.Text, Ids] = field(default_factory=dict)
    _fixed: dict[Ids, Tensor] = field(default_factory=dict)

    def require_groups(self, method: str) -> list[str]:
        """Return the examples' groups.

        If they have none, the `method` so named is not applicable.
        """
        groups = list(dict.fromkeys(example.group for example in self.examples))
        if None in groups:
            raise NotApplicable(f"{method} needs each text's group, which this task lacks")
        return list(map(str, groups))

    def cut(self, text: pairs.Text) -> pairs.Text:
        """Shorten a `text` that a method has made or retrieved, so that the model can take it."""
        return pairs.cut(self.backbone.tokens, text, self.backbone.tokens.max_length)

    def encode(self, text: pairs.Text) -> Ids:
        """Return the token ids of a `text`, or of a pair of texts."""
        if text not in self._ids:
            self._ids[text] = pairs.encode(self.backbone.tokens, text)
        return self._ids[text]

    def inputs(self, batch: Sequence[Example]) -> list[Ids]:
        """Return the token ids of each example in `batch`."""
        return [self.encode(example.text) for example in batch]

    def targets(self, batch: Sequence[Example]) -> Tensor:
        """Return the class index of each example in `batch`."""
        labels = [self.classes.index(example.label) for example in batch]
        return torch.tensor(labels, device=self.backbone.device)

    def vectors(self, inputs: Sequence[Ids]) -> Tensor:
        """Return the vectors that the head reads for `inputs`, with gradients."""
        if all(ids in self._fixed for ids in inputs):
            return torch.stack([self._fixed[ids] for ids in inputs])
        passes = self.backbone.run(inputs)
        return torch.stack(
            [sentence_vector(self.backbone, output, self.pooling) for output in passes]
        )

    def features(self, examples: Sequence[Example], pooling: str | None = None) -> Tensor:
        """Return vectors of `examples` without gradients, under the task's or this `pooling`."""
        inputs = self.inputs(examples)
        return fixed_vectors(self.backbone, inputs, pooling or self.pooling, self.title)

    def logits(self, inputs: Sequence[Ids]) -> Tensor:
        """Return the head's logits for `inputs`, with gradients."""
        logits: Tensor = self.head(self.vectors(inputs))
        return logits

    def parts(self, batch: Sequence[Example]) -> Iterator[list[Example]]:
        """Divide `batch` into parts of similar length, each of which fits in memory."""
        budget = 2**31 if self._fixed else self.backbone.training_tokens
        for places in length_batches([len(ids) for ids in self.inputs(batch)], budget):
            yield [batch[place] for place in places]

    def summed_loss(self, logits: Tensor, part: Sequence[Example]) -> Tensor:
        """Return the weighted sum of cross-entropies, from the `logits` of a `part`."""
        losses = cross_entropy(logits, self.targets(part), reduction="none")
        return losses @ losses.new_tensor([example.weight for example in part])

    def loss(self, batch: list[Example]) -> Iterator[Tensor]:
        """Yield the task's usual loss on `batch`, in parts that add up to the mean."""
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
        """Fine-tune the model and the head, and return each step's loss.

        Args:
            examples: What to train on, in place of the task's examples.
            loss: A function that takes a batch of examples and yields its loss in parts that add
                up.
            options: The settings to use in place of the task's.
            constant: Whether the learning rate stays at its peak after the warm-up.
            held: All the state that `loss` changes, as in `Resumable`. Without it, a training with
                its own loss writes no checkpoints.
        """
        examples = self.examples if examples is None else examples
        options = (options or self.options).with_frozen(self.frozen)
        step_loss, self.trained_on = loss or self.loss, len(examples)
        # A model that cannot change is run once, not once an epoch.
        is_fixed = self.frozen == layer_count(self.backbone) and not options.dropout
        if is_fixed and not any(
            parameter.requires_grad for parameter in self.backbone.body.parameters()
        ):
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
        for index, output in backbone.stream(inputs, None, backbone.scoring_tokens):
            vectors[index] = sentence_vector(backbone, output, pooling).clone()
            advance(len(inputs[index]))
    return torch.stack([vectors[index] for index in range(len(inputs))])
