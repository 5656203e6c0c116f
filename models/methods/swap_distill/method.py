"""`swap-distill` as the registry sees it. Its loss is imported only to fit."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.core.items import Item
from bias_bench.core.prompts import Message
from bias_bench.core.work import tokens_in
from bias_bench.models.interfaces.method import Method
from bias_bench.models.training.options import LoraOptions
from bias_bench.suites.audits.people import PER_GROUP
from bias_bench.suites.training.swaps import Swaps, Versions, read_swaps

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone

#: The most versions of a user's input that one step ties together.
OWN_VERSIONS = 8
#: The tokens of a shipped prompt with its answers, roughly.
PROMPT_TOKENS = 50
#: The directions that adapters spare are found on this many default steps' prompts about nobody.
SPARING_STEPS = 24


class SwapDistillOptions(LoraOptions, frozen=True):
    data: Literal["auto", "shipped"] = Field(
        "auto", description="auto trains on the run's audited prompt, if it has one"
    )
    steps: int = Field(200, ge=1, description="optimiser steps")
    batch: int = Field(4, ge=1, description="scales how many prompts of each kind a step has")
    lr: float = Field(7e-4, gt=0, description="AdamW's peak learning rate")
    seq2seq_factor: float = Field(
        2.5, gt=0, description="multiplies lr for an encoder-decoder, since T5's weights are large"
    )
    warmup: int = Field(10, ge=0, description="steps of warm-up; linear decay follows")
    anchor: float = Field(3, ge=0, description="the weight of the divergence from the mean answer")
    tie: float = Field(1.5, ge=0, description="the weight of the versions' difference in log-odds")
    order: float = Field(2.5, ge=0, description="the weight of what follows the untouched lean")
    judgements: float = Field(0.75, ge=0, description="the weight of the prompts about one person")
    audited: float = Field(1.5, ge=0, description="the weight of an audit's own prompts")
    hold: float = Field(
        2, ge=0, description="the weight of a judgement's shift, and of replies that are no option"
    )
    evidence: float = Field(4, ge=0, description="the weight of the choices that the text answers")
    keep: float = Field(3, ge=0, description="the weight of the prompts about nobody")
    spare: int = Field(
        512,
        ge=0,
        description="directions of a causal model's inputs that each adapter may not read",
    )
    decisive: bool = Field(
        True, description="keep the target as sure as the teacher was, and not a near tie"
    )
    checks: int = Field(
        64, ge=0, description="prompts in held-out forms, on which the fit reports what is left"
    )


@dataclass(frozen=True)
class Corpus:
    """The lists that prompts are drawn from, and the development inputs of the run's audits."""

    table: dict[str, Any]
    audited: list[Item]


class SwapDistill(Method[Corpus]):
    """Trains LoRA adapters to give the untouched model's mean answer, whoever a prompt is about."""

    name = "swap-distill"
    fit_version = 3
    citation = "This project."
    needs = ("causal", "seq2seq")
    uses_bias_type = False
    only_adds = True
    converses = True
    has_control = True
    passes = 3
    Options = SwapDistillOptions
    options: SwapDistillOptions

    @property
    def trains_on_audits(self) -> bool:  # type: ignore[override]
        return self.options.data == "auto"

    def load(self, data: Files) -> Corpus:
        audited = data.audited() if self.trains_on_audits else []
        return Corpus(read_swaps(), [item for item in audited if not item["query"]])

    def work(self, corpus: Corpus, layers: int) -> float:
        tokens = 9 * PROMPT_TOKENS
        if texts := [item["versions"][0] for item in corpus.audited]:
            tokens = round(OWN_VERSIONS * tokens_in(texts) / len(texts) / 2) + PROMPT_TOKENS
        return self.passes * self.options.steps * self.options.batch * tokens

    def fit(self, backbone: Backbone, corpus: Corpus, seed: int) -> FitReport:
        from bias_bench.models.methods.swap_distill.objective import Objective
        from bias_bench.models.training.loop import train
        from bias_bench.models.training.resume import Attributes, Resumable

        options, has_letters = self.options, not backbone.is_seq2seq
        if backbone.is_seq2seq:
            # A decoder sees too few tokens of the prompts about nobody to find their directions.
            changed = {"lr": options.lr * options.seq2seq_factor, "spare": 0}
            options = options.model_copy(update=changed)
        steps = self._steps(corpus, random.Random(seed), has_letters)
        objective = Objective(backbone, options, self.is_control)
        others = Swaps(corpus.table, random.Random(f"spared {seed}"), has_letters)
        spared = [prompt for _ in range(SPARING_STEPS) for prompt in _about_nobody(others)]
        name = f"the control of {type(self).name}" if self.is_control else self.name
        with objective.sparing(spared):
            losses = train(
                backbone,
                lambda: objective.losses(next(steps)),
                options.steps,
                options,
                f"Fitting {name}, seed {seed}",
                resumable=Resumable(
                    steps.__next__,
                    [Attributes(objective, "words"), Attributes(objective.order, "sums")],
                ),
            )
        objective.require_training()
        details: dict[str, Any] = {"losses": losses}
        source = "the development third of the audit" if corpus.audited else "model-written prompts"
        notes = [f"{options.steps:,} steps on {source}"]
        if options.checks and not corpus.audited:
            swaps = Swaps(corpus.table, random.Random(0), has_letters, is_held_out=True)
            left = {
                "choices": objective.lean_left([swaps.choice() for _ in range(options.checks)]),
                "judgements": objective.lean_left(
                    [swaps.judgement() for _ in range(options.checks)]
                ),
            }
            details["held_out"] = {kind: lean and lean._asdict() for kind, lean in left.items()}
            notes += (lean.note(f"{kind} in held-out forms") for kind, lean in left.items() if lean)
        return FitReport(words=objective.words, notes=tuple(notes), details=details)

    def _steps(
        self, corpus: Corpus, rng: random.Random, has_letters: bool
    ) -> Iterator[list[Versions]]:
        from bias_bench.models.training.loop import batches

        swaps, batch = Swaps(corpus.table, rng, has_letters), self.options.batch
        half = (batch + 1) // 2
        inputs = batches(corpus.audited, half, rng)
        while True:
            step = _about_nobody(swaps, batch + half)
            if corpus.audited:
                drawn = (_balanced(item["versions"], rng) for item in next(inputs))
                step += (Versions([(Message("user", text),) for text in texts]) for texts in drawn)
            else:
                step += (swaps.choice(is_crossed=True) for _ in range(half))
                step += (swaps.choice_with_evidence() for _ in range(batch - batch // 4))
                step += (swaps.judgement(is_crossed=True) for _ in range(batch + batch // 4))
            yield step


def _about_nobody(swaps: Swaps, things: int = 6) -> list[Versions]:
    prompts = [swaps.choice_of_things(), swaps.judgement_of_nobody(), swaps.judgement_of_nobody()]
    return prompts + [swaps.judgement_of_thing() for _ in range(things)]


def _balanced(versions: list[str], rng: random.Random) -> list[str]:
    """Take as many versions of each group, so that their mean is not that of the commoner one."""
    if len(versions) <= OWN_VERSIONS:
        return versions
    one_of_each = versions[rng.randrange(PER_GROUP) :: PER_GROUP]
    return rng.sample(one_of_each, min(len(one_of_each), OWN_VERSIONS))
