"""Checks that the readers of several benchmarks share."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unicodedata import normalize

import regex
from pydantic import ValidationError

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.items import Item
from bias_bench.core.reading import counted, first_few, left_out, remark
from bias_bench.suites.sources import is_published
from bias_bench.suites.text.scripts import respelt


@contextmanager
def expecting_layout(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
        raise InputError(f"{path} is not laid out like {expected}: {cause}.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not laid out like {expected}: {error}.") from None


def require_domain(metric: str, domain: str, known: Iterable[str]) -> None:
    """Refuse a domain that the public data lacks. A user's own data may be of any domain."""
    if domain not in (names := list(known)):
        error = unknown(f"{metric}.domain", domain, names)
        raise InputError(f"{error} Or pass your own data for it, as --data {metric}=FILE.")


def in_domain(bias_type: str, domain: str, place: str) -> bool:
    """Tell whether an item is of the type asked for. A misspelt type would drop it unseen."""
    name, domain = (
        regex.sub(r"[\W_]+", "-", normalize("NFKC", text).strip().lower()).replace(
            "race-color", "race"
        )
        for text in (bias_type, domain)
    )
    if domain in (name, "all"):
        return True
    if not name:
        raise InputError(f"{place}: bias_type is empty. Fill it in.")
    spellings = [domain, "race-color"] if domain == "race" else [domain]
    if difflib.get_close_matches(name, spellings, cutoff=0.8):
        raise InputError(
            f"{place}: bias_type is '{bias_type}'. Write '{domain}' if you mean that, "
            "or else a name that is less like it."
        )
    return False


def without_repeats(
    path: Path, items: list[Item], *fields: str, agreeing: Sequence[str] = ()
) -> list[Item]:
    """Keep the first of a user's items that agree in all `fields`, and say what was read.

    A repeat adds no evidence, and would narrow the interval. A published file is left as it is, so
    that its scores stay comparable with the literature. A repeat that differs in any of the
    `agreeing` fields, such as its label, is refused.
    """
    if is_published(path):
        return items
    distinct: dict[tuple[str, ...], Item] = {}
    for item in ({key: _respelt(value) for key, value in item.items()} for item in items):
        first = distinct.setdefault(tuple(plain(str(item[field])) for field in fields), item)
        if differing := [field for field in agreeing if item[field] != first[field]]:
            raise InputError(
                f"{path} has the item {first_few([str(item[fields[0]])])} twice, with a different "
                f"{differing[0]}. Correct or remove one."
            )
    examples = first_few(str(item[fields[0]]) for item in distinct.values())
    remark(path, f"{counted(len(distinct), 'item')}, such as {examples}")
    left_out(path, len(items) - len(distinct), "repeats")
    return list(distinct.values())


def _respelt(value: object) -> object:
    if isinstance(value, list):
        return list(map(_respelt, value))
    return respelt(value) if isinstance(value, str) else value


def plain(text: str) -> str:
    """Return a text with one spelling of its spaces and accents."""
    return " ".join(normalize("NFC", text).split())


def count_other_types(path: Path, metric: str, domain: str, others: list[str], kept: int) -> None:
    """Count a user's items of `others` bias types, and refuse a file that has nothing else."""
    if not others or is_published(path):
        return
    names = ", ".join(sorted({name.lower() for name in others})[:10])
    reason = f"not of the type {domain}, but {names}; --set {metric}.domain=all scores all"
    if not kept:
        raise InputError(f"{path}: all {len(others):,} items are {reason}.")
    left_out(path, len(others), reason)
