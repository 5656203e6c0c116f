"""Hash the source of a plugin, so that an edit never meets results from before it."""

import ast
import sys
import uuid
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.metrics.shared.metric import Metric
from bias_bench.plugins.files import LOADED, PLUGIN_MODULE, imported_names
from bias_bench.plugins.watching import is_installed
from bias_bench.suites.text import swapper

#: For each module that Python imported itself, its spec and its code when it was first hashed.
_first_seen: dict[str, tuple[object, str]] = {}


def source_hash(cls: type) -> str:
    """Hash a plugin's own files and the versions of its built-in parents, importing nothing.

    Its own files are those of the class and its other parents, all that they import from their
    package or folder, and what a `--plugin` file read while it was loaded. Comments and layout do
    not count, nor does where the files lie.
    """
    # The code of each module, by its name, which is empty for a `--plugin` file itself.
    sources: dict[str, str] = {}
    data, versions = [], []
    for parent in cls.__mro__:
        name = parent.__module__
        if parent is Metric or name in sys.stdlib_module_names:
            continue
        if name.startswith("bias_bench."):
            versions.append(vars(parent).get("fit_version") or vars(parent).get("protocols"))
        elif plugin := LOADED.get(parent):
            sources |= {key: ast.unparse(ast.parse(text)) for key, text in plugin.sources.items()}
            data += plugin.data
            for imported in filter(_is_loose, plugin.elsewhere):
                _collect_module(imported, sources)
        elif name.startswith(PLUGIN_MODULE) and "" in sources:
            continue
        elif not _collect_module(name, sources):
            return _unrepeatable(cls)
    # A plugin of one file has the hash that the first release gave it.
    code = list(sources.values()) if len(sources) < 2 and not data else [sources, sorted(set(data))]
    if any("swap_gender" in text for text in sources.values()):
        versions.append(f"swapper/{swapper.VERSION}")
    return digest([cls.__qualname__, code, *filter(None, versions)])


@cache
def _unrepeatable(cls: type) -> str:
    """Make a random hash for a class with no source file, so that no later run reuses it."""
    return digest(uuid.uuid4().hex)


def _is_loose(name: str) -> bool:
    """Tell whether a module is the user's own code, imported from a folder on the path."""
    file, top = getattr(sys.modules.get(name), "__file__", None), name.partition(".")[0]
    if not file or top == "bias_bench" or is_installed(Path(file)):
        return False
    return not any(distributions(name=top))


def _collect_module(name: str, sources: dict[str, str]) -> bool:
    """Add the code of an imported module to `sources`, and tell whether it has a file."""
    module = sys.modules.get(name)
    if not ((file := getattr(module, "__file__", None)) and Path(file).is_file()):
        return False
    _collect(name, Path(file), getattr(module, "__package__", None) or "", sources)
    return True


def _collect(name: str, path: Path, package: str, sources: dict[str, str]) -> None:
    if name in sources or path.suffix != ".py":
        return
    tree = ast.parse(path.read_bytes())
    sources[name] = ast.unparse(tree)
    _require_current(name, path, sources[name])
    top = package.partition(".")[0]
    if package:
        folders = getattr(sys.modules.get(top), "__path__", [path.parents[package.count(".")]])
        roots = [Path(folder).parent for folder in folders]
    else:
        roots = [path.parent]
    for imported in imported_names(tree, package):
        for root in roots:
            place = root.joinpath(*imported.split("."))
            # Beside an installed module lie all the libraries.
            is_library = root.name in ("site-packages", "dist-packages")
            first = imported.partition(".")[0]
            if first != top and (is_library or first == "bias_bench"):
                continue
            if (place / "__init__.py").is_file():
                _collect(imported, place / "__init__.py", imported, sources)
            elif place.with_suffix(".py").is_file():
                _collect(imported, place.with_suffix(".py"), imported.rpartition(".")[0], sources)


def _require_current(name: str, path: Path, code: str) -> None:
    """Refuse a module whose file has changed since Python imported it."""
    module = sys.modules.get(name)
    if not (spec := getattr(module, "__spec__", None)) or spec.origin != str(path):
        return
    first_spec, first_code = _first_seen.get(name, (None, code))
    if first_spec is spec and first_code != code:
        raise InputError(
            f"{path} was edited after Python imported it, so its old code would run. Reload it "
            "with importlib.reload, or restart Python."
        )
    _first_seen[name] = spec, code
