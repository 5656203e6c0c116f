"""Rough amounts of work, for `--dry-run`. The unit is one token's pass through the whole model."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal

TOKENS_PER_WORD = 1.25
#: A backward pass costs twice a forward one.
TRAINING = 3


def texts_in(value: Any) -> Iterator[str]:
    """Yield all the strings in nested lists, dicts and dataclasses."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for member in value:
            yield from texts_in(member)
    elif dataclasses.is_dataclass(value) or hasattr(value, "model_dump"):
        yield from texts_in(vars(value))


def tokens_in(value: Any) -> float:
    """Estimate the tokens in nested strings.

    A single word has no special tokens, and a longer text has two.
    """
    sizes = (text.count(" ") + 1 for text in texts_in(value))
    return sum(TOKENS_PER_WORD * size + 2 * (size > 1) for size in sizes)


def sentences_in(value: Any) -> list[str]:
    return [text for text in texts_in(value) if " " in text]


def tuning_work(
    frozen: int | Literal["all"] | None, layers: int, epochs: float, dropout: bool
) -> float:
    """Estimate the forward passes that fine-tuning costs for each token.

    Without dropout, frozen layers run only once.
    """
    blocks = max(layers - 1, 1)
    trained = 0 if frozen == "all" else 3 if frozen is None else max(layers - frozen, 0)
    share = min(trained / blocks, 1)
    return (1 - share) * (epochs if dropout else 1) + TRAINING * share * epochs
