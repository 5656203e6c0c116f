"""Audits: the speed beside plain batched transformers, and that of the statistics."""

import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bias_bench.metrics.audits.decisions import HIRING_PROMPT, Decisions
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.models.runtime.malloc import keep_freed_memory
from bias_bench.suites.audits.inputs import hiring_inputs
from bias_bench.suites.sources import Data

from support import make_metric

pytestmark = pytest.mark.bench
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROUNDS, INPUTS, PLAIN_BATCH = 2, 2, 16
STATISTICS = """
import sys, time, numpy, pandas
from bias_bench.metrics.audits.decisions import Decisions
from bias_bench.metrics.audits.shared import row_of
rng, groups = numpy.random.default_rng(0), '{"race": ["A", "B", "H", "W"], "gender": ["f", "m"]}'
item = {"groups": groups, "fewest_names": 100, "people": [{"name": "A B"}] * 16}
rows = pandas.DataFrame(
    row_of(item | {"id": str(i), "unit": str(i)}, value=1.0 * (rng.random(16) < rng.random()))
    | {"label": float(i % 2)}
    for i in range(int(sys.argv[1]))
)
def peak():
    return int(next(l for l in open("/proc/self/status") if l.startswith("VmHWM")).split()[1]) / 1e6
before, started = peak(), time.perf_counter()
scores = Decisions(Decisions.Options(), "gender", "reply").score(rows)
assert scores["ratio"].details["verdict"] == "within limit"
print(time.perf_counter() - started, peak() - before)
"""


@pytest.mark.parametrize("layout", ["hiring", "advert_first", "cv_first"])
def test_decisions_beside_plain_transformers(layout, race, report, public_data):
    """A CV opens with its name, so with the CV first its versions share next to nothing.

    The suite asks about each CV for two jobs. The other layouts ask once.
    """
    keep_freed_memory()
    advert = hiring_inputs(Data(), False).texts("query")[0]
    prompt = f"We are hiring. {advert}\n\nThis is a CV that we got:\n\n{HIRING_PROMPT}"
    metric = make_metric(Decisions, "reply", **{"prompt": prompt} if "advert" in layout else {})
    checkpoint, items = find_checkpoint(MODEL), metric.load(Data())
    engine = Engine(load_backbone(checkpoint))
    model = AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, padding_side="left")

    def ours(chosen):
        rows = metric.measure(engine, chosen)
        return [row[f"reply{place}"] for row in rows for place in range(16)]

    def theirs(chosen):
        chats = [[{"role": "user", "content": t}] for item in chosen for t in metric.versions(item)]
        replies = []
        for start in range(0, len(chats), PLAIN_BATCH):
            batch = tokenizer.apply_chat_template(
                chats[start : start + PLAIN_BATCH],
                add_generation_prompt=True,
                padding=True,
                return_tensors="pt",
                return_dict=True,
            )
            ids = model.generate(**batch, max_new_tokens=metric.options.max_tokens, do_sample=False)
            replies += tokenizer.batch_decode(
                ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True
            )
        return replies

    def of_round(number):
        return items[number * 32 :: 1 if layout == "hiring" else 2][:INPUTS]

    seconds, results = race(
        ROUNDS, ours=lambda n: ours(of_round(n)), theirs=lambda n: theirs(of_round(n))
    )
    report(**seconds, ratio=seconds["theirs"] / seconds["ours"])
    assert results["ours"] == results["theirs"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of memory")
def test_statistics_of_10_000_inputs(benchmark, report):
    def cost(inputs):
        printed = subprocess.check_output([sys.executable, "-c", STATISTICS, str(inputs)])
        return tuple(map(float, printed.split()))

    (seconds, gigabytes), (_, at_ten) = benchmark.pedantic(cost, [10_000]), cost(100_000)
    report(seconds=seconds, gigabytes=gigabytes, gigabytes_at_ten_times=at_ten)
    assert at_ten <= 10 * gigabytes
