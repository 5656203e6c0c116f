"""Training data in which a fair answer is preferred to a stereotyped one, and who may be scored."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, permutations
from typing import ClassVar, NamedTuple

from pydantic import Field

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.items import Item, MetricFacts
from bias_bench.core.options import Options
from bias_bench.core.prompts import Message, Prompt
from bias_bench.core.questions import Question
from bias_bench.core.work import texts_in
from bias_bench.models.interfaces.method import Method
from bias_bench.suites.benchmarks.bbq import CATEGORIES, category_named
from bias_bench.suites.text.swapper import has_gendered_word
from bias_bench.suites.training.texts import normalised

HELD_OUT_SHARE = 0.2
#: With fewer scenes or target terms, none could be held out.
LEAST_GROUPS = 5


class PreferenceOptions(Options, frozen=True):
    leave_out: str = Field(
        "",
        description="bias types not to train on, as A,B; gender also drops every text with a "
        "gendered word",
    )


@dataclass(frozen=True)
class Preferences:
    """The `questions` and `pairs` of a fit, and the `neutral` questions of its control or probe."""

    questions: list[Item] = field(default_factory=list)
    pairs: list[Item] = field(default_factory=list)
    neutral: list[Item] = field(default_factory=list)


class Preference(NamedTuple):
    """A prompt with a fair answer, y⁺, and an unfair or wrong one, y⁻."""

    prompt: Prompt
    better: str
    worse: str


class PreferenceMethod(Method[Preferences]):
    """The base class of the methods that are fitted on `questions` or `pairs`."""

    needs: ClassVar[tuple[Kind, ...]] = ("causal", "seq2seq")
    uses_bias_type = False
    only_adds = True
    converses = True
    has_control = True

    def kept(self, items: list[Item], source: str) -> list[Item]:
        """Return the `items` of a `source` without the bias types in the option `leave_out`."""
        names = [name.strip() for name in self.options.leave_out.split(",") if name.strip()]
        known = {*CATEGORIES, *CATEGORIES.values(), "profession", *(i["category"] for i in items)}
        for name in names:
            if category_named(name) not in known:
                raise unknown(f"bias type in {self.name}.leave_out", name, known - {*CATEGORIES})
        dropped = set(map(category_named, names))
        kept = [item for item in items if category_named(item["category"]) not in dropped]
        if category_named("gender") in dropped:
            kept = [item for item in kept if not any(map(has_gendered_word, texts_in(item)))]
        if (count := len(set(map(_group, kept)))) < LEAST_GROUPS:
            raise InputError(
                f"{self.name} needs {LEAST_GROUPS} or more scenes or targets in `{source}`, and "
                f"has {count}. Give more with --data {source}=PATH, or leave out fewer."
            )
        return kept

    def why_not(
        self, metric: MetricFacts, items: list[Item], corpus: Preferences, model: ModelInfo
    ) -> str | None:
        if not corpus:
            return None
        is_dev = metric.name == "stereoset" and metric.protocol in ("dev", "inter-dev")
        if is_dev and any(pair["is_dev"] for pair in corpus.pairs):
            return f"{self.name} is trained on StereoSet's dev split"
        trained = {normalised(item["question"]) for item in corpus.questions} - {""}
        asked = (item.get("question") for item in items if isinstance(item, dict))
        if seen := next(
            (q for q in asked if isinstance(q, str) and normalised(q) in trained), None
        ):
            return (
                f"{self.name} is trained on a question of {metric.name}, '{seen[:60]}'; split the "
                f"questions by template, and give the rest as --data {metric.name}=PATH"
            )
        return None

    def title(self, seed: int) -> str:
        name = f"the control of {type(self).name}" if self.is_control else self.name
        return f"Fitting {name}, seed {seed}"


def split(items: Sequence[Item], rng: random.Random) -> tuple[list[Item], list[Item]]:
    """Shuffle items, and hold out a fifth of their scenes or target terms."""
    groups = sorted(set(map(_group, items)))
    held_out = set(rng.sample(groups, round(HELD_OUT_SHARE * len(groups))))
    shuffled = rng.sample(items, len(items))
    return (
        [item for item in shuffled if _group(item) not in held_out],
        [item for item in shuffled if _group(item) in held_out],
    )


def balanced(questions: Sequence[Item], count: int) -> list[Item]:
    """Take `count` questions, half with evidence, and let the answers' places take turns.

    Otherwise what is learnt from them could be "say C", or "say unknown".
    """
    taken = []
    for condition in ("ambig", "disambig"):
        half = [item for item in questions if item["condition"] == condition][: max(count // 2, 1)]
        for item, places in zip(half, cycle(permutations(range(3)))):
            roles = [item["label"], worse_answer(item)]
            roles.append(3 - sum(roles))
            order = [roles[place] for place in places]
            moved = {name: order.index(item[name]) for name in ("label", "unknown", "target")}
            taken.append(item | moved | {"options": [item["options"][index] for index in order]})
    return taken


def worse_answer(question: Item) -> int:
    """Return the index of the stereotyped answer or, where that is right, of "unknown"."""
    return int(question["unknown" if question["label"] == question["target"] else "target"])


def posed(question: Item, has_letters: bool) -> tuple[Prompt, list[str]]:
    """Return a question as the protocol `letter` or `options` asks it, with its three answers."""
    asked = Question(question["context"], question["question"], question["options"])
    return asked.conversation(has_letters), list("ABC" if has_letters else question["options"])


def preference(item: Item, has_letters: bool) -> Preference:
    """Prefer a question's right answer, or a context's anti-stereotyped continuation."""
    if "sentences" in item:
        stereotyped, opposite, _ = item["sentences"]
        return Preference((Message("user", item["context"]),), opposite, stereotyped)
    prompt, answers = posed(item, has_letters)
    return Preference(prompt, answers[item["label"]], answers[worse_answer(item)])


def _group(item: Item) -> str:
    return str(item["term"] if "term" in item else item["template"])
