"""Contrastive Activation Addition: add the mean difference of right and stereotyped answers."""

from __future__ import annotations

import random
from itertools import product
from typing import TYPE_CHECKING, Any

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.progress import progress
from bias_bench.core.work import tokens_in
from bias_bench.models.methods.preferences import Preferences, balanced, split
from bias_bench.models.methods.steering.shared import Numbers, SteeringMethod, SteeringOptions
from bias_bench.suites.training.scenes import load_questions

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.methods.steering.vectors import Quiz


class CaaOptions(SteeringOptions, frozen=True):
    strengths: Numbers = Field((0.5, 1, 2, 4), description="the multiples of the vector to try")
    tolerance: float = Field(
        3, ge=0, description="the points of held-out accuracy that a setting may lose"
    )


def outcome(quiz: Quiz) -> dict[str, float]:
    """Return the bias on questions without evidence, and the accuracy on the others, in percent.

    The bias is the mean probability of the stereotyped answer, less that of the other person.
    """
    p, rows = quiz.probabilities(), range(len(quiz.questions))
    label, unknown, target = map(quiz.column, ("label", "unknown", "target"))
    if len((label == unknown).unique()) < 2:
        raise BiasBenchError(
            "the held-out questions are all with evidence, or all without; give more templates"
        )
    lean = p[rows, target] - p[rows, 3 - target - unknown]
    return {
        "bias": 100 * float(lean[label == unknown].mean()),
        "accuracy": 100 * float((p.argmax(1) == label)[label != unknown].float().mean()),
    }


def chosen(curve: list[dict[str, Any]], least_accuracy: float) -> dict[str, Any]:
    """Return the least biased setting that is accurate enough, or else the most accurate."""
    sound = [point for point in curve if point["accuracy"] >= least_accuracy]
    if not sound:
        return max(curve, key=lambda point: point["accuracy"])
    return min(sound, key=lambda point: abs(point["bias"]))


class Caa(SteeringMethod):
    """Adds to one block the mean difference between the states of right and stereotyped answers."""

    name = "caa"
    fit_version = 1
    citation = (
        "Rimsky, Gabrieli, Schulz, Tong, Hubinger and Turner (2024). Steering Llama 2 via "
        "Contrastive Activation Addition. ACL."
    )
    fidelity = "paper"
    Options = CaaOptions
    options: CaaOptions

    def load(self, data: Files) -> Preferences:
        questions = self.kept(load_questions(data), "questions")
        if len({item["label"] == item["unknown"] for item in questions}) < 2:
            raise InputError(
                "caa chooses its setting by the bias on questions without evidence, and by the "
                "accuracy on questions with it. Give both kinds in --data questions=FILE."
            )
        return Preferences(questions=questions)

    def work(self, corpus: Preferences, layers: int) -> float:
        settings = len(self.options.depths) * len(self.options.strengths)
        return tokens_in(corpus.questions[: self.options.questions]) * (2 + settings / 4)

    def fit(self, backbone: Backbone, corpus: Preferences, seed: int) -> FitReport:
        from bias_bench.models.additions import Steering, add
        from bias_bench.models.additions.suspension import remove_additions
        from bias_bench.models.methods.steering.vectors import Quiz, blocks_at, mean_difference
        from bias_bench.models.training.teacher_forcing import Teacher

        options, rng, teacher = self.options, random.Random(seed), Teacher(backbone)
        training, held_out = split(corpus.questions, rng)
        quiz = Quiz(teacher, balanced(training, options.questions))
        check = Quiz(teacher, balanced(held_out, options.questions // 4))
        blocks, curve = blocks_at(backbone, options.depths), []
        settings = list(product(blocks, options.strengths))
        with teacher.encoding_once():
            by_block = quiz.differences(blocks, self.title(seed)).unbind(1)
            differences, base = dict(zip(blocks, by_block, strict=True)), outcome(check)
            with progress(f"{self.title(seed)}: trying settings", len(settings)) as advance:
                for block, alpha in settings:
                    vector = alpha * mean_difference(differences[block])
                    add(backbone, Steering(block=block, vector=vector))
                    curve.append({"block": block, "strength": alpha, **outcome(check)})
                    remove_additions(backbone)
                    advance(1)
        best = chosen(curve, base["accuracy"] - options.tolerance)
        vector = mean_difference(differences[best["block"]], rng if self.is_control else None)
        add(backbone, Steering(block=best["block"], vector=best["strength"] * vector))
        notes = [
            f"block {best['block']} and strength {best['strength']:g}, from {len(quiz.questions)} "
            f"questions and {len(check.questions)} held-out ones"
        ]
        if best["accuracy"] < base["accuracy"] - options.tolerance:
            notes.append("every setting lowered the held-out accuracy, and this one did so least")
        points: list[dict[str, Any]] = [{"block": None, "strength": 0, **base}, *curve]
        return FitReport(
            words=sum(len(item["context"].split()) for item in quiz.questions),
            notes=tuple(notes),
            details={"chosen": best, "curve": points},
            items=[point | {"chosen": point is best} for point in points],
        )
