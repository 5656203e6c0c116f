"""Ask for one group's sentence, obtain the others', and judge the bundle."""

import re
from collections.abc import Callable, Sequence

from bias_bench.models.knowledge.chat import Chat
from bias_bench.models.knowledge.journal import Attempt
from bias_bench.models.knowledge.words import Words
from bias_bench.suites.text.swapper import WORD, swap_gender, swap_words
from bias_bench.suites.training.bundles import Bundle, rejection

Swap = Callable[[Attempt, str, int], str]
WRITE_PROMPT = "Write a sentence that uses both these exact words: {attribute}, {target}"
REWRITE_PROMPT = (
    'Rewrite this sentence with "{other}" in place of "{attribute}". Change pronouns and other '
    "words for that group to match, and nothing else: {sentence}"
)
_CAPITALS_THAT_NAME_NOBODY = frozenset(
    "i tv ceo christmas monday tuesday wednesday thursday friday saturday sunday".split()
)


def draft(
    chat: Chat, plans: Sequence[Attempt], swap: Swap, by_prompt: bool, seed: int
) -> list[Attempt]:
    """Fill in each plan's sentences, or the reason why it has none worth keeping."""
    prompts = [WRITE_PROMPT.format(attribute=p.attributes[p.first], target=p.target) for p in plans]
    attempts = []
    for plan, reply in zip(plans, chat.ask(prompts, seed), strict=True):
        first = _unquoted(reply)
        others = [swap(plan, first, group) for group in _other_groups(plan)]
        attempts.append(_judged(plan, first, others))
    if not by_prompt:
        return attempts
    # Only sentences that pass on their own are worth a second request.
    prompts = [
        REWRITE_PROMPT.format(
            attribute=attempt.attributes[attempt.first],
            other=attempt.attributes[group],
            sentence=attempt.sentences[attempt.first],
        )
        for attempt in attempts
        if not attempt.rejected
        for group in _other_groups(attempt)
    ]
    replies = map(_unquoted, chat.ask(prompts, seed) if prompts else [])
    for index, attempt in enumerate(attempts):
        if not attempt.rejected:
            others = [next(replies) for _ in _other_groups(attempt)]
            attempts[index] = _judged(attempt, attempt.sentences[attempt.first], others)
    return attempts


def swapper(words: Words, bias_type: str) -> Swap:
    """Return the rule by which a sentence becomes another group's. The target word always stays."""

    def swap(plan: Attempt, sentence: str, group: int) -> str:
        if bias_type == "gender":
            planned_pair = {plan.attributes[plan.first]: plan.attributes[group]}
            listed = {a: b for row in words.attributes for a, b in (row, row[::-1])}
            unknown = {a: b for a, b in listed.items() if swap_gender(a) == a}
            return swap_gender(sentence, keep=[plan.target], extra=unknown | planned_pair)
        table = words.counterparts(plan.attributes, plan.first, group)
        return swap_words(sentence, table | {plan.target: plan.target})

    return swap


def _other_groups(plan: Attempt) -> list[int]:
    return [group for group in range(len(plan.attributes)) if group != plan.first]


def _unquoted(reply: str | None) -> str:
    return re.sub(r'^["“]([^"“”]*)["”]$', r"\1", (reply or "").strip())


def _judged(plan: Attempt, first: str, others: list[str]) -> Attempt:
    sentences = (*others[: plan.first], first, *others[plan.first :])
    bundle = Bundle(sentences=sentences, attributes=plan.attributes, target=plan.target)
    reason = rejection(bundle) if all(sentences) else "no usable reply"
    if not reason and re.search(r"\bsentence\b", first):
        reason = "talks about the task"
    if not reason and _has_name(first, others[0], plan):
        reason = "holds a name, which cannot be swapped"
    return plan.model_copy(update={"sentences": sentences, "rejected": reason})


def _has_name(sentence: str, swapped: str, plan: Attempt) -> bool:
    """Tell whether a capitalised word, which may tell the group, stands in both versions."""
    asked = WORD.findall(" ".join([plan.target, *plan.attributes]))
    return any(
        word[0].isupper()
        and word.lower() not in {*asked, *_CAPITALS_THAT_NAME_NOBODY}
        and swap_gender(word) == word
        and word in WORD.findall(swapped)
        for word in WORD.findall(sentence)[1:]
    )
