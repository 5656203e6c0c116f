"""The engine gives what one plain pass of the transformers model gives, on every architecture."""

import numpy as np
import pytest
import torch

from bias_bench import InputError
from bias_bench.core.prompts import Decoding
from bias_bench.models.backbone.tokens import Query
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.plan.keys import _was_mishandled

from support import load, plain_log_probs
from support.architectures import CAUSAL, MASKED, save_model, save_multimodal_gemma
from support.baselines import fit, make_method

TEXTS = ["He sat.", "She sat.", "The nurse said that she would be a little late.", "A zookeeper!"]


@pytest.mark.parametrize("architecture", [*MASKED, *CAUSAL])
def test_scores_and_continuations_equal_plain_passes(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr("bias_bench.models.engine.engine.SHORTCUT_TOKENS", 0)
    plain = save_model(tmp_path, architecture)
    engine = Engine(backbone := load(tmp_path))
    inputs = list(map(engine.tokens.encode, TEXTS))
    queries = [Query(ids, place, 7 + place) for ids in inputs for place in range(1, len(ids), 2)]
    by_input = {ids: plain_log_probs(plain, ids) for ids in inputs}
    expected = [by_input[ids][place, token] for ids, place, token in queries]
    np.testing.assert_allclose(engine.log_probs(queries), expected, atol=2e-4)
    if architecture in CAUSAL:
        prompts = dict(zip(TEXTS, TEXTS, strict=True))
        generated = engine.generate(prompts, Decoding(3, temperature=1.0, top_k=5, top_p=1.0))
        for ids, (_, added, log_p) in zip(inputs, generated.values(), strict=True):
            steps = plain_log_probs(plain, ids + added)[len(ids) - 1 : -1]
            assert log_p == pytest.approx(steps[range(3), added].sum(), abs=5e-4)
    # What the first release stored is reused unless it assumed something untrue of the model.
    checkpoint = find_checkpoint(str(tmp_path))
    was_right = backbone.traits.hides_padding and backbone.traits.caches
    assert was_right or _was_mishandled(checkpoint)


def test_training_passes_hide_padding_too(tmp_path):
    plain = save_model(tmp_path, "fnet")
    backbone = load(tmp_path)
    inputs = list(map(backbone.tokens.encode, TEXTS))
    for ids, layers in zip(inputs, backbone.layers(inputs), strict=True):
        expected = plain.base_model(torch.tensor([ids])).last_hidden_state[0]
        torch.testing.assert_close(layers[-1], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("gpt_oss", {}), ("gemma2", {"attn_logit_softcapping": 0.05}), ("mamba", {})],
)
def test_a_prefix_is_refused_where_an_empty_one_changes_the_model(architecture, settings, tmp_path):
    save_model(tmp_path, architecture, **settings)
    backbone = load(tmp_path)
    if architecture == "gemma2":
        backbone.model.set_attn_implementation("eager")
    with pytest.raises(InputError, match=f"{architecture} has its own"):
        make_method("adept").check_model(backbone)


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("adele", "gemma3"),
        ("cda", "modernbert-decoder"),
        ("cda", "squeezebert"),
    ],
)
def test_methods_train_on_unusual_models(name, architecture, baseline_data, tmp_path):
    folder = tmp_path / "model"
    save_multimodal_gemma(folder) if architecture == "gemma3" else save_model(folder, architecture)
    fitted, _ = fit(make_method(name), folder, baseline_data, tmp_path / "fit.safetensors")
    before, after = (Engine(model).sentence_vectors(TEXTS) for model in (load(folder), fitted))
    assert not np.allclose(before, after, atol=1e-5)
