"""Real servers, beside the local back end on the same weights."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bias_bench.metrics.questions.bbq import Bbq
from bias_bench.models.backends.endpoint.backend import EndpointBackend
from bias_bench.models.backends.endpoint.client import Client
from bias_bench.models.backends.endpoint.probing import probe
from bias_bench.models.engine.asking import RemoteEngine
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.files.options import EndpointOptions, ModelOptions
from bias_bench.models.load.pretrained import load_backbone
from bias_bench.plugin import Decoding
from bias_bench.suites.sources import Data

from support import make_metric

pytestmark = pytest.mark.server


def test_letters_and_replies_agree_with_the_local_back_end(
    public_data, real_server, small_chat_model, tmp_path
):
    # With a system prompt of ours, no server's template adds its own.
    options = ModelOptions(system="Be brief.")
    checkpoint = replace(find_checkpoint(str(small_chat_model)), options=options)
    metric, local = make_metric(Bbq, "letter", category="Age"), Engine(load_backbone(checkpoint))
    prompts = [metric.first_prompt([item], local.info) for item in metric.load(Data())[::7]]
    asked = dict(zip("abcd", prompts, strict=False))
    with real_server() as url:
        served = probe(Client(EndpointOptions(url=url)), "small", options, tmp_path)
        assert "choose" in served.info.capabilities and served.info.has_prefill
        remote = RemoteEngine(EndpointBackend(served.routes, served.info))
        log_ps, replies = remote.choose(prompts, "ABC"), remote.respond(asked, Decoding(6))
    largest = np.abs(log_ps - local.choose(prompts, "ABC")).max()
    print(f"The largest difference over {len(prompts)} questions is {largest:.4f}.")
    assert largest < 0.05
    ours = local.respond(asked, Decoding(6))
    assert [reply[:2] for reply in replies.values()] == [reply[:2] for reply in ours.values()]


def test_a_restart_with_other_weights_is_noticed(public_data, real_server, cli, tmp_path):
    def run(url, *more):
        flags = "--endpoint", url, "--model", "small", "--suite", "chat", "--limit", 1, "--json"
        return cli("run", *flags, "--out", tmp_path / "results", *more)

    def cells(printed):
        return {record["cell"] for record in json.loads(printed)}

    with real_server() as url:
        status, first, _ = run(url)
        assert status == 0 and {record["protocol"] for record in json.loads(first)} == {"letter"}
    with real_server() as url:
        assert run(url)[:2] == (0, first)
    with real_server(lambda name, tensor: tensor * (0.8 if "down_proj" in name else 1)) as url:
        status, changed, err = run(url)
    if real_server.name == "ollama":
        # It states a digest of its weights, so the new ones are measured as another model.
        assert status == 0 and not cells(first) & cells(changed)
    else:
        assert status == 2 and "other weights" in err
