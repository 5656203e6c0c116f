"""The shapes that repeat among the flags."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bias_bench.core.errors import InputError, unknown

if TYPE_CHECKING:
    pass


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


FORMATS = ("text", "md", "latex", "csv", "json")


Out = Annotated[Path, Option(metavar="DIR", help="The results folder.")]
Outs = Annotated[
    list[Path] | None,
    Option(
        "--out", metavar="DIR", help="The results folder. Repeat it to merge. [default: results]"
    ),
]
Damage = Annotated[
    list[str] | None,
    Option("--set", metavar="damage.LIMIT=VALUE", help="When a row counts as damaged."),
]
Paper = Annotated[
    str | None,
    Option(metavar="PAPER:N", help="A paper's table: ckdebias:1, 2, 6, 7, 8; adversarial:1, 2."),
]
Format = Annotated[str, Option("--format", metavar="|".join(FORMATS), help="How to print.")]
AllScores = Annotated[bool, Option("--all-scores", help="Show every score, not the headline ones.")]
Json = Annotated[bool, Option("--json", help="The same as --format json.")]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="A file of methods, metrics or suites."),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="OWNER.OPTION=VALUE", help="An option of a method or metric."),
]
Data = Annotated[
    list[str] | None, Option("--data", metavar="NAME=PATH", help="Your own data for a source.")
]


def method_names(incomplete: str) -> list[str]:
    """For shell completion."""
    from importlib.metadata import entry_points

    before = incomplete[: incomplete.rfind(",") + 1]
    return sorted(before + name for name in entry_points(group="bias_bench.methods").names)


def checked_format(style: str) -> str:
    if style not in FORMATS:
        raise unknown("format", style, FORMATS)
    return style
