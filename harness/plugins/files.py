"""Load a `--plugin` file with private copies of the modules beside it, and keep the text that ran.

Two plugins may each have a `settings.py`. Each plugin's helpers therefore live in a package of
their own, to which its import statements are redirected, and are read afresh at each loading.
"""

import ast
import builtins
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from bias_bench.core.files import digest, file_digest, read_text
from bias_bench.plugins.watching import files_read, library_folders

PLUGIN_MODULE = "_bias_bench_plugin_"
#: The file from which each class was loaded.
LOADED: "WeakKeyDictionary[type, PluginFile]" = WeakKeyDictionary()


class PluginFile:
    """One loading of a plugin file.

    Attributes:
        sources: The text of the file, under the name "", and of each helper module.
        data: The hash of each data file that was read while the plugin was imported.
        elsewhere: The names that it imports from other places than its folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = f"{PLUGIN_MODULE}{digest(str(path))[:12]}"
        self.package = f"{self.name}_helpers"
        self.sources = {"": read_text(path)}
        self.data: list[tuple[str, str]] = []
        self.elsewhere: set[str] = set()

    def load(self) -> ModuleType:
        """Run the file, and return it as a module."""
        importlib.invalidate_caches()
        for name in [name for name in sys.modules if name.startswith(self.name)]:
            del sys.modules[name]
        if _HelperFinder not in sys.meta_path:
            sys.meta_path.insert(0, _HelperFinder)
        package, module = ModuleType(self.package), ModuleType(self.name)
        vars(package).update(__path__=[str(self.path.parent)], __plugin__=self)
        vars(module).update(__file__=str(self.path), __builtins__=self.builtins())
        sys.modules.update({self.package: package, self.name: module})
        code = compile(self.sources[""], self.path, "exec")
        self._read_imports("", "")
        imported_before = set(sys.modules)
        # This serves `importlib.import_module`, which cannot be redirected.
        sys.path.append(str(self.path.parent))
        try:
            with files_read(self.path.parent, Path.cwd()) as files:
                exec(code, vars(module))
        finally:
            sys.path.remove(str(self.path.parent))
            for name in filter(self._is_beside, sorted(sys.modules.keys() - imported_before)):
                self.read_module(name)
                del sys.modules[name]
        self.data = sorted((file.name, file_digest(file)) for file in files)
        for value in vars(module).values():
            if isinstance(value, type) and value.__module__ == self.name:
                LOADED[value] = self
        return module

    def builtins(self) -> dict[str, Any]:
        """Return the built-in names for the plugin's modules, with its own import function."""
        return {**vars(builtins), "__import__": self._import}

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level or not self._is_beside(name):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{name.partition('.')[0]}"]

    def _is_beside(self, name: str) -> bool:
        """Tell whether a module lies beside the plugin, and no installed one has its name."""
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top == "bias_bench":
            return False
        if not (spec := PathFinder.find_spec(top, [str(self.path.parent)])):
            return False
        # A folder without `__init__.py` gives way to a module anywhere on the path.
        rival = PathFinder.find_spec(top, library_folders() if spec.origin else None)
        return not (rival and rival.origin)

    def _read_imports(self, name: str, package: str) -> None:
        """Read what a module imports, even inside functions that have not run yet."""
        for imported in imported_names(ast.parse(self.sources[name]), package):
            if self._is_beside(imported):
                self.read_module(imported)
            else:
                self.elsewhere.add(imported)

    def read_module(self, name: str) -> None:
        """Keep the text of a helper module, and of all that it imports."""
        place = self.path.parent.joinpath(*name.split("."))
        files = {place / "__init__.py": name, place.with_suffix(".py"): name.rpartition(".")[0]}
        if name not in self.sources and (file := next(filter(Path.is_file, files), None)):
            self.sources[name] = importlib.util.decode_source(file.read_bytes())
            try:
                self._read_imports(name, files[file])
            except SyntaxError as error:
                error.filename = str(file)
                raise


def imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield every name that may be a module: in `from a.b import c`, all of a, a.b and a.b.c."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".") if package and node.level else []
            start = [*parents[: len(parents) + 1 - node.level], *filter(None, [node.module])]
            names = [".".join([*start, alias.name]) for alias in node.names]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


class _HelperFinder:
    """Gives the modules in a plugin's package of helpers to `_HelperLoader`."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(PLUGIN_MODULE) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _HelperLoader(name, spec.loader.path)
        return spec


class _HelperLoader(SourceFileLoader):
    """Runs the text that was hashed. Cached bytecode could be older, and the file newer."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._plugin().builtins()
        exec(self.get_code(self.name), vars(module))

    def get_code(self, fullname: str) -> CodeType:
        plugin, name = self._plugin(), fullname.partition(".")[2]
        plugin.read_module(name)
        return compile(plugin.sources[name], self.path, "exec")

    def _plugin(self) -> PluginFile:
        plugin: PluginFile = sys.modules[self.name.partition(".")[0]].__plugin__
        return plugin
