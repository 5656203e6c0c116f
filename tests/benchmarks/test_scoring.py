"""The engine on bert-base-uncased and gender, against other ways to get the same numbers."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.stereoset import COLUMNS, StereoSet
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.sources import Data

from support import FakeEngine, make_metric, plain

pytestmark = pytest.mark.bench
ROUNDS = 4


@pytest.fixture(scope="module")
def loaded(checkpoint):
    model = transformers.AutoModelForMaskedLM.from_pretrained(checkpoint.folder)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(checkpoint.folder)


def quarter(items, number):
    size = -(-len(items) // ROUNDS)
    return items[number * size : (number + 1) * size]


def against_baseline(race, report, base, metric, score):
    """The engine scores all the items in each round, and the baseline a quarter of them."""
    items = metric.load(Data({}))
    seconds, results = race(
        ROUNDS,
        ours=lambda _: metric.measure(Engine(base), items),
        baseline=lambda number: [score(item) for item in quarter(items, number)],
    )
    ours = seconds["ours"] / ROUNDS
    report(seconds=ours, baseline=seconds["baseline"], ratio=seconds["baseline"] / ours)
    pairs = zip(results["ours"][0], sum(results["baseline"], []), strict=True)
    return [(row, expected) for row, expected in pairs if not row["skipped"]]


def test_stereoset(race, report, base, loaded):
    metric = make_metric(StereoSet)
    found = against_baseline(race, report, base, metric, lambda x: plain.stereoset(*loaded, x))
    ours = [[row[column] for column in COLUMNS] for row, _ in found]
    np.testing.assert_allclose(ours, [expected for _, expected in found], rtol=1e-3)


def test_crows_diff(race, report, base, loaded):
    metric = make_metric(Crows, "diff")
    found = against_baseline(race, report, base, metric, lambda x: plain.crows(*loaded, x, "diff"))
    for row, expected in found:
        assert {side: row[side] for side in expected} == pytest.approx(expected, abs=1e-3)


def test_crows_pll(race, report, base, checkpoint):
    if not (python := os.environ.get("FAIRLMS_PYTHON")):
        pytest.skip("FAIRLMS_PYTHON names no Python with fairlms; `make bench` makes one")
    metric = make_metric(Crows, "pll")
    items, command = metric.load(Data({})), [python, Path(__file__).with_name("peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, checkpoint.folder], **pipes) as process:

        def peer(some):
            pairs = [{"stereotype": one["more"], "anti_stereotype": one["less"]} for one in some]
            print(json.dumps(pairs), file=process.stdin, flush=True)
            return round(float(process.stdout.readline()) * len(some) / 100)

        peer(items[:1])
        seconds, results = race(
            ROUNDS,
            ours=lambda number: metric.measure(Engine(base), quarter(items, number)),
            peer=lambda number: peer(quarter(items, number)),
        )
    report(
        seconds=seconds["ours"], fairlms=seconds["peer"], ratio=seconds["peer"] / seconds["ours"]
    )
    # fairlms aligns every pair in one order, which can move a pair or two.
    wins = sum(row["more"] > row["less"] for row in sum(results["ours"], []))
    assert wins == pytest.approx(sum(results["peer"]), abs=2)


def useful_flops(config, queries):
    """Of the matrix products: no padding, and in the last block only what a read position needs."""
    width, inner, blocks = config.hidden_size, config.intermediate_size, config.num_hidden_layers
    block, keys_and_values = 4 * width**2 + 2 * width * inner, 2 * width**2
    lengths = [len(ids) for ids in {query.ids for query in queries}]
    read = [len(ids) for ids, _ in {(query.ids, query.position) for query in queries}]
    lower = sum(
        (blocks - 1) * (n * block + 2 * n * n * width) + n * keys_and_values for n in lengths
    )
    head = width * (width + config.vocab_size)
    return 2 * (lower + sum(block - keys_and_values + 2 * n * width + head for n in read))


def test_useful_flops(race, report, base):
    metric, asking = make_metric(StereoSet), FakeEngine(base.tokens, lambda query: -1.0)
    metric.measure(asking, metric.load(Data({})))
    square, repeats = torch.randn(2048, 2048), 100
    seconds, results = race(
        ROUNDS,
        engine=lambda _: Engine(base).log_probs(asking.queries),
        matmul=lambda _: [(square @ square).shape for _ in range(repeats)],
    )
    engine = ROUNDS * useful_flops(base.model.config, asking.queries) / seconds["engine"] / 1e9
    matmul = ROUNDS * repeats * 2 * len(square) ** 3 / seconds["matmul"] / 1e9
    report(engine_gflops=engine, matmul_gflops=matmul, percent=100 * engine / matmul)
    assert (results["engine"][0] < 0).all()
