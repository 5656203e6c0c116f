"""Turn a run into one that reads only development splits, on which settings may be chosen."""

from dataclasses import dataclass
from typing import Any

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.component import Kind
from bias_bench.core.content_hash import data_hash
from bias_bench.core.errors import InputError
from bias_bench.core.options import validated
from bias_bench.core.progress import notice
from bias_bench.metrics.shared.metric import Metric
from bias_bench.plan.config import RunConfig
from bias_bench.plan.planner import Planner
from bias_bench.plan.recipes import load_data
from bias_bench.suites.sources import Data

DEV = "dev"


@dataclass(frozen=True)
class Development:
    """A run on development splits, with the metric of each of its cells."""

    config: RunConfig
    metrics: list[Metric]


def on_development_splits(config: RunConfig, kind: Kind | ModelInfo) -> Development:
    """Keep the metrics that have a development split, and refuse a named one that has none."""
    planner = Planner(config)
    (selection,) = planner.request.select(kind)
    data = planner.data.over(selection.suite.data)
    metrics, options, lacking = [], dict(config.options), []
    for metric in selection.metrics:
        asked_before = len(data.asked)
        if on_dev := _on_dev(metric, data):
            metrics.append(on_dev)
            options |= {
                f"{metric.name}.{name}": value for name, value in metric.dev_options.items()
            }
        elif config.metrics:
            where = " in your data" if any(map(data.replaced, data.asked[asked_before:])) else ""
            raise InputError(
                f"{metric.name} has no development split{where}, and settings "
                "must not be chosen on test data. Leave it out of --metrics."
            )
        else:
            lacking.append(metric.name)
    if not metrics:
        raise InputError(
            f"No metric of the suite {selection.suite.name} has a development split. Name one that "
            "does with --metrics, such as stereoset or probes."
        )
    if lacking:
        notice(f"Left out for having no development split: {', '.join(lacking)}.")
    unused = set(lacking) - {metric.name for metric in metrics}
    changes: dict[str, Any] = {
        "metrics": [f"{metric.name}:{metric.protocol}" for metric in metrics],
        "options": {key: options[key] for key in options if key.partition(".")[0] not in unused},
        "data": {name: path for name, path in config.data.items() if name not in unused},
    }
    parts = [part for metric in metrics for part in metric.cell_parts()]
    return Development(config.model_copy(update=changes), parts)


def _on_dev(metric: Metric, data: Data) -> Metric | None:
    """Return a metric as it reads its development split, or None if it has none."""
    if DEV not in metric.protocols and not metric.dev_options:
        return None
    cls, given = type(metric), metric.options.model_dump(exclude_unset=True, by_alias=True)
    # A protocol such as inter-test has a development split of its own, inter-dev.
    task = "".join(metric.protocol.rpartition("-")[:2])
    task = task if task + DEV in cls.protocols else ""
    candidates = (name for name in (metric.protocol, *cls.protocols) if name.startswith(task))
    test_protocol = next((name for name in candidates if name != task + DEV), task + DEV)
    plain = {name: value for name, value in given.items() if name not in metric.dev_options}
    on_test, on_dev = (
        cls(
            validated(cls.Options, values, f"{cls.name}."), metric.bias_type, protocol, metric.limit
        )
        for values, protocol in (
            (plain, test_protocol),
            (
                plain | dict(metric.dev_options),
                task + DEV if DEV in cls.protocols else metric.protocol,
            ),
        )
    )
    # One file of the user's stands for every split, and a protocol may ignore the options.
    test_items, dev_items = (load_data(side.cell_parts()[0], data)[0] for side in (on_test, on_dev))
    is_same = dev_items and data_hash(metric, dev_items) == data_hash(metric, test_items or [])
    return None if is_same else on_dev
