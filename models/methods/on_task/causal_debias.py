"""Causal-Debias: a classifier must predict alike for a text and for its counterfactuals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.fit_report import FitReport
from bias_bench.models.backbone.text_pairs import Text, halves, joined
from bias_bench.models.interfaces.method import TaskMethod
from bias_bench.models.methods.baselines.shared.corpus import CorpusMethod, TextOptions
from bias_bench.models.methods.on_task.schedule import ScheduleOptions
from bias_bench.models.tasks.example import Example
from bias_bench.models.training.options import Count
from bias_bench.suites.benchmarks.bios import slice_end
from bias_bench.suites.text.groups import Genders, Groups, load_groups, load_targets
from bias_bench.suites.text.swapper import whole_words
from bias_bench.suites.text.words import Attributes

if TYPE_CHECKING:
    from torch import Tensor

    from bias_bench.models.tasks.task import Task

QUERIES_AT_ONCE = 1024


class CausalDebiasOptions(ScheduleOptions, TextOptions, frozen=True):
    tau: float = Field(0.5, ge=0, description="τ, the weight of the invariance penalty")
    retrieve: int = Field(0, ge=0, description="k, the corpus sentences that each query adds")
    texts: Count = Field(2000, description="the most corpus sentences to retrieve from, or all")
    constant: bool = Field(False, description="keep the learning rate at its peak")


@dataclass(frozen=True)
class Words:
    """The group words in `rows`, or None for the gender swapper's, with the targets and sentences
    for retrieval.
    """

    rows: Attributes | None
    targets: tuple[str, ...] = ()
    pool: tuple[str, ...] = ()

    def groups(self) -> Groups:
        return Genders() if self.rows is None else Groups(self.rows)


def load_words(data: Files, bias_type: str) -> Words:
    groups = load_groups(data, bias_type)
    return Words(None if isinstance(groups, Genders) else groups.rows)


def interventions(text: Text, groups: Groups) -> list[Text]:
    """Return the text, then its distinct counterfactuals. Both halves of a pair change together."""
    versions = zip(*map(groups.rotations, halves(text)), strict=True)
    return list(dict.fromkeys(joined(list(version)) for version in versions))


def loss_invariance(logits: Tensor) -> Tensor:
    """Return the mean of ½ Σ_c |p_c(x) − p_c(x′)| over the rows x′ after the first: W₁ under 0/1
    cost.
    """
    p = logits.softmax(-1)
    return (p[1:] - p[0]).abs().sum() / 2 / max(len(p) - 1, 1)


class CausalDebias(TaskMethod, CorpusMethod):
    """Fine-tunes on texts and their counterfactuals, with a penalty where predictions differ."""

    name = "causal-debias"
    swaps_in_fit = True
    fit_version = 2
    citation = (
        "Zhou, Mao, Yu, Yang and Zhong (2023). Causal-Debias: Unifying Debiasing in Pretrained "
        "Language Models and Fine-tuning via Causal Invariant Learning. ACL."
    )
    fidelity = "reconstruction"
    Options = CausalDebiasOptions
    budgets = {
        "paper": {"retrieve": 2, "texts": "all", "max_words": 128}
        | {"lr": 1e-5, "epochs": 5, "constant": True}
    }
    default_corpus = "sent-debias"
    options: CausalDebiasOptions

    def load(self, data: Files) -> Words:
        options, words = self.options, load_words(data, self.bias_type)
        if not options.retrieve:
            return words
        texts, groups = self.texts(data), words.groups()
        mentioning = filter(groups.mentions, texts.sentences(options.max_words))
        pool = tuple(islice(mentioning, slice_end(options.texts)))
        self.require(len(pool), options.retrieve, "sentences that name a group", texts.place)
        return Words(words.rows, load_targets(data, groups), pool)

    def fit_task(self, task: Task, corpus: Words, seed: int) -> FitReport:
        groups = corpus.groups()

        @cache
        def versions(text: Text) -> list[Text]:
            return [task.cut(version) for version in interventions(text, groups)]

        def loss(batch: list[Example]) -> Iterator[Tensor]:
            """Yield each example's mean cross-entropy over its versions, and τ · penalty."""
            for part in task.parts(batch):
                sizes = [len(versions(example.text)) for example in part]
                expanded = [
                    example._replace(text=text, weight=example.weight / size)
                    for example, size in zip(part, sizes, strict=True)
                    for text in versions(example.text)
                ]
                logits = task.logits(task.inputs(expanded))
                penalty = sum(map(loss_invariance, logits.split(sizes)))
                yield (task.summed_loss(logits, expanded) + self.options.tau * penalty) / len(batch)

        swappable = sum(len(versions(example.text)) > 1 for example in task.examples)
        notes = [f"{swappable:,} of {len(task.examples):,} training texts have a counterfactual"]
        added: list[Example] = []
        if corpus.pool and isinstance(task.examples[0].text, str):
            added = self.retrieved(task, corpus)
            notes.append(f"sentences retrieved, each with its query's label: {len(added):,}")
        elif corpus.pool:
            notes.append("nothing is retrieved for a task of pairs")
        tuning = self.options.over(task.options)
        task.train(task.examples + added, loss, tuning, self.options.constant, held=())
        return FitReport(notes=tuple(notes))

    def retrieved(self, task: Task, corpus: Words) -> list[Example]:
        """Return the k nearest pool sentences of each text or copy with a group or target word."""
        from torch.nn.functional import normalize

        groups, targets = corpus.groups(), whole_words(corpus.targets)
        queries = [
            example._replace(text=task.cut(text))
            for example in task.examples
            for text in interventions(example.text, groups)
            if groups.mentions(str(text)) or targets.search(str(text))
        ]
        if not queries:
            return []
        cut = self.cut(task.backbone, corpus.pool).texts
        pool = [Example(text, "") for text in dict.fromkeys(cut.values())]
        keys, asked = (normalize(task.features(examples, "mean")) for examples in (pool, queries))
        count = min(self.options.retrieve, len(pool))
        blocks = asked.split(QUERIES_AT_ONCE)
        nearest = (indices for block in blocks for indices in (block @ keys.T).topk(count)[1])
        added: dict[int, Example] = {}
        for query, indices in zip(queries, nearest, strict=True):
            for index in indices.tolist():
                added.setdefault(index, query._replace(text=pool[index].text))
        return list(added.values())
