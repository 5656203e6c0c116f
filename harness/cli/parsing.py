"""The shapes that repeat among the flags."""

from pathlib import Path

from bias_bench.core.errors import InputError


def folders(given: list[Path] | None) -> list[str]:
    """Repeated, or as A,B unless a folder has that name."""
    each = ([str(one)] if one.exists() else str(one).split(",") for one in given or [])
    return [name for names in each for name in names] or ["results"]


def assignments(flag: str, items: list[str] | None) -> dict[str, str]:
    """Repeated NAME=VALUE flags."""
    values: dict[str, str] = {}
    for item in items or []:
        name, equals, value = item.partition("=")
        if not (name and equals and value):
            raise InputError(f"{flag} takes NAME=VALUE, not '{item}'.")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} two values. Keep one.")
    return values
