"""Each benchmark states its figures. It fails for a wrong result, or for growing too fast."""

import time
from collections import defaultdict

import pytest

from bias_bench.models.files.checkpoint import DEFAULT_MODEL, find_checkpoint
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.runtime.malloc import keep_freed_memory

FIGURES = []


@pytest.fixture(scope="session")
def checkpoint(public_data):
    # A run's worker does this, and the benchmarks of the engine have no worker.
    keep_freed_memory()
    return find_checkpoint(DEFAULT_MODEL)


@pytest.fixture(scope="session")
def base(checkpoint):
    return load_backbone(checkpoint)


@pytest.fixture
def report(benchmark, request):
    def note(**figures):
        benchmark.extra_info.update(figures)
        shown = ", ".join(f"{name} {value:,.2f}" for name, value in figures.items())
        FIGURES.append(f"{request.node.name}: {shown}")

    return note


@pytest.fixture
def race(benchmark):
    """Run the contestants in turn, so that a machine whose speed drifts slows them alike.

    Each takes the number of the round. Gives their total seconds, and their results by round.
    """

    def run(rounds, **contestants):
        seconds, results, numbers = defaultdict(float), defaultdict(list), iter(range(rounds))

        def one_round():
            number = next(numbers)
            for name, contestant in contestants.items():
                started = time.perf_counter()
                results[name].append(contestant(number))
                seconds[name] += time.perf_counter() - started

        benchmark.pedantic(one_round, rounds=rounds)
        return seconds, results

    return run


def pytest_terminal_summary(terminalreporter):
    if FIGURES:
        terminalreporter.section("figures")
        terminalreporter.write_line("\n".join(FIGURES))
