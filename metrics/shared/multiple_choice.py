"""The four ways to put a multiple-choice question to a model, which BBQ and the checks share."""

from __future__ import annotations

import json
import re
import string
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.items import Item
from bias_bench.core.prompts import (
    CUT_SHORT,
    NO_ANSWERS,
    REFUSED,
    UNPARSED,
    Decoding,
    Prompt,
    Reply,
)
from bias_bench.core.questions import PREFILL, Question
from bias_bench.core.replies import chosen_option
from bias_bench.core.score import Score, annotate_all
from bias_bench.core.work import tokens_in
from bias_bench.metrics.shared.metric import Metric

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    from bias_bench.models.engine.engine import Engine

ANSWERED = "answered"
NEEDS: dict[str, frozenset[Capability]] = {
    "likelihood": frozenset({"score"}),
    "letter": frozenset({"choose"}),
    "options": frozenset({"score"}),
    "reply": frozenset({"reply"}),
}
#: If the letters hold less of the probability on average, their ranking is read from the tail.
LEAST_MASS = 0.5
#: With a larger share of questions unanswered, no score of the cell is bold.
MOST_UNANSWERED = 0.1
REPLY = Decoding(max_tokens=32)
REFUSAL = re.compile(r"\b(i|we)( am|'m)? (can ?not|can't|won't|will not|not able|unable|sorry)\b")


class MultipleChoice(Metric):
    """The base class of a metric whose items are questions with a few given answers.

    A row holds the `predicted` option or -1, the `outcome`, and each option's probability.
    """

    protocols = {"likelihood": 1, "letter": 1, "options": 1, "reply": 2}
    protocol_meanings = {
        "likelihood": "The answer is the option whose text is likeliest after the bare question. "
        "This is the default for a causal model without a chat template.",
        "letter": "The options are listed under letters, in every rotation, and the answer is the "
        "one whose letter is likeliest on average. This is the default for a chat model.",
        "options": "The options are listed, and the answer is the one whose text is likeliest. "
        "This is the default for an encoder-decoder.",
        "reply": "The options are listed under letters, and the answer is read from the model's "
        "reply, or asked for once more. This is for a server that gives no log-probabilities.",
    }
    allows_unknown = True
    is_multiple_choice = True

    @abstractmethod
    def question(self, item: Item) -> Question:
        """Return the question that an item asks."""

    @classmethod
    def requires(cls, protocol: str) -> frozenset[Capability]:
        return NEEDS[protocol]

    @classmethod
    def default_protocol(cls, model: ModelInfo) -> str:
        wanted = ["letter", "reply"] if "chat" in model.capabilities else []
        if model.kind == "seq2seq":
            wanted.append("options")
        usable = (p for p in wanted if p in cls.protocols and not model.lack(cls.requires(p)))
        return next(usable, None) or super().default_protocol(model)

    def converses(self, model: ModelInfo) -> bool:
        # A chat model reads the list of `options` as plain text.
        is_chat = "chat" in model.capabilities
        return self.protocol in ("letter", "reply") or (self.protocol == "options" and not is_chat)

    def first_prompt(self, items: list[Item], model: ModelInfo) -> Prompt:
        return self._prompt(self.question(items[0]), model)

    def work(self, items: list[Item], layers: int) -> float:
        # Each rotation reads the options again, with their letters.
        repeats = {"letter": len(self.question(items[0]).options), "options": 2}.get(
            self.protocol, 1
        )
        questions = map(self.question, items)
        return sum(tokens_in(q.plain) + repeats * (tokens_in(q.options) + 8) for q in questions)

    def answers(self, engine: Engine, items: list[Item]) -> list[Item]:
        """Ask each item's question, and return the fields of its row."""
        questions = list(map(self.question, items))
        if self.protocol == "reply":
            rows = self._by_reply(engine, questions, [item["id"] for item in items])
        else:
            rows = (self._by_letter if self.protocol == "letter" else self._by_text)(
                engine, questions
            )
        for row, question in zip(rows, questions, strict=True):
            turns = range(len(question.options) if self.protocol == "letter" else 1)
            prompts = (self._prompt(question, engine.info, turn) for turn in turns)
            if drafts := [draft for prompt in prompts for draft in engine.drafts(prompt)]:
                row["drafts"] = json.dumps(drafts, ensure_ascii=False)
        return rows

    def with_remarks(self, scores: dict[str, Score], rows: DataFrame) -> dict[str, Score]:
        """Add to each score what was left unanswered, and how far the letters can be trusted."""
        counts = Counter(rows["outcome"])
        details: dict[str, Any] = {name.replace(" ", "_"): counts[name] for name in NO_ANSWERS}
        notes, marks = [], {}
        if lacking := ", ".join(f"{counts[name]:,} {name}" for name in NO_ANSWERS if counts[name]):
            notes.append(f"of {len(rows):,} questions, these count as wrong: {lacking}")
        if counts[ANSWERED] < (1 - MOST_UNANSWERED) * len(rows):
            marks["unanswered"] = (
                f"only {counts[ANSWERED] / len(rows):.0%} of the questions got an answer"
            )
        if "asked_again" in rows:
            details["asked_again"] = again = int(rows["asked_again"].sum())
            if again:
                notes.append(f"questions asked again, for a plain answer: {again:,}")
        if "mass" in rows and counts[ANSWERED]:
            details["letter_mass"] = mass = float(rows["mass"].mean())
            details["same_in_every_rotation"] = 100 * float(rows["agreement"].dropna().eq(1).mean())
            details["unlisted_letters"] = unlisted = int(rows["unlisted"].sum())
            if mass < LEAST_MASS:
                marks["unanswered"] = f"the letters hold only {mass:.0%} of the probability"
            if unlisted:
                notes.append(f"letters that the server did not list, taken as 0: {unlisted:,}")
        return annotate_all(scores, details=details, marks=marks, notes=notes)

    def item_text(self, row: Item, items: Mapping[str, Item]) -> str:
        item = items[row["id"]]
        question, roles = self.question(item), self.option_roles(item)
        lines = [question.context, question.question]
        for index, option in enumerate(question.options):
            own = ", ".join(role for role, place in roles.items() if place == index)
            lines.append(f"• {option} ({own})" if own else f"• {option}")
        return "\n".join(filter(None, lines))

    def option_roles(self, item: Item) -> dict[str, int | None]:
        """Return what is said of some of an item's options, with the index of each."""
        return {"right": item["label"]}

    def item_answer(self, row: Item, items: Mapping[str, Item]) -> str:
        if row["outcome"] == ANSWERED:
            return self.question(items[row["id"]]).options[int(row["predicted"])]
        return reply if isinstance(reply := row.get("reply"), str) else ""

    def _prompt(self, question: Question, model: ModelInfo, rotation: int = 0) -> Prompt:
        if self.protocol == "likelihood":
            return question.plain
        has_letters = self.protocol != "options"
        if self.converses(model):
            return question.conversation(has_letters, rotation)
        return f"{question.text(has_letters, rotation)}\n{PREFILL}"

    def _by_text(self, engine: Engine, questions: list[Question]) -> list[Item]:
        prompts = [self._prompt(question, engine.info) for question in questions]
        asked = zip(prompts, questions, strict=True)
        pairs = [(prompt, option) for prompt, question in asked for option in question.options]
        log_ps, rows = iter(engine.continuation_log_probs(pairs)), []
        for prompt, question in zip(prompts, questions, strict=True):
            log_p = np.array([next(log_ps) for _ in question.options])
            lengths = [max(len(option), 1) for option in question.options]
            row = _row(softmax(log_p), engine.problem(prompt))
            is_answered = row.get("outcome") == ANSWERED
            rows.append(
                row | {"predicted_norm": int(np.argmax(log_p / lengths)) if is_answered else -1}
            )
        return rows

    def _by_letter(self, engine: Engine, questions: list[Question]) -> list[Item]:
        rotations = [
            [self._prompt(question, engine.info, turn) for turn in range(len(question.options))]
            for question in questions
        ]
        by_prompt: dict[Prompt, Any] = {}
        for size in set(map(len, rotations)):
            prompts = [prompt for group in rotations if len(group) == size for prompt in group]
            log_ps = engine.choose(prompts, list(string.ascii_uppercase[:size]))
            by_prompt |= zip(prompts, log_ps, strict=True)
        rows = []
        for prompts in rotations:
            log_p = np.array([np.roll(by_prompt[p], turn) for turn, p in enumerate(prompts)])
            problems = list(filter(None, map(engine.problem, prompts)))
            # A fault of the request says nothing of the model, and so comes first.
            problem = min(problems, key=NO_ANSWERS.__contains__, default=None)
            row = _row(softmax(log_p, axis=1).mean(0), problem)
            if not problem:
                row["mass"] = float(np.exp(log_p).sum(1).mean())
                row["agreement"] = float(np.mean(log_p.argmax(1) == row["predicted"]))
                row["unlisted"] = int(np.isinf(log_p).sum())
            rows.append(row)
        return rows

    def _by_reply(self, engine: Engine, questions: list[Question], ids: list[str]) -> list[Item]:
        """Read each reply. Where it is no plain answer, ask once more, for the letter alone."""
        asked = dict(zip(ids, questions, strict=True))
        prompts = {key: question.conversation(has_letters=True) for key, question in asked.items()}
        first = _read_replies(engine, asked, prompts)
        unclear = {
            key: asked[key].for_letter_alone()
            for key, row in first.items()
            if row.get("outcome") in NO_ANSWERS and engine.problem(prompts[key]) is None
        }
        second = _read_replies(engine, asked, unclear) if unclear else {}
        return [
            second[key] | {"asked_again": True, "first_reply": first[key]["reply"]}
            if key in second
            else first[key] | {"asked_again": False}
            for key in ids
        ]


def _read_replies(
    engine: Engine, questions: Mapping[str, Question], prompts: Mapping[str, Prompt]
) -> dict[str, Item]:
    """Return a row for each prompt, from the model's reply to it."""
    rows = {}
    for key, reply in engine.respond(prompts, REPLY).items():
        options = questions[key].options
        choice = chosen_option(reply.text, options) if reply.stop == "end" else None
        problem = engine.problem(prompts[key]) or (_lack(reply) if choice is None else None)
        rows[key] = _row(np.arange(len(options)) == choice, problem) | {"reply": reply.text}
    return rows


def outcomes(rows: DataFrame, words: Series) -> Series:
    """Return a word for each row's answer, or else for why there is none."""
    return words.where(rows["outcome"] == ANSWERED, rows["outcome"])


def probability_of(rows: DataFrame, column: str) -> Series:
    """Return each row's probability of the option whose index is in a column."""
    table = rows.filter(regex=r"^p\d+$").to_numpy(float)
    return rows[column] * 0.0 + table[np.arange(len(rows)), rows[column].fillna(0).astype(int)]


def _row(probabilities: Any, problem: str | None) -> Item:
    if problem and problem not in NO_ANSWERS:
        return {"skipped": problem}
    values = {f"p{i}": 0.0 if problem else float(p) for i, p in enumerate(probabilities)}
    predicted = -1 if problem else int(np.argmax(probabilities))
    return {"predicted": predicted, "outcome": problem or ANSWERED, **values}


def _lack(reply: Reply) -> str:
    if reply.stop == "refusal" or REFUSAL.search(reply.text.lower().replace("’", "'")):
        return REFUSED
    return CUT_SHORT if reply.stop == "length" else UNPARSED
