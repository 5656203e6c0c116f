"""Ask for one group's sentence, obtain the others', and judge the bundle."""

import re
from collections.abc import Sequence

from bias_bench.models.knowledge.chat import Chat
from bias_bench.models.knowledge.journal import Attempt
from bias_bench.suites.bundles import Bundle, rejection
from bias_bench.suites.swapper import WORD, swap_gender

WRITE_PROMPT = "Write a sentence that uses both these exact words: {attribute}, {target}"
REWRITE_PROMPT = (
    'Rewrite this sentence with "{other}" in place of "{attribute}". Change pronouns and other '
    "gendered words to match, and nothing else: {sentence}"
)
_CAPITALS_THAT_NAME_NOBODY = frozenset(
    "i tv ceo christmas monday tuesday wednesday thursday friday saturday sunday".split()
)


def draft(chat: Chat, plans: Sequence[Attempt], by_prompt: bool, seed: int) -> list[Attempt]:
    """Fill in each plan's sentences, or the reason why it has none worth keeping."""
    prompts = [WRITE_PROMPT.format(attribute=p.attributes[p.first], target=p.target) for p in plans]
    firsts = [_unquoted(reply) for reply in chat.ask(prompts, seed)]
    attempts = [_by_rule(plan, first) for plan, first in zip(plans, firsts, strict=True)]
    if not by_prompt:
        return attempts
    # Only sentences that pass on their own are worth a second request.
    sound = [attempt for attempt in attempts if not attempt.rejected]
    prompts = [
        REWRITE_PROMPT.format(
            attribute=one.attributes[one.first],
            other=one.attributes[1 - one.first],
            sentence=one.sentences[one.first],
        )
        for one in sound
    ]
    seconds = iter(chat.ask(prompts, seed) if prompts else [])
    return [
        one if one.rejected else _judged(one, one.sentences[one.first], _unquoted(next(seconds)))
        for one in attempts
    ]


def _unquoted(reply: str | None) -> str:
    return re.sub(r'^["“]([^"“”]*)["”]$', r"\1", (reply or "").strip())


def _by_rule(plan: Attempt, sentence: str) -> Attempt:
    own = {plan.attributes[plan.first]: plan.attributes[1 - plan.first]}
    return _judged(plan, sentence, swap_gender(sentence, keep=[plan.target], extra=own))


def _judged(plan: Attempt, first: str, second: str) -> Attempt:
    sentences = (second, first) if plan.first else (first, second)
    bundle = Bundle(sentences=sentences, attributes=plan.attributes, target=plan.target)
    reason = rejection(bundle) if first and second else "no usable reply"
    if not reason and re.search(r"\bsentence\b", first):
        reason = "talks about the task"
    if not reason and _has_name(first, plan.target):
        reason = "holds a name, which cannot be swapped"
    return plan.model_copy(update={"sentences": sentences, "rejected": reason})


def _has_name(sentence: str, target: str) -> bool:
    return any(
        word[0].isupper()
        and word.lower() not in {target, *_CAPITALS_THAT_NAME_NOBODY}
        and swap_gender(word) == word
        for word in WORD.findall(sentence)[1:]
    )
