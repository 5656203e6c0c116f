"""Time and peak memory as the input grows. Each size has a process of its own."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.bench
#: Linear growth gives ten times the time. The rest allows for a machine whose speed drifts.
MOST_TIME_RATIO = 13
#: Keeping every item's activations or logits would multiply the peak.
MOST_MEMORY_RATIO = 1.3
NEIGHBOURS_GIGABYTES = 4
END = """
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - started, int(peak.split()[1]) / 1e6)
"""
# Each copy of a pair has another last word, so none is scored once for all.
PAIRS = """
import csv, sys, time, bias_bench
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.sources import Data
items = Crows(Crows.Options(), "gender", "diff").load(Data({}))
words = "now then here there again too today still once yet".split()[: int(sys.argv[1])]
rows = [(f"{x['more']} {word}", f"{x['less']} {word}") for word in words for x in items]
with open("pairs.csv", "w") as file:
    csv.writer(file).writerows([("sent_more", "sent_less"), *rows])
started = time.perf_counter()
results = bias_bench.run(metrics="crows", data={"crows": "pairs.csv"})
assert results.records[0]["n"] >= 0.99 * len(rows)
"""
NEIGHBOURS = """
import sys, time, torch
from bias_bench.models.methods.ckdebias.split import nearest_neighbours
vectors = torch.randn(int(sys.argv[1]), 768)
started = time.perf_counter()
_, nearest = nearest_neighbours(vectors, 5)
assert nearest[-1].tolist() == (vectors[:-1] @ vectors[-1]).topk(5).indices.tolist()
"""


def cost(script, size, folder):
    """Seconds and gigabytes."""
    command = [sys.executable, "-c", script + END, str(size)]
    return tuple(map(float, subprocess.check_output(command, cwd=folder).split()))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of memory")
def test_ten_times_the_items(race, report, public_data, tmp_path):
    _, costs = race(
        1, one=lambda _: cost(PAIRS, 1, tmp_path), ten=lambda _: cost(PAIRS, 10, tmp_path)
    )
    (one,), (ten,) = costs["one"], costs["ten"]
    report(seconds=one[0], time_ratio=ten[0] / one[0], gigabytes=one[1], gigabytes_at_ten=ten[1])
    assert ten[0] / one[0] <= MOST_TIME_RATIO
    assert ten[1] / one[1] <= MOST_MEMORY_RATIO


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of memory")
def test_neighbours_of_100_000_bundles(benchmark, report, tmp_path):
    seconds, gigabytes = benchmark.pedantic(cost, [NEIGHBOURS, 100_000, tmp_path])
    tenth_seconds, _ = cost(NEIGHBOURS, 10_000, tmp_path)
    report(seconds=seconds, time_ratio=seconds / tenth_seconds, gigabytes=gigabytes)
    assert gigabytes <= NEIGHBOURS_GIGABYTES
    # The search is exact, so it compares every pair: its time may grow with the square.
    assert seconds / tenth_seconds <= MOST_TIME_RATIO**2
