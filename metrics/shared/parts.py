"""Options that list several bias types or languages, of which each gets a cell of its own."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any, TypeVar

from pydantic import BeforeValidator

from bias_bench.metrics.shared.metric import Metric

LANGUAGES = {
    "en": "English",
    "de": "German",
    "es": "Spanish",
    "fr": "French",
    "it": "Italian",
    "pt": "Portuguese",
    "ro": "Romanian",
}
Divisible = TypeVar("Divisible", bound=Metric)


def listing(known: Collection[str] = ()) -> BeforeValidator:
    """Validate an option that takes names as A,B or as a list. Without `known`, any name does."""

    def joined(given: Any) -> str:
        listed = given if isinstance(given, list | tuple) else str(given).split(",")
        names = [str(name).strip() for name in listed if str(name).strip()]
        names = [name.lower() for name in names] if known else names
        if not names or (known and not set(names) <= set(known)):
            raise ValueError(f"name some of {', '.join(known)}" if known else "give a name")
        return ",".join(dict.fromkeys(names))

    return BeforeValidator(joined)


def for_each(metric: Divisible, *options: str) -> Iterator[Divisible]:
    """Yield a copy of a metric for each combination of the names that its `options` list.

    With only one, it yields the metric itself.
    """
    lists = [str(getattr(metric.options, option, "")).split(",") for option in options]
    if all(len(names) == 1 for names in lists):
        yield metric
        return
    for names in product(*lists):
        chosen = metric.options.model_copy(update=dict(zip(options, names, strict=True)))
        part = type(metric)(chosen, metric.bias_type, metric.protocol, metric.limit)
        part.is_one_of_several = True
        yield part


def named(metric: Divisible, part: str | None, benchmark: str) -> Divisible:
    """Give a cell the name of its `part`, and its scores the heading `benchmark`."""
    metric.cell_part = part
    metric.scores = [spec.model_copy(update={"benchmark": benchmark}) for spec in metric.scores]
    return metric
