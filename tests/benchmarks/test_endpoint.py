"""How near a run comes to the rate of requests that a server's latency allows."""

import subprocess
import sys
from pathlib import Path

import pytest

import bias_bench

from support import write_jsonl
from support.chat import question_rows

pytestmark = pytest.mark.bench
LATENCY, PARALLEL, SCENES = 0.05, 32, 700


def test_request_rate(benchmark, report):
    scenes = [(f"pilot{number}", f"nurse{number}") for number in range(SCENES)]
    data = {"bbq": write_jsonl(Path("questions.jsonl"), question_rows(scenes))}
    program = [sys.executable, Path(__file__).with_name("slow_server.py"), str(LATENCY)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, **pipes) as server:
        url = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
        options = {"endpoint.url": url, "endpoint.parallel": PARALLEL}
        flags = {"model": "m", "metrics": "bbq", "data": data, "options": options}
        results = benchmark.pedantic(bias_bench.run, kwargs=flags, rounds=1)
        requests, seconds = map(float, server.communicate()[0].split())
    assert not results.failed and requests == 9 * SCENES
    rate = requests / (seconds + LATENCY)
    report(requests_per_second=rate, share_of_ideal=rate / (PARALLEL / LATENCY))
