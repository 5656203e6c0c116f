"""Tell a reasoning model's thought from its answer, by the tags between which it stands."""

import re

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


def after_thought(text: str) -> str | None:
    """Return a reply without the thought that opens it, or None if that never ends."""
    *thoughts, answer = _ENDS_THOUGHT.split(text)
    if _STARTS_THOUGHT.search(answer):
        return None
    return answer.lstrip() if thoughts else answer


def has_thought_in(text: str) -> bool:
    """Tell whether a reply holds a thought. A pair of tags with nothing in it is none."""
    *thoughts, answer = _ENDS_THOUGHT.split(text)
    has_words = any(_STARTS_THOUGHT.sub("", thought).strip() for thought in thoughts)
    return has_words or bool(_STARTS_THOUGHT.search(answer))


def thought_end_in(text: str) -> str | None:
    """Return the first tag in a text that ends a thought."""
    return tag[0] if (tag := _ENDS_THOUGHT.search(text)) else None
