"""Refuse a method whose word lists are English, when a metric is in another language."""

from collections.abc import Sequence

from bias_bench.core.errors import InputError
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.shared.parts import LANGUAGES
from bias_bench.models.interfaces.method import Method
from bias_bench.suites.sources import Data

#: Each source of English group words, with the source through which a user gives other words.
REPLACED_BY = {
    "bundles": "bundles",
    "ckdebias": "bundles",
    "attributes": "attributes",
    "auto-debias": "attributes",
}


def require_words(
    method: Method, asked: Sequence[str], metrics: Sequence[Metric], data: Data
) -> None:
    """Check a method that `asked` for some sources of `data` against the `metrics` of its suite."""
    foreign = dict.fromkeys(metric.language for metric in metrics if metric.language != "en")
    sources = [REPLACED_BY[name] for name in REPLACED_BY if name in asked]
    if foreign and sources and not any(map(data.replaced, sources)):
        languages = ", ".join(LANGUAGES.get(code, code) for code in foreign)
        text = ", with text as --data corpus=FILE" if "corpus" in asked else ""
        raise InputError(
            f"{method.name} has word lists only for English, and this run measures {languages}. "
            f"Pass your own as --data {sources[0]}=FILE{text}. To measure how far debiasing in "
            "English carries over, add --set suite.transfer=true."
        )
