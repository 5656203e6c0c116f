"""`check-metric`: try a metric's promises on tiny models, and say which it breaks."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas
import torch

from bias_bench.commands.check_method import TOLERANCE, Finding, failure_cause
from bias_bench.core.capabilities import as_info
from bias_bench.core.component import Kind
from bias_bench.core.content_hash import data_hash
from bias_bench.core.errors import BiasBenchError, DataUnavailable, describe
from bias_bench.core.items import Item
from bias_bench.core.score import Score
from bias_bench.metrics.shared.measuring import measure_items
from bias_bench.metrics.shared.metric import Metric, TextMetric
from bias_bench.metrics.shared.scoring import score_rows, scored_rows
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.engine.engine import Engine
from bias_bench.models.inference.classifying import ShippedClassifier
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.load.tiny import tiny_classifier, tiny_model
from bias_bench.models.runtime.seeding import seeded
from bias_bench.models.tasks.judges import Judges
from bias_bench.plan.inputs import read_inputs
from bias_bench.plan.jobs import Measurement
from bias_bench.plan.selection import Request, Settings
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data
from bias_bench.suites.suite import Suite

MEASURES, IDS, STORED = "measures", "gives each row its own id", "can be stored"
REPEATS, EFFECT, TESTED = "is reproducible", "depends on the model", "has intervals and tests"
#: The most items of each part that are measured.
LIMIT = 200


def check(
    name: str,
    registry: Registry,
    suite: str | None,
    settings: Settings,
    data: Mapping[str, str | Path] | None,
) -> list[Finding]:
    """Check the metric that is named as NAME or NAME:PROTOCOL, and return the findings."""
    metric_name, _, protocol = name.partition(":")
    cls = registry.metrics.get(metric_name)
    protocol = protocol or next(iter(cls.protocols))
    asks_questions = protocol in cls.protocols and as_info("masked").lack(cls.requires(protocol))
    kind: Kind = cls.kinds.get(protocol, "causal" if asks_questions else "masked")
    if not suite:
        bias_type = (cls.bias_types or ["gender"])[0]
        plain = Suite(name=(suite := "check-metric"), bias_type=bias_type, metrics=[name])
        registry.suites.add(plain, "check-metric")
    request = Request(registry, [suite], [], {}, [name], "quick", settings, LIMIT)
    files = Data(data, registry.data_names())
    first, again = (read_inputs(request.select(kind), files, "quick", kind)[0][1][0] for _ in "12")
    if first.unavailable:
        raise DataUnavailable(first.unavailable)
    with TemporaryDirectory() as scratch:
        return list(_findings(first, again, kind, Path(scratch)))


def _findings(
    first: Measurement, again: Measurement, kind: Kind, scratch: Path
) -> Iterator[Finding]:
    metric, model = first.metric, tiny_model(kind, scratch / "model")
    backbone = load_backbone(model)
    try:
        rows = _rows(metric, backbone, first.items, scratch, 0)
        scores = score_rows(metric, rows)
        if all(score.value is None for score in scores.values()):
            raise BiasBenchError(f"no score has a value: {next(iter(scores.values())).reason}")
        repeated = _rows(again.metric, backbone, again.items, scratch, 0)
        other = _rows(metric, _disturbed(backbone), first.items, scratch, 1)
    except (Exception, SystemExit) as error:
        yield Finding(MEASURES, f"it fails on {model.name}: {failure_cause(error)}")
        return
    yield Finding(MEASURES)
    yield Finding(IDS, _bad_ids(rows))
    yield (stored := Finding(STORED, _lost_on_storing(metric, rows, scores)))
    if stored.problem:
        return
    is_same = data_hash(metric, first.items) == data_hash(metric, again.items)
    problem = "not reproducible: it gave other items or rows when repeated. Use a fixed seed."
    yield Finding(REPEATS, None if is_same and _are_close(rows, repeated) else problem)
    problem = "no effect: two models gave the same rows. Compute them from what `engine` returns."
    yield Finding(EFFECT, problem if _are_close(rows, other) else None)
    yield Finding(TESTED, _no_interval(metric, rows, scores))


def _rows(
    metric: Metric, backbone: Backbone, items: list[Item], scratch: Path, head_seed: int
) -> pandas.DataFrame:
    def classifier() -> ShippedClassifier:
        return ShippedClassifier(
            tiny_classifier(scratch / "classifier", head_seed), backbone.device
        )

    engine = Engine(backbone, classifier=classifier)
    if not isinstance(metric, TextMetric):
        return pandas.DataFrame(measure_items(metric, engine, items))
    judges = Judges(backbone.device, lambda key: scratch / key)
    return pandas.DataFrame(metric.judge(judges, items, metric.measure(engine, items)))


@torch.no_grad()
def _disturbed(backbone: Backbone) -> Backbone:
    """Return a copy of the model with other weights."""
    other = backbone.frozen_copy()
    with seeded(1):
        for weight in other.model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return other


def _bad_ids(rows: pandas.DataFrame) -> str | None:
    if "id" not in rows or rows["id"].isna().any():
        return "bad ids: there is not one row for each item, so every row needs an `id`."
    if not (repeated := rows["id"][rows["id"].duplicated()]).empty:
        return (
            f"bad ids: several rows have the id {repeated.iloc[0]!r}. Give each its own, and give "
            "rows that are not independent the same `cluster`."
        )
    return None


def _lost_on_storing(
    metric: Metric, rows: pandas.DataFrame, scores: dict[str, Score]
) -> str | None:
    """Score the rows as a later command does, after storing them and with a new metric object."""
    try:
        stored = pandas.read_parquet(io.BytesIO(rows.to_parquet(index=False)))
        fresh = type(metric)(metric.options, metric.bias_type, metric.protocol, metric.limit)
        rescored = (metric if metric.cell_part else fresh).score(scored_rows(stored))
    except Exception as error:
        return f"lost on storing: {describe(error)}. Put all that `score` needs in the rows."
    for name, score in scores.items():
        values = np.array([score.value, rescored[name].value], dtype=float)
        if not np.isclose(values[0], values[1], equal_nan=True):
            return f"lost on storing: {name} changes. Put all that `score` needs in the rows."
    return None


def _are_close(first: pandas.DataFrame, second: pandas.DataFrame) -> bool:
    try:
        pandas.testing.assert_frame_equal(first, second, atol=TOLERANCE, rtol=0)
    except AssertionError:
        return False
    return True


def _no_interval(metric: Metric, rows: pandas.DataFrame, scores: dict[str, Score]) -> str | None:
    for spec in metric.score_specs(scored_rows(rows)):
        score = scores[spec.name]
        if spec.ranked and score.value is not None and score.low is None:
            cause = "it has one independent item, or is the same on every resample of the rows"
            return f"{spec.name} has {score.notes[-1] if score.notes else f'no interval: {cause}'}."
    return None
