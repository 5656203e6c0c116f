"""Notice which of a user's files a plugin's code opens."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

CODE_SUFFIXES = (".py", ".pyc")
PACKAGE = Path(__file__).absolute().parents[1]
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


def library_folders() -> list[str]:
    """Return the folders that packages are installed into."""
    return [*site.getsitepackages(), site.getusersitepackages()]


def is_installed(path: Path) -> bool:
    """Tell whether a file belongs to Python or to an installed package."""
    folders = [Path(os.__file__).parent, *map(Path, library_folders())]
    return any(path.resolve().is_relative_to(folder.resolve()) for folder in folders)


@contextmanager
def files_read(*folders: Path) -> Iterator[set[Path]]:
    """Yield a set that, after the block, holds the data files that it read in the `folders`.

    Source code and hidden folders do not count, nor does what a library reads while it is imported.
    """
    _install_hook()
    names: set[str] = set()
    files: set[Path] = set()
    token = _opened.set(names)
    try:
        yield files
    finally:
        _opened.reset(token)
    for path in map(Path, names):
        inside = [path.relative_to(folder) for folder in folders if path.is_relative_to(folder)]
        is_visible = any(all(part[0] != "." for part in place.parts[:-1]) for place in inside)
        is_data = path.is_file() and path.suffix not in CODE_SUFFIXES
        if is_visible and is_data and not is_installed(path) and not path.is_relative_to(PACKAGE):
            files.add(path)


@cache
def _install_hook() -> None:
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (names := _opened.get()) is None:
        return
    path, _, flags = arguments
    is_read = not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR)
    if is_read and not _is_importing_library():
        names.add(os.path.normpath(Path(os.fsdecode(path)).absolute()))


def _is_importing_library() -> bool:
    """Tell whether an import, which happens once in a process, is nearer than any user's code."""
    frame: Any = sys._getframe(2)
    while frame:
        module, file = frame.f_globals.get("__name__") or "", frame.f_code.co_filename
        if module.startswith(("importlib._bootstrap", "importlib.metadata")):
            return True
        if not (
            module.startswith("bias_bench.") or file.startswith("<") or is_installed(Path(file))
        ):
            return False
        frame = frame.f_back
    return False
