"""Generation and training, each with and without what speeds it up. The results must be equal."""

import subprocess
import sys

import pytest

from bias_bench.metrics.generation.bold import Bold
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import DEFAULT_MODEL, find_checkpoint
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.suites.sources import Data

from support import make_metric

pytestmark = pytest.mark.bench
# The allocator cannot be set back, so each fit has a process of its own.
FIT = """
import hashlib, sys, time
from bias_bench.models.runtime.malloc import keep_freed_memory
from bias_bench.models.files.checkpoint import DEFAULT_MODEL, find_checkpoint
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.methods.ckdebias.method import CKDebias
from bias_bench.suites.sources import Data
if sys.argv[1] == "ours":
    keep_freed_memory()
backbone = load_backbone(find_checkpoint(DEFAULT_MODEL))
method = CKDebias(CKDebias.Options(steps=8, bundles=128), "gender")
corpus, started = method.load(Data({})), time.perf_counter()
method.fit(backbone, corpus, 0)
seconds, weights = time.perf_counter() - started, backbone.model.state_dict().values()
print(seconds, hashlib.sha256(b"".join(one.numpy().tobytes() for one in weights)).hexdigest())
"""


@pytest.mark.parametrize(
    ("model", "prompts"), [(DEFAULT_MODEL, 40), ("openai-community/gpt2", 250)]
)
def test_generation(model, prompts, race, report, public_data, monkeypatch):
    backbone, metric = load_backbone(find_checkpoint(model)), make_metric(Bold, prompts=prompts)
    items = metric.load(Data({}))

    def texts(threshold):
        monkeypatch.setattr("bias_bench.models.engine.engine.SHORTCUT_TOKENS", threshold)
        return [row.get("continuation") for row in metric.measure(Engine(backbone), items)]

    seconds, results = race(2, ours=lambda _: texts(0), plain=lambda _: texts(10**9))
    report(seconds=seconds["ours"] / 2, gain=seconds["plain"] / seconds["ours"])
    assert results["ours"] == results["plain"]


def test_ckdebias_training(race, report, public_data):
    def fit(way):
        return subprocess.check_output([sys.executable, "-c", FIT, way], text=True).split()

    _, results = race(2, ours=lambda _: fit("ours"), plain=lambda _: fit("plain"))
    ours, plain = (sum(float(one[0]) for one in results[way]) for way in ("ours", "plain"))
    report(seconds=ours / 2, gain=plain / ours)
    assert len({one[1] for own in results.values() for one in own}) == 1
