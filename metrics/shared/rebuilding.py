"""Rebuild the metric and the items behind a stored cell, from its signature."""

from bias_bench.core.content_hash import data_hash
from bias_bench.core.errors import BiasBenchError, InputError, describe
from bias_bench.core.items import Item, with_ids
from bias_bench.core.options import validated
from bias_bench.core.score import Signature
from bias_bench.metrics.shared.metric import Metric
from bias_bench.suites.sources import Data


def signed_metric(cls: type[Metric], signature: Signature, bias_type: str = "gender") -> Metric:
    """Return the metric that made a stored cell."""
    audited = {"prompt": signature.prompt} if signature.prompt else {}
    options = validated(cls.Options, signature.options | audited, f"{cls.name}.")
    metric = cls(options, bias_type, signature.protocol, signature.limit)
    return next(part for part in metric.cell_parts() if part.cell_part == signature.part)


def scored_items(metric: Metric, signature: Signature, data: Data) -> tuple[dict[str, Item], str]:
    """Return the items that were scored, or none and the cause.

    Other data's text must not stand beside the numbers.
    """
    asked_before = len(data.asked)
    try:
        items = metric.load(data)
    except BiasBenchError as error:
        if isinstance(error, InputError) and data.given_since(asked_before):
            raise
        return {}, f"{str(error).rstrip('.')}, or pass the run's --data"
    # A plugin's `load` may count on a file that only the run was given.
    except Exception as error:
        return {}, f"{metric.name}.load failed with {describe(error)}; pass the run's --data"
    if data_hash(metric, items) != signature.data:
        return {}, "the run used other data; pass the same --data"
    return {str(item["id"]): item for item in with_ids(items)}, ""
