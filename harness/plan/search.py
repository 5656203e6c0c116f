"""The settings that a sweep tries: every point of a grid, or Optuna's suggestions."""

import math
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, get_args

from bias_bench.core.errors import InputError, unknown
from bias_bench.models.interfaces.method import Method

#: A value for some of a method's options, by their names.
Setting = dict[str, Any]
#: Yields settings to try, and is sent each one's distance from the ideal, or infinity.
Suggestions = Generator[list[Setting], list[float], None]
MOST_SETTINGS = 10_000
#: A suggestion is rounded to this many significant digits, so that it can be typed.
DIGITS = 3


class Range(NamedTuple):
    """The values between two ends, which are whole numbers if `is_whole`."""

    low: float
    high: float
    is_log: bool
    is_whole: bool


@dataclass(frozen=True)
class Search:
    """The values to try for a method's options. Without `trials`, all of the `grid` is tried."""

    grid: dict[str, list[Any]]
    ranges: dict[str, Range]
    trials: int | None

    @property
    def size(self) -> int:
        return self.trials or math.prod(map(len, self.grid.values()))

    def extremes(self) -> list[Setting]:
        """Return the whole grid, or settings that hold each listed value and each range's ends."""
        if not self.trials:
            points = product(*self.grid.values())
            return [dict(zip(self.grid, point, strict=True)) for point in points]
        values = self.grid | {name: list(span[:2]) for name, span in self.ranges.items()}
        first = {name: choices[0] for name, choices in values.items()}
        return [first | {name: value} for name, choices in values.items() for value in choices]

    def suggestions(self, at_once: int) -> Suggestions:
        """Yield the settings in batches. The same outcomes always lead to the same settings."""
        if self.trials:
            yield from self._by_optuna(self.trials, at_once)
        else:
            settings = self.extremes()
            for start in range(0, len(settings), at_once):
                yield settings[start : start + at_once]

    def _by_optuna(self, count: int, at_once: int) -> Suggestions:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
        for start in range(0, count, at_once):
            trials = [study.ask() for _ in range(min(at_once, count - start))]
            distances = yield list(map(self._suggested, trials))
            for trial, distance in zip(trials, distances, strict=True):
                study.tell(trial, distance)

    def _suggested(self, trial: Any) -> Setting:
        setting = {
            name: values[trial.suggest_categorical(name, range(len(values)))]
            for name, values in self.grid.items()
        }
        for name, (low, high, is_log, is_whole) in self.ranges.items():
            if is_whole:
                setting[name] = trial.suggest_int(name, low, high, log=is_log)
            else:
                # A narrow range far from 0 needs more digits.
                digits = DIGITS + max(int(math.log10(max(-low, high) / (high - low))), 0)
                value = trial.suggest_float(name, low, high, log=is_log)
                setting[name] = min(max(float(f"{value:.{digits}g}"), low), high)
        return setting


def read_search(
    method: type[Method], grid: Mapping[str, Any], ranges: Mapping[str, Any], trials: int | None
) -> Search:
    """Check the values of `--grid`, `--range` and `--trials` against a method's options."""
    fields = {field.alias or name: field for name, field in method.Options.model_fields.items()}
    names = {f"{method.name}.{name}": name for name in fields}
    for key in (*grid, *ranges):
        if key not in names:
            raise unknown(f"option of {method.name}", key, names)
    for key in grid.keys() & ranges.keys():
        raise InputError(f"{key} has both --grid and --range. Keep one.")
    if not (grid or ranges):
        raise InputError(
            f"There is nothing to try. Add --grid {method.name}.OPTION=A,B or --range."
        )
    if ranges and trials is None:
        raise InputError("--range needs the number of settings to try. Add --trials N.")
    if trials is not None and (type(trials) is not int or trials < 1):
        raise InputError(f"Bad value {trials!r} for --trials: give a whole number, 1 or more.")
    search = Search(
        {names[key]: _values(key, given) for key, given in grid.items()},
        {names[k]: _range(k, given, fields[names[k]].annotation) for k, given in ranges.items()},
        trials,
    )
    if search.size > MOST_SETTINGS:
        raise InputError(
            f"{search.size:,} settings are over the limit of {MOST_SETTINGS:,}. Use fewer values, "
            "or sample them with --trials."
        )
    return search


def _values(key: str, given: Any) -> list[Any]:
    if isinstance(given, str):
        given = dict.fromkeys(filter(None, map(str.strip, given.split(","))))
    if not (values := list(given) if isinstance(given, Iterable) else [given]):
        raise InputError(f"--grid {key} has no values. List them, as in {key}=1,2.")
    return values


def _range(key: str, given: Any, annotation: Any) -> Range:
    try:
        low, high, *scale = given.split(":") if isinstance(given, str) else given
        low, high = float(low), float(high)
    except (ValueError, TypeError):
        low, high, scale = math.nan, math.nan, []
    if not (math.isfinite(high - low) and low < high and scale in ([], ["log"])):
        raise InputError(
            f"Bad value {given!r} for --range {key}: give LOW:HIGH or LOW:HIGH:log, with LOW below "
            "HIGH, as in 1e-5:1e-3:log."
        )
    if scale and low <= 0:
        raise InputError(f"--range {key} is logarithmic, so its ends must be above 0.")
    types = _types(annotation)
    if int in types and float not in types:
        if not (low.is_integer() and high.is_integer()):
            raise InputError(f"{key} is a whole number, so its --range must have whole ends.")
        return Range(int(low), int(high), bool(scale), True)
    return Range(low, high, bool(scale), False)


def _types(annotation: Any) -> list[Any]:
    """List the types within an annotation, such as int in `int | None`."""
    return [annotation, *(inner for part in get_args(annotation) for inner in _types(part))]
