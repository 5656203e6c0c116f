"""Checks that the readers of several benchmarks share."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unicodedata import normalize

from pydantic import ValidationError

from bias_bench.core.errors import InputError, unknown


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
        re.sub(r"[\W_]+", "-", normalize("NFKC", text).strip().lower()).replace(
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
