"""Find methods, metrics and suites: by entry point, built-in ones too, or in a `--plugin` file."""

import importlib.machinery
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from bias_bench.core.errors import InputError, describe, first_line, unknown
from bias_bench.core.files import digest, read_text
from bias_bench.core.method import Method
from bias_bench.core.metric import Metric
from bias_bench.core.options import Options
from bias_bench.core.progress import notice
from bias_bench.suites.suite import Suite, load_suite, suite_names

Kind = TypeVar("Kind")
Plugin = str | Path | type[Method] | type[Metric] | Suite
NAME = r"\w[\w-]*"
PLUGIN_MODULE = "_bias_bench_plugin_"


class PluginGroup(Generic[Kind]):
    """The plugins of one kind. An entry point is imported only when it is asked for.

    `problems` holds what went wrong with `--plugin` files, which may explain an unknown name.
    """

    def __init__(self, kind: str, base: type[Any], problems: Sequence[str] = ()) -> None:
        self.kind, self.base, self.problems = kind, base, problems
        self._found: dict[str, Any] = dict.fromkeys(suite_names() if base is Suite else ())
        self._contested: dict[str, str] = {}
        # Ours come first, so that no installed package can take a built-in name.
        points = entry_points(group=f"bias_bench.{kind}s")
        for point in sorted(points, key=lambda x: (not x.value.startswith("bias_bench."), x.value)):
            if (first := self._found.setdefault(point.name, point)) != point:
                problem = f"{_origin(point)}: the {kind} name '{point.name}' is in use."
                notice(f"Ignoring {problem}")
                if first and not first.value.startswith("bias_bench."):
                    self._contested[point.name] = f"{problem} So has {_origin(first)}. Remove one."

    def names(self) -> list[str]:
        return sorted(self._found)

    def working(self) -> Iterator[Kind]:
        """All that can be imported. The others are reported."""
        for name in self.names():
            try:
                yield self._load(name)
            except InputError as error:
                notice(str(error))

    def add(self, found: Any, origin: str) -> None:
        self._check(found, origin)
        if self._found.setdefault(found.name, found) is not found:
            problem = f"{origin}: the {self.kind} name '{found.name}' is in use. Rename it."
            self._contested[found.name] = problem
            raise InputError(problem)

    def get(self, name: str) -> Kind:
        """A name that two plugins claim is refused, since either might be meant."""
        if name not in self._found:
            raise InputError(" ".join([*self.problems, str(unknown(self.kind, name, self._found))]))
        if name in self._contested and name != "base":
            raise InputError(self._contested[name])
        loaded: Kind = self._load(name)
        return loaded

    def _load(self, name: str) -> Any:
        if not isinstance(found := self._found[name], EntryPoint):
            return found or load_suite(name)
        try:
            loaded = found.load()
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The {self.kind} '{name}' failed to import from {_origin(found)}: "
                f"{first_line(error)}. Mend or uninstall its package."
            ) from None
        self._check(loaded, _origin(found))
        if loaded.name != name:
            raise InputError(
                f"{found.value} is named '{loaded.name}', but its entry point '{name}'."
            )
        return loaded

    def _check(self, found: Any, origin: str) -> None:
        if self.base is Suite:
            if not isinstance(found, Suite):
                raise InputError(f"{origin} must be a bias_bench.Suite.")
        else:
            self._check_class(found, origin)
        if not re.fullmatch(NAME, str(found.name)) or found.name == "damage":
            raise InputError(
                f"{origin}: '{found.name}' cannot be a name. Use letters, digits, - and _, "
                "and not 'damage', which --set reserves."
            )

    def _check_class(self, found: Any, origin: str) -> None:
        if self.base not in getattr(found, "__mro__", ()):
            raise InputError(f"{origin} must be a subclass of bias_bench.{self.base.__name__}.")
        required = ["name", "scores"] if self.base is Metric else ["name"]
        lacking = [*found.__abstractmethods__, *(x for x in required if not hasattr(found, x))]
        if self.base is Metric and (found.score, found.statistics) == (
            Metric.score,
            Metric.statistics,
        ):
            lacking.append("score or statistics")
        if lacking:
            raise InputError(
                f"{origin}: {found.__name__} must define {', '.join(sorted(lacking))}."
            )
        if Options not in getattr(found.Options, "__mro__", ()):
            raise InputError(
                f"{origin}: {found.__name__}.Options must subclass bias_bench.Options."
            )


class Registry:
    """A plugin that is broken is reported, and stops only what needs it."""

    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        self.problems: list[str] = []
        self.methods: PluginGroup[type[Method]] = PluginGroup("method", Method, self.problems)
        self.metrics: PluginGroup[type[Metric]] = PluginGroup("metric", Metric, self.problems)
        self.suites: PluginGroup[Suite] = PluginGroup("suite", Suite, self.problems)
        files: set[Path] = set()
        for plugin in plugins:
            if not isinstance(plugin, str | Path):
                self._add(plugin, getattr(plugin, "__name__", "The suite"))
            elif (path := Path(plugin).expanduser().resolve()) not in files:
                files.add(path)
                source = read_text(path)
                with self._reporting():
                    for found in _defined_in(path, source):
                        self._add(found, str(plugin))

    def suite(self, name: str) -> Suite:
        return load_suite(name) if name.lower().endswith(".toml") else self.suites.get(name)

    def data_names(self) -> list[str]:
        """Under its own name, a method or metric can be given data."""
        return self.methods.names() + self.metrics.names()

    def additions(self, method: str = "") -> list[type]:
        """Those that methods define. Of two with one name the last counts, which is `method`'s."""
        methods = sorted(self.methods.working(), key=lambda one: one.name == method)
        return [addition for one in methods for addition in one.additions]

    def _add(self, found: Any, origin: str) -> None:
        is_metric = isinstance(found, type) and issubclass(found, Metric)
        shelves = (self.suites, isinstance(found, Suite)), (self.metrics, is_metric)
        with self._reporting():
            next((shelf for shelf, fits in shelves if fits), self.methods).add(found, origin)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.problems.append(str(error))
            notice(f"Ignoring a plugin. {error}")


def _origin(point: EntryPoint) -> str:
    return point.value + (f" (in {point.dist.name} {point.dist.version})" if point.dist else "")


def _defined_in(path: Path, source: str) -> list[Any]:
    """The methods, metrics and suites that a file defines. It may import the files beside it."""
    name = f"{PLUGIN_MODULE}{digest(str(path))[:12]}"
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.append(str(path.parent))
    try:
        # Compiled from the text: cached bytecode can miss an edit, and would not match its hash.
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        cause = f"SyntaxError: {error}" if isinstance(error, SyntaxError) else describe(error)
        raise InputError(f"The plugin {path} failed to import. {cause}") from error
    finally:
        sys.path.remove(str(path.parent))
    own = [x for x in vars(module).values() if inspect.isclass(x) and x.__module__ == name]
    classes = [x for x in own if issubclass(x, Method | Metric)]
    # A class that others build on, with no name of its own, is not a plugin.
    classes = [x for x in classes if "name" in vars(x) or not x.__subclasses__()]
    if not (found := classes + [x for x in vars(module).values() if isinstance(x, Suite)]):
        raise InputError(
            f"The plugin {path} defines no subclass of bias_bench.Method or Metric, and no Suite."
        )
    return found


# This was released under another name.
Shelf = PluginGroup
