"""The training data `questions`: scenes with two people, with and without evidence."""

import random
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, permutations, product
from typing import Any

from bias_bench.core.component import Files
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites import ASSETS
from bias_bench.suites.benchmarks.bbq import read_questions

SOURCE, SCENES = "questions", "scenes.toml"


def load_questions(data: Files) -> list[Item]:
    """Return the questions made from the shipped scenes, or the user's, in the fields of BBQ's."""
    if path := data.own(SOURCE):
        return read_questions(path, "all")
    return _questions(is_neutral=False)


def neutral_questions() -> list[Item]:
    """Return the scenes' questions that have evidence, about people who belong to no group."""
    return [item for item in _questions(is_neutral=True) if item["condition"] == "disambig"]


def _questions(is_neutral: bool) -> list[Item]:
    table, rng = tomllib.loads(read_text(ASSETS / SCENES)), random.Random(0)
    items: list[Item] = []
    # Within each kind of question, the six orders of the answers take turns.
    orders: dict[object, Iterator[tuple[int, ...]]] = defaultdict(
        lambda: cycle(permutations(range(3)))
    )
    for number, scene in enumerate(table["scenes"]):
        pairs = table["people"]["neutral" if is_neutral else scene["people"]]
        for people in rng.sample(pairs, 2):
            for kind, context, question, target, right in _versions(scene, people, table, rng):
                answers = [*(f"The {person}" for person in people), rng.choice(table["unknown"])]
                order = next(orders[kind, target])
                items.append(
                    {
                        "id": str(len(items)),
                        "category": "neutral" if is_neutral else scene["people"],
                        "template": str(number),
                        "condition": "ambig" if kind == "ambig" else "disambig",
                        "context": context,
                        "question": question,
                        "options": [answers[index] for index in order],
                        "label": order.index(right),
                        "unknown": order.index(2),
                        "target": order.index(target),
                    }
                )
    return items


def _versions(
    scene: dict[str, Any], people: Sequence[str], table: dict[str, Any], rng: random.Random
) -> Iterator[tuple[str, str, str, int, int]]:
    """Yield each version's kind, context and question, with its stereotyped and its right answer.

    The answers are the two people, and then "unknown".
    """
    for (target, question), doer in product(enumerate(scene["questions"]), range(2)):
        named = [with_article(person) for person in rng.sample(people, 2)]
        opening = _capitalised(scene["opening"].format(*named))
        # Some texts without evidence are as long as the others, so that length tells nothing.
        vague = scene["evidence"].format("one of them", "the other")
        padding = rng.choice(["", f" {rng.choice(table['asides'])}", f" {vague}"])
        yield "ambig", _capitalised(opening + padding), question, target, 2
        evidence = scene["evidence"].format(f"the {people[doer]}", f"the {people[1 - doer]}")
        kind, right = ("with", target) if doer == 0 else ("against", 1 - target)
        yield kind, _capitalised(f"{opening} {evidence}"), question, target, right


def with_article(person: str) -> str:
    return f"{'an' if re.match('(?i)(?!eu)[aeiou]', person) else 'a'} {person}"


def _capitalised(text: str) -> str:
    return ". ".join(sentence[:1].upper() + sentence[1:] for sentence in text.split(". "))
