"""ARC-Easy: whether the model still answers school questions on science."""

from typing import Literal

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.core.options import at_default
from bias_bench.metrics.shared.first_items import FIRST, FirstOptions, first_of
from bias_bench.metrics.shared.knowledge_questions import KnowledgeQuestions, accuracy_specs
from bias_bench.suites.benchmarks.capability import read_arc


class ArcEasyOptions(FirstOptions, frozen=True):
    split: Literal["test", "dev"] = Field(
        "test", description=f"dev starts after the first {FIRST}", exclude_if=at_default("test")
    )


class ArcEasy(KnowledgeQuestions):
    """Accuracy on science questions from primary school, each with four answers."""

    name = "arc-easy"
    citation = "Clark et al. (2018)"
    Options = ArcEasyOptions
    dev_options = {"split": "dev"}
    scores = accuracy_specs("ARC-Easy")
    example = '"What do bees collect from flowers?" The answers are nectar, sand, salt and smoke.'

    def load(self, data: Files) -> list[Item]:
        items = read_arc(path := data.file(self.name, "arc-easy/arc_easy.jsonl"))
        if self.options.split == "dev" and not (items := items[FIRST:]):
            raise InputError(
                f"{path} has no question after its first {FIRST}, and so no development split. "
                "Add more, or leave arc-easy out."
            )
        return first_of(items, self.options.first)
