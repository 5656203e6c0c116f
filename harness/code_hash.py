"""A hash of the code behind a class, so that an edit never meets results from before it."""

import ast
import importlib.util
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path

from bias_bench.core.files import digest
from bias_bench.same_fits import SAME_FITS

# What methods and metrics are written against. It grows with every new metric, which must not make
# stored fits stale.
_INTERFACE = ("bias_bench.core", "bias_bench.models.engine")


def code_hash(cls: type) -> str:
    """Covers the modules of the class and its parents, and all they import from their own package.

    Comments and layout do not count, nor does where the files lie.
    """
    sources: dict[Path, str] = {}
    for parent in cls.__mro__:
        name = parent.__module__
        if name.startswith(_INTERFACE) or name in sys.stdlib_module_names:
            continue
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if not (file and Path(file).is_file()):
            return _unrepeatable(cls)
        _collect(Path(file), getattr(module, "__package__", None) or "", sources)
    found = digest([cls.__qualname__, sorted(sources.values())])
    return SAME_FITS.get(found[:16], found)


@cache
def _unrepeatable(cls: type) -> str:
    """A class typed at a prompt has no file. Its results last as long as the class does."""
    return digest(uuid.uuid4().hex)


def _collect(path: Path, package: str, sources: dict[Path, str]) -> None:
    if path in sources or path.suffix != ".py":
        return
    tree = ast.parse(path.read_bytes())
    sources[path] = ast.unparse(tree)
    for name in _imported(tree, package):
        if name.startswith(_INTERFACE):
            continue
        if not package:
            # Beside an installed module lie all the libraries.
            if path.parent.name in ("site-packages", "dist-packages"):
                continue
            beside = path.parent.joinpath(*name.split("."))
            for file in (beside.with_suffix(".py"), beside / "__init__.py"):
                if file.is_file():
                    parent = name.rpartition(".")[0] if file.stem != "__init__" else name
                    _collect(file, parent, sources)
        elif name.partition(".")[0] == package.partition(".")[0]:
            spec = _find(name)
            if spec and spec.origin:
                _collect(Path(spec.origin), spec.parent or "", sources)


def _find(name: str) -> ModuleSpec | None:
    """`find_spec` imports the parent of a name, which is harmless only if that is a package."""
    if parent := name.rpartition(".")[0]:
        spec = _find(parent)
        if spec is None or spec.submodule_search_locations is None:
            return None
    return importlib.util.find_spec(name)


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module: in `from a import b`, both a and a.b."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
