"""Suites: a bias type and a list of metrics, in one TOML file each."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import path_from, read_toml
from bias_bench.core.options import validated

FOLDER = Path(__file__).with_name("definitions")


class Suite(BaseModel, frozen=True):
    """A bias type with the metrics that measure it.

    Attributes:
        name: The name that users give to `--suite`.
        summary: A sentence that `bias-bench list suites` shows.
        bias_type: The bias that methods are to remove, such as "gender".
        metrics: The metrics, each as NAME or NAME:PROTOCOL.
        options: For each method or metric, options that `--set` may override.
        data: For each data source, a path that `--data` may override.
    """

    name: str
    summary: str = ""
    bias_type: str
    metrics: list[str] = Field(min_length=1)
    options: dict[str, dict[str, Any]] = {}
    data: dict[str, Path] = {}


def suite_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_suite(name: str) -> Suite:
    """Load a built-in suite by name, or a user's by path.

    Its data is found relative to its folder.
    """
    if name in suite_names():
        path = FOLDER / f"{name}.toml"
    elif name.lower().endswith(".toml"):
        path = Path(name).expanduser()
    else:
        raise unknown("suite", name, suite_names())
    table = read_toml(path)
    try:
        suite = validated(Suite, {"name": path.stem, **table})
        data = {name: path_from(text, path) for name, text in table.get("data", {}).items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return suite.model_copy(update={"data": data})
