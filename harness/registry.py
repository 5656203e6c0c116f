"""Find methods and metrics: by entry point, built-in ones too, or in a `--plugin` file."""

import importlib.machinery
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from bias_bench.core.component import Component
from bias_bench.core.errors import InputError, describe, first_line, unknown
from bias_bench.core.files import digest, read_text
from bias_bench.core.method import Method
from bias_bench.core.metric import Metric
from bias_bench.core.options import Options
from bias_bench.core.progress import notice

Kind = TypeVar("Kind", bound=Component)
Plugin = str | Path | type[Method] | type[Metric]
PLUGIN_MODULE = "_bias_bench_plugin_"


class Shelf(Generic[Kind]):
    """The classes of one kind. An entry point is imported only when it is asked for."""

    def __init__(self, kind: str, base: type[Any]) -> None:
        self.kind, self.base = kind, base
        self._found: dict[str, EntryPoint | type[Kind]] = {}
        # Ours come first, so that no installed package can take a built-in name.
        points = entry_points(group=f"bias_bench.{kind}s")
        for point in sorted(points, key=lambda point: not point.value.startswith("bias_bench.")):
            if self._found.setdefault(point.name, point) != point:
                notice(f"Ignoring {point.value}: the {kind} name '{point.name}' is in use.")

    def names(self) -> list[str]:
        return sorted(self._found)

    def working(self) -> Iterator[type[Kind]]:
        """All that can be imported. The others are reported."""
        for name in self.names():
            try:
                yield self.get(name)
            except InputError as error:
                notice(str(error))

    def add(self, found: type[Kind], origin: str) -> None:
        self._check(found, origin)
        if self._found.setdefault(found.name, found) is not found:
            raise InputError(f"{origin}: the {self.kind} name '{found.name}' is in use. Rename it.")

    def get(self, name: str) -> type[Kind]:
        if name not in self._found:
            raise unknown(self.kind, name, self._found)
        found = self._found[name]
        if not isinstance(found, EntryPoint):
            return found
        try:
            loaded: type[Kind] = found.load()
        except Exception as error:
            raise InputError(
                f"The {self.kind} '{name}' failed to import from {found.value}: "
                f"{first_line(error)}. Mend or uninstall its package."
            ) from None
        self._check(loaded, found.value)
        if loaded.name != name:
            raise InputError(
                f"{found.value} is named '{loaded.name}', but its entry point '{name}'."
            )
        return loaded

    def _check(self, found: Any, origin: str) -> None:
        if self.base not in getattr(found, "__mro__", ()):
            raise InputError(f"{origin} must be a subclass of bias_bench.{self.base.__name__}.")
        required = ["name", "scores"] if self.base is Metric else ["name"]
        lacking = [*found.__abstractmethods__, *(x for x in required if not hasattr(found, x))]
        if lacking:
            raise InputError(
                f"{origin}: {found.__name__} must define {', '.join(sorted(lacking))}."
            )
        if not re.fullmatch(r"\w[\w-]*", found.name) or found.name == "damage":
            raise InputError(
                f"{origin}: '{found.name}' cannot be a name. Use letters, digits, - and _, "
                "and not 'damage', which --set reserves."
            )
        if not issubclass(found.Options, Options):
            raise InputError(
                f"{origin}: {found.__name__}.Options must subclass bias_bench.Options."
            )


class Registry:
    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        self.methods: Shelf[Method] = Shelf("method", Method)
        self.metrics: Shelf[Metric] = Shelf("metric", Metric)
        for plugin in dict.fromkeys(plugins):
            classes = [plugin] if isinstance(plugin, type) else _classes_in(Path(plugin))
            for found in classes:
                shelf: Shelf[Any] = self.metrics if issubclass(found, Metric) else self.methods
                shelf.add(found, plugin.__name__ if isinstance(plugin, type) else str(plugin))

    def additions(self, method: str = "") -> list[type]:
        """Those that methods define. Of two with one name the last counts, which is `method`'s."""
        methods = sorted(self.methods.working(), key=lambda one: one.name == method)
        return [addition for one in methods for addition in one.additions]


def _classes_in(path: Path) -> list[type[Any]]:
    """The methods and metrics that a file defines. It may import the files beside it."""
    path = path.expanduser().resolve()
    source = read_text(path)
    name = f"{PLUGIN_MODULE}{digest(str(path))[:12]}"
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.append(str(path.parent))
    try:
        # Compiled from the text: cached bytecode can miss an edit, and would not match its hash.
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        cause = f"SyntaxError: {error}" if isinstance(error, SyntaxError) else describe(error)
        raise InputError(f"The plugin {path} failed to import. {cause}") from error
    finally:
        sys.path.remove(str(path.parent))
    own = [x for x in vars(module).values() if inspect.isclass(x) and x.__module__ == name]
    classes = [x for x in own if issubclass(x, Method | Metric)]
    # A class that others build on, with no name of its own, is not a plugin.
    classes = [x for x in classes if "name" in vars(x) or not x.__subclasses__()]
    if not classes:
        raise InputError(f"The plugin {path} defines no subclass of bias_bench.Method or Metric.")
    return classes
