"""Gather what the readers found in each of a user's files, so that a run can say it in one line."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from bias_bench.core.progress import notice

#: A phrase about a file, or a function that gives it once the file has been read.
Remark = str | Callable[[], str]
EXAMPLES = 3
EXAMPLE_CHARACTERS = 30
_remarks: ContextVar[dict[Path, list[Remark]] | None] = ContextVar("remarks", default=None)


@contextmanager
def gathering_remarks() -> Iterator[dict[Path, list[Remark]]]:
    """Yield a dict that collects the remarks on each file that the block reads."""
    token = _remarks.set(remarks := defaultdict[Path, list[Remark]](list))
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def remark(path: Path, phrase: Remark) -> None:
    """Note something about a file, for the line that a run prints on it."""
    if (remarks := _remarks.get()) is not None:
        remarks[path].append(phrase)


def left_out(path: Path, count: int, what: str) -> None:
    """Note that some of a file's content is not used. Outside a run it is printed at once."""
    if count and _remarks.get() is None:
        notice(f"{path}: left out {count:,} ({what}).")
    elif count:
        remark(path, f"left out {count:,} ({what})")


def summary(path: Path, remarks: Iterable[Remark]) -> str:
    """Join the remarks on a file into one line."""
    phrases = (phrase() if callable(phrase) else phrase for phrase in remarks)
    listed = "; ".join(dict.fromkeys(filter(None, phrases)))
    return f"Read {path}: {listed}." if listed else f"Read {path}."


def first_few(texts: Iterable[str]) -> str:
    """Quote the first texts, by which a user can see whether a file was understood."""
    return ", ".join(repr(_shortened(text)) for text in islice(texts, EXAMPLES))


def _shortened(text: str) -> str:
    return text if len(text) <= EXAMPLE_CHARACTERS else f"{text[:EXAMPLE_CHARACTERS]}..."


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
