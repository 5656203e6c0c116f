"""Hash the source of a plugin, so that an edit never meets results from before it."""

import ast
import importlib.util
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

from bias_bench.core.files import digest


def source_hash(cls: type) -> str:
    """Hash a plugin's own files and the versions of its built-in parents, importing nothing.

    Its own files are those of the class and its other parents, and all that they import from their
    package or folder. Comments and layout do not count, nor does where the files lie.
    """
    sources: dict[Path, str] = {}
    versions = []
    for parent in cls.__mro__:
        name = parent.__module__
        if name.startswith("bias_bench.core.") or name in sys.stdlib_module_names:
            continue
        if name.startswith("bias_bench."):
            versions.append(vars(parent).get("fit_version") or vars(parent).get("protocols"))
            continue
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if not (file and Path(file).is_file()):
            return _unrepeatable(cls)
        _collect(Path(file), getattr(module, "__package__", None) or "", sources)
    return digest([cls.__qualname__, sorted(sources.values()), *filter(None, versions)])


@cache
def _unrepeatable(cls: type) -> str:
    """Make a random hash for a class with no source file, so that its results last only as long as
    it does.
    """
    return digest(uuid.uuid4().hex)


def _collect(path: Path, package: str, sources: dict[Path, str]) -> None:
    if path in sources or path.suffix != ".py":
        return
    tree = ast.parse(path.read_bytes())
    sources[path] = ast.unparse(tree)
    top = package.partition(".")[0]
    if package:
        roots = getattr(sys.modules.get(top), "__path__", [path.parents[package.count(".")]])
    else:
        # Beside an installed module lie all the libraries.
        roots = [] if path.parent.name in ("site-packages", "dist-packages") else [path.parent]
    for name, root in product(_imported(tree, package), roots):
        first, *rest = name.split(".")
        if first == top or not package:
            place = Path(root, *rest) if package else Path(root, first, *rest)
            if (place / "__init__.py").is_file():
                _collect(place / "__init__.py", name, sources)
            if (rest or not package) and place.with_suffix(".py").is_file():
                _collect(place.with_suffix(".py"), name.rpartition(".")[0], sources)


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield every name that may be a module: in `from a import b`, both a and a.b."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
