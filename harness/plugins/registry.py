"""Find methods, metrics, suites and model sources, by entry point or in a `--plugin` file."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from bias_bench.core.errors import InputError, cause_of, describe, unknown
from bias_bench.core.options import Options
from bias_bench.core.progress import notice
from bias_bench.metrics.shared.metric import Metric
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.interfaces.method import Method
from bias_bench.plugins.files import PluginFile
from bias_bench.suites.suite import Suite, load_suite, suite_names

Kind = TypeVar("Kind")
Plugin = str | Path | type[Method] | type[Metric] | type[ModelSource] | Suite
NAME = r"\w[\w-]*"


class PluginGroup(Generic[Kind]):
    """The plugins of one kind. An entry point is imported only when it is asked for.

    `problems` holds what went wrong with `--plugin` files, which may explain an unknown name.
    """

    def __init__(self, kind: str, base: type[Any], problems: Sequence[str] = ()) -> None:
        self.kind, self.base, self.problems = kind, base, problems
        self._plugins: dict[str, Any] = dict.fromkeys(suite_names() if base is Suite else ())
        self._contested: dict[str, str] = {}
        self._checked: set[str] = set()
        # Ours come first, so that no installed package can take a built-in name.
        points = _entry_points(_path_state()).select(group=f"bias_bench.{kind}s")
        for point in sorted(
            points, key=lambda point: (not point.value.startswith("bias_bench."), point.value)
        ):
            if (first := self._plugins.setdefault(point.name, point)) != point:
                problem = f"{_origin(point)}: the {kind} name '{point.name}' is in use."
                notice(f"Ignoring {problem}")
                if first and not first.value.startswith("bias_bench."):
                    self._contested[point.name] = (
                        f"{problem} {_origin(first)} has it too. Remove one."
                    )

    def names(self) -> list[str]:
        return sorted(self._plugins)

    def working(self) -> Iterator[Kind]:
        """Yield every plugin that can be imported, and report the others."""
        for name in self.names():
            try:
                yield self._load(name)
            except InputError as error:
                notice(str(error))

    def add(self, plugin: Any, origin: str) -> None:
        self._check(plugin, origin)
        if self._plugins.setdefault(plugin.name, plugin) is not plugin:
            problem = f"{origin}: the {self.kind} name '{plugin.name}' is in use. Rename it."
            self._contested[plugin.name] = problem
            raise InputError(problem)

    def get(self, name: str) -> Kind:
        """Return a plugin by name.

        A name that two plugins claim is refused, since either might be meant.
        """
        if name not in self._plugins:
            raise InputError(
                " ".join([*self.problems, str(unknown(self.kind, name, self._plugins))])
            )
        if name in self._contested and name != "base":
            raise InputError(self._contested[name])
        loaded: Kind = self._load(name)
        return loaded

    def _load(self, name: str) -> Any:
        if not isinstance(plugin := self._plugins[name], EntryPoint):
            return plugin or load_suite(name)
        try:
            loaded = plugin.load()
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The {self.kind} '{name}' failed to import from {_origin(plugin)}: "
                f"{cause_of(error)}. Correct or uninstall its package."
            ) from None
        if name not in self._checked:
            self._check(loaded, _origin(plugin))
            self._checked.add(name)
        if loaded.name != name:
            raise InputError(
                f"{plugin.value} is named '{loaded.name}', but its entry point '{name}'."
            )
        return loaded

    def _check(self, plugin: Any, origin: str) -> None:
        if self.base is Suite:
            if not isinstance(plugin, Suite):
                raise InputError(f"{origin} must be a bias_bench.Suite.")
        else:
            self._check_class(plugin, origin)
        if not re.fullmatch(NAME, str(plugin.name)) or plugin.name == "damage":
            raise InputError(
                f"{origin}: '{plugin.name}' cannot be a name. Use letters, digits, - and _, "
                "and not 'damage', which --set reserves."
            )

    def _check_class(self, plugin: Any, origin: str) -> None:
        if self.base not in getattr(plugin, "__mro__", ()):
            raise InputError(f"{origin} must be a subclass of bias_bench.{self.base.__name__}.")
        required = ["name", "scores"] if self.base is Metric else ["name"]
        lacking = [
            *plugin.__abstractmethods__,
            *(name for name in required if not hasattr(plugin, name)),
        ]
        if self.base is Metric and (plugin.score, plugin.statistics) == (
            Metric.score,
            Metric.statistics,
        ):
            lacking.append("score or statistics")
        if lacking:
            raise InputError(
                f"{origin}: {plugin.__name__} must define {', '.join(sorted(lacking))}."
            )
        if Options not in getattr(plugin.Options, "__mro__", ()):
            raise InputError(
                f"{origin}: {plugin.__name__}.Options must subclass bias_bench.Options."
            )


class Registry:
    """All the methods, metrics, suites and model sources.

    A broken plugin is reported, and stops only what needs it.
    """

    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        self.problems: list[str] = []
        self.methods: PluginGroup[type[Method]] = PluginGroup("method", Method, self.problems)
        self.metrics: PluginGroup[type[Metric]] = PluginGroup("metric", Metric, self.problems)
        self.suites: PluginGroup[Suite] = PluginGroup("suite", Suite, self.problems)
        self.sources: PluginGroup[type[ModelSource]] = PluginGroup(
            "source", ModelSource, self.problems
        )
        files: set[Path] = set()
        for plugin in plugins:
            if not isinstance(plugin, str | Path):
                self._add(plugin, getattr(plugin, "__name__", "The suite"))
            elif (path := Path(plugin).expanduser().resolve()) not in files:
                files.add(path)
                file = PluginFile(path)
                with self._reporting():
                    for definition in _defined_in(file):
                        self._add(definition, str(plugin))

    def suite(self, name: str) -> Suite:
        return load_suite(name) if name.lower().endswith(".toml") else self.suites.get(name)

    def data_names(self) -> list[str]:
        """List the names of all methods and metrics, under which `--data` can give them files."""
        return self.methods.names() + self.metrics.names()

    def additions(self, method: str = "") -> list[type]:
        """List the addition classes that methods define.

        Those of `method` come last, and so win a clash of names.
        """
        methods = sorted(self.methods.working(), key=lambda cls: cls.name == method)
        return [addition for method in methods for addition in method.additions]

    def _add(self, plugin: Any, origin: str) -> None:
        cls = plugin if isinstance(plugin, type) else type(plugin)
        groups = (g for g in (self.suites, self.metrics, self.sources) if issubclass(cls, g.base))
        with self._reporting():
            next(groups, self.methods).add(plugin, origin)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.problems.append(str(error))
            notice(f"Ignoring a plugin. {error}")


def _path_state() -> tuple[tuple[str, int], ...]:
    """Return what changes when a package is installed: the path's folders, with their times."""
    return tuple(
        (name, path.stat().st_mtime_ns) for name in sys.path if (path := Path(name)).exists()
    )


@lru_cache(maxsize=1)
def _entry_points(path_state: object) -> Any:
    """Read the entry points of every package, once for each `path_state`."""
    return entry_points()


def _origin(point: EntryPoint) -> str:
    return point.value + (f" (in {point.dist.name} {point.dist.version})" if point.dist else "")


def _defined_in(file: PluginFile) -> list[Any]:
    """Load a file, and return the plugins that it defines."""
    path, name = file.path, file.name
    try:
        module = file.load()
    except (Exception, SystemExit) as error:
        cause = f"SyntaxError: {error}" if isinstance(error, SyntaxError) else describe(error)
        raise InputError(f"The plugin {path} failed to import. {cause}") from error
    defined = [
        value
        for value in vars(module).values()
        if inspect.isclass(value) and value.__module__ == name
    ]
    classes = [cls for cls in defined if issubclass(cls, Method | Metric | ModelSource)]
    # A class that others build on, with no name of its own, is not a plugin.
    classes = [cls for cls in classes if "name" in vars(cls) or not cls.__subclasses__()]
    plugins = classes + [value for value in vars(module).values() if isinstance(value, Suite)]
    if not plugins:
        raise InputError(
            f"The plugin {path} defines no subclass of bias_bench.Method or Metric, and no Suite "
            "or ModelSource."
        )
    return plugins
