"""The flags that several commands share, and the parsing of their values."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from bias_bench.core.errors import InputError, unknown


def folders(given: list[Path] | None) -> list[str]:
    """Return the results folders that `--out` names, whether repeated or given as A,B."""
    name_lists = ([str(path)] if path.exists() else str(path).split(",") for path in given or [])
    return [name for names in name_lists for name in names] or ["results"]


def assignments(flag: str, items: list[str] | None) -> dict[str, str]:
    """Parse the values of a flag that is repeated as NAME=VALUE."""
    values: dict[str, str] = {}
    for item in items or []:
        # A row's label can hold options, as in mine[alpha=0.5].
        if not (match := re.fullmatch(r"((?:\[[^\]]*\]|[^=])++)=(.+)", item, re.DOTALL)):
            raise InputError(f"{flag} takes NAME=VALUE, not '{item}'.")
        name, value = match.groups()
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} two values. Keep one.")
    return values


ASSIGNING_FLAGS = {
    "options": "--set",
    "data": "--data",
    "checkpoints": "--checkpoint",
    "tolerance": "--tolerance",
    "rename": "--rename",
    "grid": "--grid",
    "ranges": "--range",
}
GATE_FAILED = 3
FORMATS = ("text", "md", "latex", "csv", "json")


Out = Annotated[Path, Option(metavar="DIR", help="The results folder.")]
Outs = Annotated[
    list[Path] | None,
    Option(
        "--out",
        metavar="DIR",
        help="A results folder. Repeat it to read several. [default: results]",
    ),
]
Damage = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="damage.LIMIT=VALUE",
        help="Change a limit past which a model counts as damaged.",
    ),
]
Paper = Annotated[
    str | None,
    Option(metavar="PAPER:N", help="A paper's table: ckdebias:1, 2, 6, 7, 8; adversarial:1, 2."),
]
Format = Annotated[str, Option("--format", metavar="|".join(FORMATS), help="The output format.")]
AllScores = Annotated[
    bool, Option("--all-scores", help="Show every score, not only the main ones.")
]
Details = Annotated[
    bool,
    Option("--details", help="Add signatures and minimum detectable effects to the text format."),
]
Baselines = Annotated[
    bool, Option("--baselines", help="Add the rows that we measured on the same model and suite.")
]
AllVersions = Annotated[
    bool, Option("--all-versions", help="Include older versions of a plugin or a checkpoint.")
]
Json = Annotated[bool, Option("--json", help="The same as --format json.")]
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        metavar="FILE.py",
        help="A Python file with your own methods, metrics or suites.",
    ),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="OWNER.OPTION=VALUE", help="Set an option, as in ckdebias.alpha=0.5."),
]
Data = Annotated[
    list[str] | None,
    Option("--data", metavar="NAME=PATH", help="Use your own file for a source in `list data`."),
]


def method_names(incomplete: str) -> list[str]:
    """Suggest method names for shell completion."""
    from importlib.metadata import entry_points

    before = incomplete[: incomplete.rfind(",") + 1]
    return sorted(before + name for name in entry_points(group="bias_bench.methods").names)


def checked_format(style: str) -> str:
    if style not in FORMATS:
        raise unknown("format", style, FORMATS)
    return style


def api_arguments(flags: Mapping[str, Any], *omitted: str) -> dict[str, Any]:
    """Turn a command's parameters, as `locals()` gives them, into arguments of the Python API.

    A flag that was not given is left out, as are those that only choose how to print.
    """
    skipped = {"api", "style", "json", "as_json", "details", *omitted}
    given = {name: value for name, value in flags.items() if value is not None}
    arguments = {name: value for name, value in given.items() if name not in skipped}
    for name, value in arguments.items():
        if name in ASSIGNING_FLAGS:
            arguments[name] = assignments(ASSIGNING_FLAGS[name], value)
        elif isinstance(value, list) and name not in ("plugins", "rows", "keep"):
            arguments[name] = folders(value) if name == "out" else ",".join(value)
    return arguments


def print_results(results: Any, style: str, **layout: Any) -> None:
    """Print results or comparisons in a format. `layout` applies only to tables."""
    if style == "text":
        results.show(**layout)
    else:
        layout.pop("details", None)
        render = getattr(results, "to_markdown" if style == "md" else f"to_{style}")
        print(render(**layout) if style in ("md", "latex") else render(), end="")


def exit_on_failures(failures: Sequence[str]) -> None:
    """Name each reason why a row fails `--fail-on`, and exit if there is one."""
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    if failures:
        raise Exit(GATE_FAILED)
