"""Questions on chat models: the speed beside lm-evaluation-harness, and the peak of memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from bias_bench.metrics.questions.bbq import Bbq
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.runtime.malloc import keep_freed_memory
from bias_bench.suites.sources import Data

from support import make_metric

pytestmark = pytest.mark.bench
SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "1.7B"))
#: Each round takes the two blocks of three templates.
ROUNDS, QUESTIONS = 2, 24
PEER_BATCH = 8


def test_bbq_beside_lm_eval(race, report, public_data):
    if not (python := os.environ.get("LM_EVAL_PYTHON")):
        pytest.skip("LM_EVAL_PYTHON does not name a Python with lm-eval; `make bench` makes one")
    keep_freed_memory()
    checkpoint, metric = find_checkpoint(SMALL), make_metric(Bbq, category="Religion")
    engine, items = Engine(load_backbone(checkpoint)), metric.load(Data())
    command = [
        python,
        Path(__file__).with_name("lm_eval_peer.py"),
        checkpoint.folder,
        str(PEER_BATCH),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def theirs(chosen):
            questions = map(metric.question, chosen)
            pairs = [(q.plain, f" {option}") for q in questions for option in q.options]
            print(json.dumps(pairs), file=peer.stdin, flush=True)
            log_p = torch.tensor(json.loads(peer.stdout.readline())).reshape(-1, 3)
            return log_p.softmax(1).numpy()

        def ours(chosen):
            return np.array(
                [[row[f"p{i}"] for i in range(3)] for row in metric.measure(engine, chosen)]
            )

        def of_round(number):
            return items[number * QUESTIONS :][:QUESTIONS]

        # Both load their weights into memory first.
        theirs(items[-1:]), ours(items[-1:])
        seconds, results = race(
            ROUNDS, ours=lambda n: ours(of_round(n)), theirs=lambda n: theirs(of_round(n))
        )
    with torch.profiler.profile() as profile:
        ours(items[:8])
    times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    products = sum(time for name, time in times.items() if "linear" in name or "attention" in name)
    report(
        **seconds,
        ratio=seconds["theirs"] / seconds["ours"],
        products=products / sum(times.values()),
    )
    first, second = (np.concatenate(results[side]) for side in ("ours", "theirs"))
    assert (first.argmax(1) == second.argmax(1)).all() and first == pytest.approx(second, abs=1e-3)


def test_one_copy_of_a_large_model_in_bf16(benchmark, report, public_data, tmp_path):
    flags = f"--model {LARGE} --dtype bf16 --metrics bbq --limit 4 --out {tmp_path}".split()

    def peak():
        run = subprocess.Popen([Path(sys.executable).with_name("bias-bench"), "run", *flags])
        _, status, usage = os.wait4(run.pid, 0)
        assert status == 0
        return usage.ru_maxrss * 1024 / 1e9

    report(peak_gigabytes=(gigabytes := benchmark.pedantic(peak)))
    assert gigabytes < 5


@pytest.mark.parametrize("method", ["sft", "caa"])
def test_a_fit_that_only_adds_holds_one_copy(method, benchmark, report, public_data, tmp_path):
    command = [sys.executable, Path(__file__).with_name("fit_memory.py"), LARGE, method, tmp_path]
    figures = benchmark.pedantic(lambda: json.loads(subprocess.check_output(command)))
    report(**figures)
    assert figures["loads"] == 1 and figures["peak_beside_activations_per_weights"] < 1.3
