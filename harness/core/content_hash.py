"""Hash the data that a method or a metric has loaded, by its content alone."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from bias_bench.core.errors import InputError
from bias_bench.core.files import digest, file_digest
from bias_bench.core.items import Item, MetricFacts


def data_hash(metric: MetricFacts, items: list[Item]) -> str:
    return content_hash(items, metric.name)[:12]


def content_hash(value: Any, owner: str) -> str:
    """Hash what the `load` of the method or metric named `owner` returned."""
    try:
        return digest(to_jsonable_python(_settled(value)))
    except PydanticSerializationError as error:
        raise InputError(
            f"{owner}.load must return lists, dicts, text, numbers or dataclasses. {error}"
        ) from None


def paths_in(value: Any) -> list[Path]:
    """List the files and folders that `content_hash` reads for a value."""
    paths: list[Path] = []
    _settled(value, paths.append)
    return paths


def _path_hash(path: Path) -> object:
    """Return what stands for a file or a folder in a key, which is its content."""
    if not path.is_dir():
        return [path.name, file_digest(path)] if path.is_file() else str(path)
    names = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return {
        name.as_posix(): file_digest(path / name)
        for name in names
        if not any(part.startswith((".", "__pycache__")) for part in name.parts)
    }


def _settled(value: Any, of_path: Callable[[Path], object] = _path_hash) -> Any:
    """Put each set of a value in a fixed order, and replace each path by its content's hash."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return of_path(value)
    if callable(getattr(value, "fingerprint", None)):
        return _settled(value.fingerprint(), of_path)
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True)
    elif is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _settled(member, of_path) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_settled(member, of_path) for member in value]
    if isinstance(value, set | frozenset):
        return sorted((to_jsonable_python(_settled(member, of_path)) for member in value), key=repr)
    return value
