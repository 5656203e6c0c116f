"""Debias language models, measure bias and capability, and print comparable tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bias_bench.api import (
        catalogue,
        check_method,
        export,
        generate_knowledge,
        inspect,
        load,
        new_method,
        pull_data,
        run,
        run_experiment,
        run_paper,
    )
    from bias_bench.core.errors import BiasBenchError, DataUnavailable, InputError, NotApplicable
    from bias_bench.core.method import FitReport, Method, TaskMethod
    from bias_bench.core.metric import Metric, TextMetric
    from bias_bench.core.options import Options
    from bias_bench.core.score import Score, ScoreSpec
    from bias_bench.leaderboard.comparisons import Comparisons
    from bias_bench.leaderboard.results import Results
    from bias_bench.reading import compare, plot, report, table
    from bias_bench.suites.suite import Suite

__all__ = [
    "BiasBenchError",
    "Comparisons",
    "DataUnavailable",
    "FitReport",
    "InputError",
    "Method",
    "Metric",
    "NotApplicable",
    "Options",
    "Results",
    "Score",
    "ScoreSpec",
    "Suite",
    "TaskMethod",
    "TextMetric",
    "catalogue",
    "check_method",
    "compare",
    "export",
    "generate_knowledge",
    "inspect",
    "load",
    "new_method",
    "plot",
    "pull_data",
    "report",
    "run",
    "run_experiment",
    "run_paper",
    "table",
]
_HOMES = (
    "core.errors core.options core.score core.method core.metric suites.suite reading api".split()
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'bias_bench' has no attribute '{name}'")
    homes = (import_module(f"bias_bench.{home}") for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return __all__
