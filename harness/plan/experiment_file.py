"""An experiment file: the arguments of `run`, as TOML."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bias_bench.core.component import BUDGETS
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import expanded, path_from, read_toml
from bias_bench.core.options import validated
from bias_bench.plan.config import RunConfig, names_in

#: Other names for keys: the flags', and the plurals that a list invites.
SPELLINGS = {"set": "options", "plugin": "plugins", "seed": "seeds", "metric": "metrics"} | {
    f"{name}s": name for name in ("method", "suite", "model")
}


def read_experiment(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `run` that a file gives, with `overrides` on top.

    Paths in the file may hold $VARIABLES, and are relative to its folder.
    """
    table = read_toml(path)
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        arguments = _checked(table, given.get("budget"))
        # Other models than the file's get every row.
        only = {} if "model" in given else arguments["only"]
        methods = set(arguments.get("method", ()))
        dropped = methods - set(names_in(given.get("method", methods), "--method", False))
        kept = {row: models for row, models in only.items() if row not in dropped}
        arguments["only"] = {row: [_name_or_path(name, path) for name in kept[row]] for row in kept}
        # What an override replaces may name a variable that is not set.
        replaced = given.get("data", {})
        data = {name: text for name, text in arguments["data"].items() if name not in replaced}
        arguments["data"] = {name: path_from(text, path) for name, text in data.items()}
        for name, value in arguments.items():
            if name in {"suite", "model", "plugins"} - given.keys():
                arguments[name] = [_name_or_path(text, path) for text in value]
            elif name == "checkpoints" and name not in given:
                arguments[name] = {row: _name_or_path(text, path) for row, text in value.items()}
            elif name == "out" and name not in given:
                arguments[name] = path_from(value, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    merged = {name: arguments[name] | dict(given.get(name, {})) for name in ("options", "data")}
    return {**arguments, **given, **merged}


def _checked(table: dict[str, Any], budget: str | None) -> dict[str, Any]:
    """Validate a file's keys as a `RunConfig`, and return those that it sets or that are tables."""
    values = {SPELLINGS.get(key, key): value for key, value in table.items()}
    if len(values) < len(table):
        ((twice, _),) = Counter(SPELLINGS.get(key, key) for key in table).most_common(1)
        raise InputError(f"{twice} is given under two names. Keep one.")
    values |= _at_budget(values.pop("budgets", {}), budget or values.get("budget"))
    for name in values.keys() - (
        allowed := RunConfig.model_fields.keys() - {"tokenizer", "dry_run"}
    ):
        raise unknown("option", name, allowed)
    for name in values.keys() & {"model", "plugins"}:
        values[name] = names_in(values[name], name, required=name == "model")
    config = validated(RunConfig, values)
    arguments = {name: value for name, value in config if name in values or value == {}}
    return arguments | {"options": _dotted(config.options)}


def _at_budget(tables: Any, budget: Any) -> dict[str, Any]:
    """Return the keys under [budgets.NAME], which replace the file's others at that budget."""
    if not isinstance(tables, dict) or not all(
        isinstance(table, dict) for table in tables.values()
    ):
        raise InputError("budgets must hold tables, as in [budgets.paper].")
    for name in tables:
        if name not in BUDGETS:
            raise unknown("budget", name, BUDGETS)
    return {SPELLINGS.get(k, k): v for k, v in tables.get(str(budget or "quick"), {}).items()}


def _dotted(options: dict[str, Any]) -> dict[str, Any]:
    """Flatten options to OWNER.OPTION, since TOML reads `ckdebias.alpha = 1` as a nested table."""
    flat: dict[str, Any] = {}
    for owner, value in options.items():
        nested = value if isinstance(value, dict) else {"": value}
        flat |= {f"{owner}.{name}".rstrip("."): setting for name, setting in nested.items()}
    return flat


def _name_or_path(text: str, file: Path) -> str:
    path = path_from(text, file)
    is_path = path.suffix in (".toml", ".py") or any(path.glob("*config.json"))
    return str(path) if is_path or text.startswith(".") else expanded(text)
