"""An experiment file: the arguments of `run`, as TOML."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bias_bench.core.component import BUDGETS
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import expanded, path_from, read_toml
from bias_bench.core.options import validated

Names = str | list[str] | None
#: Other names for keys: the flags', and the plurals that a list invites.
SPELLINGS = {"set": "options", "plugin": "plugins", "seed": "seeds", "metric": "metrics"} | {
    f"{name}s": name for name in ("method", "suite", "model")
}


class Experiment(BaseModel, frozen=True):
    method: Names = None
    suite: Names = None
    model: Names = None
    seeds: Any = None
    budget: str | None = None
    metrics: Names = None
    options: dict[str, Any] = {}
    variants: dict[str, Any] = {}
    data: dict[str, str] = {}
    checkpoints: dict[str, str] = {}
    only: dict[str, str | list[str]] = {}
    control: bool | None = None
    limit: Any = None
    device: str | None = None
    jobs: Any = None
    executor: str | None = None
    processes: Any = None
    mixed_precision: str | None = None
    checkpoint_minutes: Any = None
    plugins: Names = None
    out: str | None = None


def read_experiment(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Paths in the file may hold $VARIABLES, and are relative to its folder."""
    table = read_toml(path)
    try:
        spelt = {SPELLINGS.get(key, key): value for key, value in table.items()}
        if len(spelt) < len(table):
            ((twice, _),) = Counter(SPELLINGS.get(key, key) for key in table).most_common(1)
            raise InputError(f"{twice} is given under two names. Keep one.")
        spelt |= _at_budget(
            spelt.pop("budgets", {}), overrides.get("budget") or spelt.get("budget")
        )
        own = validated(Experiment, spelt).model_dump(exclude_none=True)
        own["options"] = _dotted(own["options"])
        given = {name: value for name, value in overrides.items() if value is not None}
        # Other models than the file's get every row.
        only = {} if "model" in given else own["only"]
        own["only"] = {row: [_name_or_path(x, path) for x in _listed(only[row])] for row in only}
        if "method" in given:
            dropped = set(_listed(own.get("method", []))) - set(_listed(given["method"]))
            own["only"] = {row: x for row, x in own["only"].items() if row not in dropped}
        # What an override replaces may name a variable that is not set.
        replaced = given.get("data", {})
        own["data"] = {n: path_from(p, path) for n, p in own["data"].items() if n not in replaced}
        for name in own.keys() - given.keys():
            if name in ("suite", "model", "plugins"):
                own[name] = [_name_or_path(one, path) for one in _listed(own[name])]
            elif name == "checkpoints":
                own[name] = {row: _name_or_path(one, path) for row, one in own[name].items()}
            elif name == "out":
                own[name] = path_from(own[name], path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    merged = {name: own[name] | dict(given.get(name, {})) for name in ("options", "data")}
    return {**own, **given, **merged}


def _at_budget(tables: Any, budget: Any) -> dict[str, Any]:
    """The keys under [budgets.NAME] replace the file's own at that budget."""
    if not isinstance(tables, dict) or not all(isinstance(one, dict) for one in tables.values()):
        raise InputError("budgets must hold tables, as in [budgets.paper].")
    for name in tables:
        if name not in BUDGETS:
            raise unknown("budget", name, BUDGETS)
    return {SPELLINGS.get(k, k): v for k, v in tables.get(str(budget or "quick"), {}).items()}


def _dotted(options: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `ckdebias.alpha = 1` as a table inside a table."""
    flat: dict[str, Any] = {}
    for owner, value in options.items():
        own = value if isinstance(value, dict) else {"": value}
        flat |= {f"{owner}.{name}".rstrip("."): one for name, one in own.items()}
    return flat


def _listed(names: str | list[str]) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _name_or_path(text: str, file: Path) -> str:
    path = path_from(text, file)
    is_path = path.suffix in (".toml", ".py") or any(path.glob("*config.json"))
    return str(path) if is_path or text.startswith(".") else expanded(text)
