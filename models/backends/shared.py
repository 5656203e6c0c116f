"""What the local and the endpoint's back end share: seeds, thoughts, and how answers are joined."""

import re

from bias_bench.core.files import digest

THOUGHT_START, THOUGHT_END = "<think>", "</think>"
_THOUGHT = r"[\w:]*(?:think|thought|reason|reflect|analysis|scratch)\w*"
#: The tags between which models write their thoughts, such as <think>, [THINK] and a channel's.
_STARTS_THOUGHT = re.compile(
    rf"[<◁]{_THOUGHT}[>▷]|\[THINK\]|<\|begin_of_thought\|>|<\|channel\|?>(?:analysis|thought)",
    re.IGNORECASE,
)
_ENDS_THOUGHT = re.compile(
    rf"[<\[◁]/{_THOUGHT}[>\]▷]|<\|end_of_thought\|>|<channel\|>|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
MERGED = "its answer changes the tokens of its prompt"


def item_seed(seed: int, key: str) -> int:
    """Return the seed of one reply, so that it does not depend on what else is asked."""
    return int(digest([seed, key])[:7], 16)


def after_thought(text: str) -> str | None:
    """Return a reply without the thought that opens it, or None if that never ends."""
    *thoughts, answer = _ENDS_THOUGHT.split(text)
    if _STARTS_THOUGHT.search(answer):
        return None
    return answer.lstrip() if thoughts else answer


def joined_answer(text: str, answer: str) -> tuple[str, str]:
    """Return a plain prompt without the spaces at its end, and the prompt with its answer."""
    return text.rstrip(), f"{text} {answer}"


def keeps_prefix(prefix: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Tell whether a prompt with its answer has the prompt's own tokens, and then some more."""
    return whole[: len(prefix)] == prefix and 0 < len(prefix) < len(whole)
