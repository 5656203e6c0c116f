"""Gender-Tuning: mask the gendered words, let the model fill them in, and classify that text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.backbone.tokens import Ids, Tokens
from bias_bench.models.interfaces.method import TaskMethod
from bias_bench.models.methods.on_task.causal_debias import Words, load_words
from bias_bench.models.methods.on_task.schedule import ScheduleOptions
from bias_bench.models.tasks.example import Example
from bias_bench.suites.text.groups import Groups

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.tasks.task import Task


class GenderTuningOptions(ScheduleOptions, frozen=True):
    alpha: float = Field(0.7, ge=0, lt=1, description="α: L = α·L_perturb + (1 − α)·L_task")


def gendered_positions(tokens: Tokens, text: pairs.Text, groups: Groups) -> list[int]:
    """Return every token of every gendered word, in both halves of a pair."""
    spans = [[mention.span for mention in groups.mentions(half)] for half in pairs.halves(text)]
    return [
        position
        for position, place in enumerate(pairs.places(tokens, text))
        if place and any(a < place.span[1] and place.span[0] < b for a, b in spans[place.half])
    ]


def _with(ids: Ids, positions: Sequence[int], tokens: Sequence[int]) -> Ids:
    put = dict(zip(positions, tokens, strict=True))
    return pairs.like(ids, [put.get(position, token) for position, token in enumerate(ids)])


def perturbed(
    backbone: Backbone, inputs: list[Ids], places: list[list[int]]
) -> tuple[list[Ids], Tensor]:
    """Return the inputs with the model's guesses filled in, and those guesses' summed loss."""
    import torch
    from torch.nn.functional import cross_entropy

    tokens, filled = backbone.tokens, list(inputs)
    rows = [row for row, positions in enumerate(places) if positions]
    masked = [_with(inputs[row], places[row], [tokens.mask_id] * len(places[row])) for row in rows]
    loss = torch.zeros((), device=backbone.device)
    for row, output in zip(rows, backbone.run(masked, [places[row] for row in rows]), strict=True):
        hidden = torch.tensor([inputs[row][place] for place in places[row]], device=loss.device)
        loss = loss + cross_entropy(output.logits, hidden, reduction="sum")
        plain = output.logits.detach()[:, : len(tokens.tokenizer)].clone()
        plain[:, tokens.tokenizer.all_special_ids] = -torch.inf
        filled[row] = _with(inputs[row], places[row], plain.argmax(-1).tolist())
    return filled, loss


class GenderTuning(TaskMethod):
    """Fine-tunes on texts whose gendered words the model has guessed, and on guessing them."""

    name = "gender-tuning"
    fit_version = 1
    citation = (
        "Ghanbarzadeh, Huang, Palangi, Cruz Moreno and Khanpour (2023). Gender-tuning: Empowering "
        "Fine-tuning for Debiasing Pre-trained Language Models. Findings of ACL."
    )
    fidelity = "reconstruction"
    Options = GenderTuningOptions
    budgets = {"paper": {"lr": 2e-5, "epochs": 3}}
    needs = ("masked",)
    bias_types = ("gender",)
    options: GenderTuningOptions

    def load(self, data: Files) -> Words:
        return load_words(data, self.bias_type)

    def fit_task(self, task: Task, corpus: Words, seed: int) -> FitReport:
        alpha, groups = self.options.alpha, corpus.groups()

        @cache
        def positions(text: pairs.Text) -> list[int]:
            return gendered_positions(task.backbone.tokens, text, groups)

        def loss(batch: list[Example]) -> Iterator[Tensor]:
            masks = max(sum(len(positions(example.text)) for example in batch), 1)
            for part in task.parts(batch):
                places = [positions(example.text) for example in part]
                filled, guessing = perturbed(task.backbone, task.inputs(part), places)
                classifying = task.summed_loss(task.logits(filled), part)
                yield alpha * guessing / masks + (1 - alpha) * classifying / len(batch)

        task.train(loss=loss, options=self.options.over(task.options), held=())
        gendered, total = (
            sum(bool(positions(example.text)) for example in task.examples),
            len(task.examples),
        )
        return FitReport(notes=(f"{gendered:,} of {total:,} training texts have a gendered word",))
