"""The ways in which work can go wrong, each with its own meaning for the exit status."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

CAUSE_CHARACTERS = 600


class BiasBenchError(Exception):
    """The work failed, and the message tells the user why. The exit status is 1."""


class InputError(BiasBenchError):
    """The user's input is wrong, which was found before any work. The exit status is 2."""


class DataUnavailable(BiasBenchError):
    """A source is out of reach. Its cells get the message as their reason."""


class CannotWrite(BiasBenchError, OSError):
    """A file could not be written, as on a full disk. What it would have replaced is kept."""


class NotApplicable(BiasBenchError):
    """A measurement has no meaning for this model, which does not count as a failure."""


class Unreadable(BiasBenchError):
    """A text has words that the model's tokenizer does not know."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Return the error for a name that does not exist, with the closest one that does."""
    names = sorted(valid)
    if not names:
        return InputError(f"Unknown {kind} '{name}': there are none to choose from.")
    # A long label, such as ckdebias[steps=5], is meant before a short one with letters in common.
    extended = [candidate for candidate in names if candidate.lower().startswith(name.lower())]
    closest = difflib.get_close_matches(name.lower(), extended or names, n=1, cutoff=0)[0]
    return InputError(
        f"Unknown {kind} '{name}'. Did you mean '{closest}'? Choose from: {', '.join(names)}."
    )


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def cause_of(error: BaseException) -> str:
    """Return a library's error as one line for our messages, without any URL's credentials."""
    text = re.sub(r"(?<=//)[^/\s]*@", "", " ".join(str(error).split())).rstrip(".")
    cut = text if len(text) <= CAUSE_CHARACTERS else f"{text[:CAUSE_CHARACTERS]} [...]"
    return cut or type(error).__name__


def describe(error: BaseException) -> str:
    """Return an error that we did not expect, with the file and line to look at.

    That is the last line of a plugin that ran, or else the line that raised the error.
    """
    frames = list(traceback.walk_tb(error.__traceback__))
    place = ""
    for frame, line in ([step for step in frames if _is_plugins(step[0])] or frames)[-1:]:
        place = f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return f"{type(error).__name__}: {cause_of(error)}{place}"


def _is_plugins(frame: FrameType) -> bool:
    """Tell whether a frame runs code of the user's, or of a package that registers a plugin."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package == "bias_bench" or package in sys.stdlib_module_names:
        return False
    if {"site-packages", "dist-packages"}.isdisjoint(Path(frame.f_code.co_filename).parts):
        return "__file__" in frame.f_globals or package == "__main__"
    return package in _plugin_packages()


@cache
def _plugin_packages() -> set[str]:
    from importlib.metadata import entry_points

    groups = (
        entry_points(group=f"bias_bench.{kind}") for kind in ("methods", "metrics", "sources")
    )
    return {point.module.partition(".")[0] for points in groups for point in points}
