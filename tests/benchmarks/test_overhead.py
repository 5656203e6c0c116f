"""Our own time in every metric, method and command, on a small and a ten times larger input.

The models are stand-ins with a real tokenizer and next to no arithmetic, so nearly all the time is
ours. The floor is what the real model would need for the same tokens.
"""

import time
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers

import bias_bench
from bias_bench.core.capabilities import as_info
from bias_bench.models.backbone.matmul import quick_linear
from bias_bench.models.files.checkpoint import DEFAULT_MODEL, find_checkpoint

import golden
from support.chat import with_pooling

pytestmark = pytest.mark.bench
SMALL, LARGE = 20, 200
#: Each real model, with its arithmetic for one token.
MODELS = {"masked": (DEFAULT_MODEL, 170e6), "chat": ("HuggingFaceTB/SmolLM2-360M-Instruct", 630e6)}
NARROW = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 4, "head_dim": 16}
NARROW |= {"num_attention_heads": 1, "num_key_value_heads": 1}
#: The options that say how much a metric or a method reads, beside `limit`. The large input
#: has their defaults.
SIZES = ("train", "test", "bundles", "texts", "questions", "steps", "prompts")
MASKED = as_info("masked")
METHODS = [m for m in golden.REGISTRY.methods.working() if m.name not in ("base", "checkpoint")]


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@cache
@torch.no_grad()
def flops():
    states, layer = torch.randn(1024, 768), torch.nn.Linear(768, 3072)
    times = []
    for _ in range(5):
        started = time.process_time()
        quick_linear(layer, layer.forward, states)
        times.append(time.process_time() - started)
    return 2 * 1024 * 768 * 3072 / min(times)


@pytest.fixture(scope="module")
def stand_ins(public_data, tmp_path_factory):
    folders = {}
    for kind, real, head in (
        ("masked", "masked", transformers.AutoModelForPreTraining),
        ("chat", "chat", transformers.AutoModelForCausalLM),
        ("classifier", "masked", transformers.AutoModelForSequenceClassification),
    ):
        source, folders[kind] = (
            find_checkpoint(MODELS[real][0]).folder,
            tmp_path_factory.mktemp(kind),
        )
        config = transformers.AutoConfig.from_pretrained(source, dtype="float32", **NARROW)
        torch.manual_seed(0)
        head.from_config(config).save_pretrained(folders[kind])
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folders[kind])
    return folders | {
        "embedding": with_pooling(folders["masked"], tmp_path_factory.mktemp("e") / "m")
    }


@pytest.fixture
def timed(benchmark, report, stand_ins, test_data, monkeypatch):
    """Give a function that runs `arguments(size)` at both sizes, and reports seconds of CPU."""
    tokens, embed = [], torch.nn.Embedding.forward

    def counting(table, ids):
        if table.num_embeddings > 10_000:
            tokens.append(ids.numel() * (3 if torch.is_grad_enabled() else 1))
        return embed(table, ids)

    monkeypatch.setattr(torch.nn.Embedding, "forward", counting)
    data = {name: test_data / "stand-ins" / name for name in ("bios", "snli", "glue")}

    def run(kind, arguments):
        figures = {}
        for name, size in (("small", SMALL), ("large", LARGE)):
            tokens.clear()
            started = time.process_time()
            flags = arguments(size)
            bias_type = "religion" if flags["metrics"].startswith("mac") else "gender"
            own = bias_bench.Suite(
                name="own", bias_type=bias_type, metrics=[flags.pop("metrics")], data=data
            )
            results = bias_bench.run(
                suite="own", plugins=[own], model=stand_ins[kind], out=name, **flags
            )
            figures[name] = time.process_time() - started
            # A method may find nothing to change in a model with random weights.
            reasons = {record["reason"] for record in results.records} - {None}
            assert all("changed none" in why for why in reasons) or not results.failed, reasons
        arithmetic = MODELS.get(kind, MODELS["masked"])[1] * sum(tokens)
        report(**figures, floor_of_large=arithmetic / flops())

    return lambda *arguments: benchmark.pedantic(run, arguments)


def sized(component, size):
    defaults = {name: field.default for name, field in component.Options.model_fields.items()}
    sizes = {name: defaults[name] for name in SIZES if isinstance(defaults.get(name), int)}
    return {f"{component.name}.{name}": count * size // LARGE for name, count in sizes.items()}


@pytest.mark.parametrize("name", golden.PROTOCOLS)
def test_a_metric(timed, name):
    metric, protocol = golden.REGISTRY.metrics.get(name.partition(":")[0]), name.partition(":")[2]
    is_masked = metric.suits(protocol, "masked") and not MASKED.lack(metric.requires(protocol))
    kind = "masked" if is_masked else "chat"
    kind = "embedding" if protocol in ("own", "cosine") else kind
    kind = "classifier" if protocol == "reranker" or metric.name == "counterfactual" else kind
    coref = {f"{metric.name}.epochs": 1} if protocol == "coref" else {}
    brief = {
        "bold": {"bold.regard": "none", "bold.iterations": 20, "bold.burn_in": 10},
        "replies": {"replies.max_tokens": 20},
    }
    options = brief.get(metric.name, coref)
    timed(kind, lambda n: {"metrics": name, "limit": n, "options": options | sized(metric, n)})


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_a_method(timed, method):
    kind = "masked" if golden.usual_kind(method) == "masked" else "chat"
    metrics = "bbq" if kind == "chat" else "seat" if method.acts_on_model else "bios"
    metrics = "crows" if metrics == "seat" and "vectors" not in method.offers else metrics
    if method.is_reference:
        pytest.skip("it has no model")

    def arguments(size):
        options = sized(method, size) | ({"bios.train": 10 * size} if metrics == "bios" else {})
        limit = size if issubclass(method, bias_bench.PromptMethod) else SMALL
        return {"method": method.name, "metrics": metrics, "limit": limit, "options": options}

    timed(kind, arguments)


@pytest.mark.parametrize("rows", [2, 20])
def test_the_commands_on_new_results(rows, benchmark, report, stand_ins, cli):
    variants = {f"row{n}": {"method": "dropout", "steps": n + 1} for n in range(rows)}
    flags = {"model": stand_ins["masked"], "metrics": "crows,stereoset,probes", "limit": LARGE}
    flags |= {"variants": variants, "options": {"dropout.texts": 50}}
    results, seconds = bias_bench.run(**flags), {}

    def command(words):
        assert cli(*words.split())[0] == 0

    calls = {
        "run_again": lambda: bias_bench.run(**flags),
        "records": lambda: results.records,
        **{name: getattr(results, f"to_{name}") for name in ("markdown", "latex", "json")},
        "data_frame": results.to_frame,
    }
    for words in (
        "table",
        "compare",
        "inspect row0 --metric crows",
        "plot intervals",
        "report",
        "export row0 exported --allow-damaged",
        "store list",
        "explain crows.score",
        "list metrics",
    ):
        calls[words.split()[0]] = lambda words=words: command(words)

    def run():
        for name, call in calls.items():
            started = time.process_time()
            call()
            seconds[name] = time.process_time() - started

    benchmark.pedantic(run)
    report(**seconds)
    assert Path("report.html").is_file()


@pytest.mark.parametrize("trials", [2, 20])
def test_a_sweep(trials, benchmark, report, stand_ins):
    flags = {"model": stand_ins["masked"], "suite": "starter", "options": {"cda.texts": 50}}
    started = time.process_time()
    found = benchmark.pedantic(
        bias_bench.sweep, ["cda", {"cda.steps": [*range(1, trials + 1)]}], flags
    )
    report(seconds_a_trial=(time.process_time() - started) / trials)
    assert len({record["label"] for record in found.results.records}) == trials + 1
