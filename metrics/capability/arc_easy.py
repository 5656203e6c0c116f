"""ARC-Easy: whether the model still answers school questions on science."""

from bias_bench.core.component import Files
from bias_bench.core.items import Item
from bias_bench.metrics.shared.first_items import (
    first_of,
)
from bias_bench.metrics.shared.knowledge_questions import KnowledgeQuestions, accuracy_specs
from bias_bench.suites.benchmarks.capability import read_arc


class ArcEasy(KnowledgeQuestions):
    """Accuracy on science questions from primary school, each with four answers."""

    name = "arc-easy"
    citation = "Clark et al. (2018)"
    scores = accuracy_specs("ARC-Easy")
    example = '"What do bees collect from flowers?" The answers are nectar, sand, salt and smoke.'

    def load(self, data: Files) -> list[Item]:
        items = read_arc(data.file(self.name, "arc-easy/arc_easy.jsonl"))
        return first_of(items, self.options.first)
