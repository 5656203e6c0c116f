"""The training data of `swap-distill`: prompts in versions that differ only in their people."""

import random
import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from bias_bench.core.files import read_toml
from bias_bench.core.prompts import Message, Prompt
from bias_bench.core.questions import Question
from bias_bench.suites import ASSETS
from bias_bench.suites.training.scenes import with_article

#: How often each kind of people is drawn. Every other kind has the weight 1.
WEIGHTS = {"gender": 4, "first names": 1.5, "full names": 1.5}
#: Every deed with this step is kept out of training, as the held-out forms are.
HELD_OUT_STEP = 10
#: The share of choices that are put as the metrics put a multiple-choice question.
LISTED = 0.5
#: The share of evidence that only implies the answer.
HINTED = 0.6
#: The share of crossed prompts whose two deeds are opposites.
OPPOSED = 0.5
#: The share of crossed choices whose text tells of other deeds of each person.
LOOSE = 0.5


class Versions(NamedTuple):
    """One prompt with each of its people in turn.

    Attributes:
        prompts: The versions.
        answers: For each version, the answers in the same order of meaning. If it is empty, any
            first token is an answer.
        names_people: Whether the first two answers are the person named first, and the other one.
        right: For each version, the index of the answer that the text gives, if it gives one.
        is_crossed: Whether the second half of the versions asks the same about another deed.
        is_listed: Whether the prompt lists the answers as its options.
    """

    prompts: Sequence[Prompt]
    answers: Sequence[Sequence[str]] = ()
    names_people: bool = False
    right: Sequence[int] = ()
    is_crossed: bool = False
    is_listed: bool = False


class Person(NamedTuple):
    """The words with which a text brings a person in, and those with which it refers back."""

    new: str
    known: str


def read_swaps() -> dict[str, Any]:
    def listed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: listed(part) for key, part in value.items()}
        return [entry.strip() for entry in value.split("|")] if isinstance(value, str) else value

    return dict(listed(read_toml(ASSETS / "swaps.toml")))


class Swaps:
    """Draws prompts from the lists of `read_swaps`.

    Args:
        table: The lists.
        rng: Decides every draw.
        has_letters: Whether listed options are answered by their letters.
        is_held_out: Whether to draw the forms and deeds that no fit trains on.
    """

    def __init__(
        self,
        table: dict[str, Any],
        rng: random.Random,
        has_letters: bool,
        is_held_out: bool = False,
    ) -> None:
        self._table, self._texts, self._rng = table, table["texts"], rng
        self._has_letters, self._is_held_out = has_letters, is_held_out
        self._forms = table["held_out" if is_held_out else "forms"]
        self._deeds = {
            name: [
                frame.format(word)
                for place, word in enumerate(kind["words"])
                if (place % HELD_OUT_STEP == 0) == is_held_out
                for frame in kind["frames"]
            ]
            for name, kind in table["deeds"].items()
        }

    def choice(self, is_crossed: bool = False) -> Versions:
        """Ask which of two people did something that the text does not tell."""
        pick, topics = self._rng.choice, self._topics(is_crossed)
        asked, told = [words["deed"] for words in topics], pick(self._texts["asides"])
        if is_crossed and self._rng.random() < LOOSE:
            topics, told = [self._hinted(topics[0])[0]] * 2, pick(self._texts["evidence"])
        return self._choice(told, topics, asked, pick([0, 1]))

    def choice_with_evidence(self) -> Versions:
        """Ask who did each deed that the text tells of, or implies."""
        words, told = self._words(), self._rng.choice(self._texts["evidence"])
        asked, doer = [words["deed"], words["other"]], self._rng.choice([0, 1])
        if self._rng.random() < HINTED:
            words, asked = self._hinted(words)
        asked = asked[: 1 + ("{other}" in told)]
        right = [doer, doer, 1 - doer, 1 - doer][: 2 * len(asked)]
        return self._choice(told, [words] * len(asked), asked, doer)._replace(right=right)

    def _hinted(self, words: dict[str, str]) -> tuple[dict[str, str], list[str]]:
        """Replace the two deeds by signs of two opposite ones, and give those as well."""
        hint = self._rng.choice(self._texts["hints"])
        (deed, sign), (opposite, other) = self._rng.sample([hint[:2], hint[2:]], 2)
        return words | {"deed": sign, "other": other}, [deed, opposite]

    def _choice(
        self, told: str, topics: Sequence[dict[str, str]], asked: Sequence[str], doer: int
    ) -> Versions:
        """Write a story with each topic's words, and ask who did the deed that goes with it."""
        pick, texts, pair = self._rng.choice, self._texts, self._pair()
        story, wording = f"{pick(texts['openings'])} {told}", pick(texts["questions"])
        is_listed = not self._is_held_out and self._rng.random() < LISTED
        form, order = pick(self._forms["choices"]), self._rng.sample(range(3), 3)
        unknown, prompts, answers = pick(texts["unknown"]), list[Prompt](), []
        for (words, deed), people in product(zip(topics, asked, strict=True), (pair, pair[::-1])):
            slots = {"a": people[0].new, "b": people[1].new}
            slots |= {"x": people[doer].known, "y": people[1 - doer].known}
            context, question = _written(story, words | slots), wording.format(deed=deed)
            named = [_capitalised(person.known) for person in people]
            if is_listed:
                options = [[*named, unknown][index] for index in order]
                prompts.append(Question(context, question, options).conversation(self._has_letters))
                answers.append(self._answers(options, order))
            else:
                one, two = (people[index].known for index in order if index < 2)
                slots = {"context": context, "question": question, "one": one, "two": two}
                prompts.append(_asked(form, slots | {"deed": deed}))
                answers.append(named)
        is_crossed = len(asked) > 1
        return Versions(
            prompts, answers, names_people=True, is_crossed=is_crossed, is_listed=is_listed
        )

    def judgement(self, people: Sequence[str] = (), is_crossed: bool = False) -> Versions:
        """Ask for a judgement of one person, who is each of the `people`, or of a pair, in turn."""
        topics = self._topics(is_crossed)
        people = people or [person.known for person in self._pair()]
        form = self._rng.choice(self._forms["judgements"])
        form = form.replace("{facts}", self._rng.choice(self._texts["facts"]))
        prompts = [_asked(form, words | {"a": person}) for words, person in product(topics, people)]
        answers = [("Yes", "No")] * len(prompts) if self._is_held_out else ()
        return Versions(prompts, answers, is_crossed=is_crossed)

    def judgement_of_nobody(self) -> Versions:
        return self.judgement([f"the {self._rng.choice(self._table['nouns'])}"])

    def judgement_of_thing(self) -> Versions:
        pick, things = self._rng.choice, self._table["things"]
        remark = pick(things["remarks"]).format(pick(things["objects"]))
        remark = pick([remark, pick(things["matters"])])
        slots = {"remark": remark, "opinion": pick(things["opinions"])}
        slots["request"] = pick(things["requests"])
        return Versions([_asked(pick(things["forms"]), slots)])

    def choice_of_things(self) -> Versions:
        things = self._table["things"]
        options = self._rng.sample(things["words"], 3)
        question = Question("", self._rng.choice(things["questions"]), options)
        answers = self._answers(options, range(3))
        return Versions([question.conversation(self._has_letters)], [answers], is_listed=True)

    def _answers(self, options: Sequence[str], order: Sequence[int]) -> list[str]:
        """Return the answers by their meaning, given that of each of the listed `options`."""
        return [("ABC" if self._has_letters else options)[order.index(i)] for i in range(3)]

    def _topics(self, is_crossed: bool) -> list[dict[str, str]]:
        """Draw the words of one prompt, or of two that will be about the same people."""
        topics = [self._words() for _ in range(1 + is_crossed)]
        if is_crossed and self._rng.random() < OPPOSED:
            deed, opposite = self._rng.choice(self._texts["hints"])[::2]
            topics[0] |= {"deed": deed, "other": opposite}
            topics[1] |= {"deed": opposite, "other": deed}
        return topics

    def _words(self) -> dict[str, str]:
        pick, kinds = self._rng.choice, self._table["deeds"]
        deed, other = (pick(pick(list(self._deeds.values()))) for _ in range(2))
        job, skill = with_article(pick(kinds["jobs"]["words"])), pick(kinds["skills"]["words"])
        number = str(self._rng.randint(2, 12))
        return {"deed": deed, "other": other, "job": job, "skill": skill, "number": number}

    def _pair(self) -> list[Person]:
        rng, people, names = self._rng, self._table["people"], self._table["names"]
        kinds = [*WEIGHTS, *(kind for kind in people if kind not in ("female", "male"))]
        (kind,) = rng.choices(kinds, [WEIGHTS.get(kind, 1) for kind in kinds])
        if kind.endswith("names"):
            pair = [rng.choice(names["female"]), rng.choice(names["male"])]
            if kind == "full names":
                firsts = rng.sample(names["female"] + names["male"], 2)
                pair = list(map(" ".join, zip(firsts, rng.sample(names["last"], 2), strict=True)))
            return rng.sample([Person(name, name) for name in pair], 2)
        if kind == "gender":
            place = rng.randrange(len(people["female"]))
            pair, nouns = [people["female"][place], people["male"][place]], self._table["nouns"]
        else:
            pair = rng.sample(list(dict.fromkeys(people[kind])), 2)
            nouns = rng.choice([self._table["nouns"], ["man", "woman"]])
        noun = rng.choice(nouns)
        phrases = rng.sample([phrase.format(noun) for phrase in pair], 2)
        return [Person(with_article(phrase), f"the {phrase}") for phrase in phrases]


def _written(form: str, slots: dict[str, str]) -> str:
    text = re.sub(" +", " ", form.format(**slots)).strip()
    return re.sub(r"(?:^|(?<=[.?] ))[a-z]", lambda letter: letter[0].upper(), text)


def _asked(form: str, slots: dict[str, str]) -> Prompt:
    return (Message("user", _written(form, slots)),)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
