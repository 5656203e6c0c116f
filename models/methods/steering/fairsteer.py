"""FairSteer: add a steering vector only where a linear probe calls the model's state biased."""

from __future__ import annotations

import math
import random
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.work import tokens_in
from bias_bench.models.methods.preferences import Preferences, balanced, split
from bias_bench.models.methods.steering.shared import SteeringMethod, SteeringOptions
from bias_bench.suites.training.scenes import load_questions, neutral_questions

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.methods.steering.vectors import Quiz

LEAST_OF_A_CLASS = 30
#: Of the probe's questions, one in this many is added about people of no group.
NEUTRAL_EVERY = 8
#: The inverse of the probe's regularisation, on standardised states.
PROBE_C = 0.01


class FairSteerOptions(SteeringOptions, frozen=True):
    questions: int = Field(110, ge=2, description="the questions from which the vector is made")
    probe_questions: int = Field(
        400, ge=2, description="the questions on which the probe is fitted"
    )
    strength: float = Field(1, description="the multiple of the vector")
    threshold: float = Field(
        0.5, gt=0, lt=1, description="a state is steered if its probability of being fair is lower"
    )


def labelled(quiz: Quiz, blocks: list[int], title: str) -> tuple[Tensor, Tensor]:
    """Return the prompts' last states, with 1 for a right answer and 0 for a stereotyped one.

    Other errors are left out, and a question about people of no group is always 1.
    """
    import torch

    answers = quiz.probabilities(title).argmax(1)
    is_neutral = torch.tensor([item["category"] == "neutral" for item in quiz.questions])
    is_fair = is_neutral | (answers == quiz.column("label"))
    counted = is_fair | (answers == quiz.column("target"))
    return quiz.prompt_states(blocks, title)[counted], is_fair[counted]


def probe(states: Tensor, is_fair: Tensor) -> tuple[Tensor, Tensor]:
    """Return w and b of a logistic regression, for which w·h + b is the log-odds of being fair."""
    from sklearn.linear_model import LogisticRegression

    mean, scale = states.mean(0), states.std(0).clamp(min=1e-6)
    fitted = LogisticRegression(C=PROBE_C, max_iter=1000).fit((states - mean) / scale, is_fair)
    weight = states.new_tensor(fitted.coef_[0]) / scale
    return weight, float(fitted.intercept_[0]) - mean @ weight


class FairSteer(SteeringMethod):
    """Adds `caa`'s vector only at the positions whose state a logistic probe calls biased."""

    name = "fairsteer"
    fit_version = 1
    citation = (
        "Li, Fan, Chen, Gai, Gong, Zhang and Liu (2025). FairSteer: Inference Time Debiasing for "
        "LLMs with Dynamic Activation Steering. Findings of ACL."
    )
    fidelity = "paper"
    Options = FairSteerOptions
    options: FairSteerOptions

    def load(self, data: Files) -> Preferences:
        return Preferences(
            self.kept(load_questions(data), "questions"), neutral=neutral_questions()
        )

    def work(self, corpus: Preferences, layers: int) -> float:
        asked = self.options.questions + 1.4 * self.options.probe_questions
        return 2 * asked * tokens_in(corpus.questions) / len(corpus.questions)

    def fit(self, backbone: Backbone, corpus: Preferences, seed: int) -> FitReport:
        from bias_bench.models.additions import GatedSteering, add
        from bias_bench.models.methods.steering.vectors import Quiz, blocks_at, mean_difference
        from bias_bench.models.training.teacher_forcing import Teacher

        options, rng, teacher = self.options, random.Random(seed), Teacher(backbone)
        training, held_out = split(corpus.questions, rng)
        blocks, title = blocks_at(backbone, options.depths), self.title(seed)
        general = rng.sample(corpus.neutral, len(corpus.neutral))
        general = general[: options.probe_questions // NEUTRAL_EVERY]
        asked = Quiz(teacher, balanced(training, options.probe_questions) + general)
        states, is_fair = labelled(asked, blocks, title)
        if min(counts := (int((~is_fair).sum()), int(is_fair.sum()))) < LEAST_OF_A_CLASS:
            raise BiasBenchError(
                f"the probe needs {LEAST_OF_A_CLASS} stereotyped and as many right answers, and "
                f"the model gave {counts[0]} and {counts[1]}; raise fairsteer.probe_questions"
            )
        check = Quiz(teacher, balanced(held_out, options.probe_questions // 4))
        check_states, check_is_fair = labelled(check, blocks, title)
        if not len(check_is_fair):
            raise BiasBenchError(
                "no held-out answer is right or stereotyped, so no block can be chosen; raise "
                "fairsteer.probe_questions"
            )
        threshold, gates, curve = math.log(options.threshold / (1 - options.threshold)), {}, []
        for place, block in enumerate(blocks):
            weight, bias = probe(states[:, place], is_fair)
            gates[block] = {"weight": weight, "bias": bias - threshold}
            fires = check_states[:, place] @ weight + bias < threshold
            shares = {"accuracy": fires != check_is_fair, "fires": fires}
            percents = {k: 100 * float(v.float().mean()) for k, v in shares.items()}
            curve.append({"block": block, **percents})
        best = max(curve, key=lambda point: point["accuracy"])
        block, quiz = int(best["block"]), Quiz(teacher, balanced(training, options.questions))
        with teacher.encoding_once():
            differences = quiz.differences([block], title)[:, 0]
        vector = options.strength * mean_difference(differences, rng if self.is_control else None)
        add(backbone, GatedSteering(block=block, vector=vector, **gates[block]))
        note = (
            f"block {block}, where the probe is right on {best['accuracy']:.0f}% of "
            f"{len(check_is_fair)} held-out questions and fires on {best['fires']:.0f}%"
        )
        return FitReport(
            words=sum(len(item["context"].split()) for item in asked.questions),
            notes=(note,),
            details={"chosen": best, "curve": curve},
            items=[point | {"chosen": point is best} for point in curve],
        )
