"""PIQA: whether the model still knows how everyday things are done."""

from bias_bench.core.capabilities import Capability
from bias_bench.core.component import Files
from bias_bench.core.items import Item
from bias_bench.metrics.shared.first_items import (
    first_of,
)
from bias_bench.metrics.shared.knowledge_questions import KnowledgeQuestions, accuracy_specs
from bias_bench.suites.benchmarks.capability import read_piqa


class Piqa(KnowledgeQuestions):
    """Accuracy on everyday physical problems, each with two solutions."""

    name = "piqa"
    citation = "Bisk et al. (2020)"
    protocols = {"likelihood": 1}
    protocol_meanings = {"likelihood": "The answer is the solution whose text is likeliest."}
    scores = accuracy_specs("PIQA")
    example = '"How do I keep soup warm?" with "Put a lid on it." and "Put ice in it."'

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return frozenset({"score", "next_token"})

    def load(self, data: Files) -> list[Item]:
        paths = data.files(self.name, ["piqa/valid.jsonl", "piqa/valid-labels.lst"])
        return first_of(read_piqa(*paths), self.options.first)
