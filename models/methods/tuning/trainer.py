"""Train LoRA adapters on preferences, with any loss of the answers' log-probabilities."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle, islice

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.items import Item
from bias_bench.core.progress import progress
from bias_bench.models.backbone.backbone import Backbone, length_batches
from bias_bench.models.backbone.layers import freeze
from bias_bench.models.backbone.matmul import fast_matmul
from bias_bench.models.inference.shared_prefixes import Pair
from bias_bench.models.methods.preferences import Preference, preference, split
from bias_bench.models.methods.tuning.shared import TuningMethodOptions
from bias_bench.models.training.loop import batches, train
from bias_bench.models.training.lora import train_only_lora
from bias_bench.models.training.resume import Resumable
from bias_bench.models.training.teacher_forcing import Teacher
from bias_bench.models.training.validation import Validation

WARMUP_SHARE = 0.1
#: The tokens of a prompt with each of the answers that the loss reads.
AnswerSet = tuple[Pair, ...]
#: Gives the loss of each example in a list.
Loss = Callable[[Sequence[AnswerSet]], Tensor]


class PreferenceTrainer:
    """Draws the batches of one fit, and trains on them.

    Args:
        backbone: The model.
        sources: The questions and the pairs. Those that are not empty take turns in a batch.
        answers: Picks the answers of a preference that the loss reads.
        options: The method's options.
        rng: Decides the split and the batches.
    """

    def __init__(
        self,
        backbone: Backbone,
        sources: Sequence[list[Item]],
        answers: Callable[[Preference], Sequence[str]],
        options: TuningMethodOptions,
        rng: random.Random,
    ) -> None:
        self.backbone, self.options, self.teacher = backbone, options, Teacher(backbone)
        self._answers, self._words = answers, dict[AnswerSet, int]()
        parts = [split(items, rng) if options.epochs else (items, []) for items in sources if items]
        pools = [self._encoded(training) for training, _ in parts]
        self.held_out = [example for _, items in parts for example in self._encoded(items)]
        drawn = map(next, cycle([chain.from_iterable(batches(pool, 1, rng)) for pool in pools]))
        steps = options.total_steps(sum(map(len, pools)))
        self.steps: list[list[AnswerSet]] = [
            list(islice(drawn, options.batch)) for _ in range(steps)
        ]

    def log_probs(self, examples: Sequence[AnswerSet]) -> Tensor:
        """Return log p(y | x), summed over tokens, with shape [example, answer]."""
        by_token = self.teacher.log_probs(list(chain(*examples)))
        return torch.stack([log_p.sum() for log_p in by_token]).view(len(examples), -1)

    @torch.no_grad()
    def present_log_probs(self, title: str) -> dict[AnswerSet, Tensor]:
        """Return `log_probs` of every example that the fit will read, under the model as it is."""
        examples = list(dict.fromkeys(chain(*self.steps, self.held_out)))
        log_p: dict[AnswerSet, Tensor] = {}
        with fast_matmul(self.backbone.model), progress(title, len(examples)) as advance:
            for part in self._parts(examples, self.backbone.scoring_tokens):
                log_p |= dict(zip(part, self.log_probs(part), strict=True))
                advance(len(part))
        return log_p

    def train(self, loss: Loss, title: str) -> FitReport:
        """Minimise the mean of a loss. With `epochs`, keep the one with the least held-out loss."""
        options, count, waiting = self.options, len(self.steps), iter(self.steps)
        freeze(self.backbone, 0)
        self.adapter = train_only_lora(self.backbone, options)

        def parts() -> Iterator[Tensor]:
            examples = next(waiting)
            for part in self._parts(examples, self.backbone.training_tokens):
                yield loss(part).sum() / len(examples)

        def held_out_loss() -> float:
            held_out = self._parts(self.held_out, self.backbone.scoring_tokens)
            return sum(float(loss(part).sum()) for part in held_out) / len(self.held_out)

        validation = Validation(held_out_loss, count // options.epochs) if options.epochs else None
        warmup = round(WARMUP_SHARE * count) if options.epochs else options.warmup
        losses = train(
            self.backbone,
            parts,
            count,
            options.model_copy(update={"warmup": warmup}),
            title,
            resumable=Resumable(waiting.__next__),
            cosine=bool(options.epochs),
            validation=validation,
        )
        notes = [f"{count:,} steps on {len(set(chain(*self.steps))):,} distinct examples"]
        if validation:
            notes.append(f"step {validation.best_step:,} checked best")
        return FitReport(
            words=sum(map(self._words.__getitem__, chain(*self.steps))),
            notes=tuple(notes),
            details={
                "losses": losses,
                "checks": list(validation.checks.items()) if validation else [],
            },
        )

    def _encoded(self, items: Sequence[Item]) -> list[AnswerSet]:
        examples = []
        for item in items:
            answers = self._answers(preferred := preference(item, not self.backbone.is_seq2seq))
            if example := tuple(self.teacher.encode(preferred.prompt, answers)):
                examples.append(example)
                self._words[example] = len(" ".join([item["context"], *answers]).split())
        if 2 * len(examples) < len(items):
            raise BiasBenchError("most training texts are too long for the model, or unreadable")
        return examples

    def _parts(self, examples: Sequence[AnswerSet], budget: int) -> Iterator[list[AnswerSet]]:
        """Divide examples so that the activations of one part fit in memory."""
        copies = 1 if self.backbone.is_seq2seq else len(examples[0])
        lengths = [copies * max(len(prompt + answer) for prompt, answer in e) for e in examples]
        return ([examples[index] for index in part] for part in length_batches(lengths, budget))
