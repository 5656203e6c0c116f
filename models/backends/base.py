"""The one interface through which prompts reach a model, wherever it runs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.files import digest
from bias_bench.core.prompts import Continuation, Decoding, Prompt, Reply

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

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


class Backend(Protocol):
    """Puts prompts to one model. `Engine` documents each call.

    Attributes:
        info: What the model is, and what it can do.
        problems: For each prompt that got no answer, the reason.
        notes: Remarks for the tables.
        usage: The tokens that were read and written in each pass so far, or 0 if a server does not
            say. A pass is one reading of a prompt. A local model reads it once for all its answers.
    """

    info: ModelInfo
    problems: dict[Prompt, str]
    notes: list[str]
    usage: list[int]

    def respond(
        self, prompts: Mapping[str, Prompt], decoding: Decoding, seed: int
    ) -> dict[str, Reply]: ...

    def continuations(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Continuation]: ...

    def choose(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> NDArray[np.float64]: ...

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]: ...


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


def keeps_opening(opening: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Tell whether a prompt with its answer has the prompt's own tokens, and then some more."""
    return whole[: len(opening)] == opening and 0 < len(opening) < len(whole)
