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

# What methods and metrics are written against. It grows with every new metric, which must not make
# stored fits stale.
_INTERFACE = ("bias_bench.core", "bias_bench.models.engine")
#: Today's hash of a built-in method, and the released one whose fits it repeats bit for bit.
#: Stored fits so outlive an edit that changes no weight.
_SAME_FITS = {
    # adversarial
    "3edd00398a8589c954003e813f973b323b5699beae04d8b4f0500c1beea9f838": (
        "8436f98720fa971070fada87941304a68a22486fc94421dfdba1fd24ba299104"
    ),
    # ckdebias
    "9c325ef0aa67de90a43d1a3a53ee5406274860c8f1d2da9d39035d3cce44c5c5": (
        "fbaa8a9ab44a099fb2ca08ae5f58fd76cea8bd013ea2facfa2c35c56c5ea6436"
    ),
    # ckdebias-keep
    "f195ae62edbdc777c3b95ba8f419a002d43f236104adbd3ec014b91a03706dc2": (
        "a5cea98afbb14d4ab329656794e2db1d9843796b1a2f504033c511f90b2b1ce1"
    ),
    # control
    "09a941677b90282aa6c19ab4ec294d7400520018399e4a1f5d53c1140455fb49": (
        "611429d94bbdeb3b637ea68448104752c689bdc305483a664996002a6b77ad37"
    ),
    # the control of any other method
    "5c3b4c90efae1ea6407d8d39dbf16294a4d53cc5c47dff24c0d8db6c2bfc0d00": (
        "5f61c0ed80664f4685ca1fe2ff0b0910401ea1caf6a3360d87f7cd94f8756c06"
    ),
}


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
    return _SAME_FITS.get(found, found)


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
