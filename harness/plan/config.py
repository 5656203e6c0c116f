"""The API's arguments that may be one value, a list, or text with commas."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bias_bench.core.errors import InputError
from bias_bench.registry import Plugin
from bias_bench.suites.suite import Suite

Names = str | Iterable[str]
Plugins = Plugin | Iterable[Plugin]
MAX_SEED = 2**32 - 1


def names_in(given: Any, flag: str, required: bool = True) -> list[str]:
    """A list of names, from one or from comma-separated text."""
    parts = given.split(",") if isinstance(given, str) else given
    parts = list(parts) if isinstance(parts, Iterable) else [parts]
    if not all(isinstance(part, str | Path) for part in parts):
        raise InputError(f"Bad value {given!r} for {flag}: give names.")
    names = list(dict.fromkeys(filter(None, (str(part).strip() for part in parts))))
    if required and not names:
        raise InputError(f"{flag} is empty. Name one at least.")
    return names


def seeds_in(given: Any) -> list[int]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    texts = names_in([str(seed) for seed in given] if many else str(given), "--seeds")
    if not all(text.isdecimal() and len(text) <= 10 and int(text) <= MAX_SEED for text in texts):
        raise InputError(
            f"Bad value {given!r} for --seeds: give whole numbers from 0 to {MAX_SEED}, like 0,1,2."
        )
    return list(dict.fromkeys(map(int, texts)))


def plugins_in(given: Plugins) -> Iterable[Plugin]:
    return [given] if isinstance(given, str | Path | type | Suite) else given
