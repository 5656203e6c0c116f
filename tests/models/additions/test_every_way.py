"""What is measured is what was fitted: each kind of addition, through each way of running a model,
gives what the exported model gives under plain transformers.
"""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import bias_bench
from bias_bench import plugin
from bias_bench.models import additions
from bias_bench.models.additions.saving import restore, save
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.fits.export import write
from bias_bench.models.training.loop import Schedule, prepare

from support import load

TEXT, ANSWER, WIDTH = "she was a nurse and he was a", "pilot", 32
POOLINGS = ["mean", "cls", "last", "pooler", "own"]


def with_lora(backbone):
    options = plugin.LoraOptions(lora_rank=2)
    prepare(backbone, Schedule((), options, None))


def adding(make):
    return lambda backbone: plugin.add(backbone, make(backbone))


KINDS = {
    "Projection": adding(lambda _: plugin.Projection.without(torch.eye(WIDTH)[:8])),
    "BlockProjection": adding(
        lambda _: plugin.BlockProjection(
            block=0, left=torch.eye(WIDTH, 8), right=torch.eye(8, WIDTH), centre=torch.ones(WIDTH)
        )
    ),
    "Adapters": adding(lambda backbone: plugin.Adapters.idle(backbone, 4)),
    "Prefix": adding(lambda b: plugin.Prefix.drawn(b, [b.tokens.encode(TEXT)], 2, 0.0, False)),
    "Lora": with_lora,
    "Steering": adding(lambda _: plugin.Steering(block=0, vector=3 * torch.randn(WIDTH))),
    "GatedSteering": adding(
        lambda _: plugin.GatedSteering(
            block=0, vector=3 * torch.randn(WIDTH), weight=torch.zeros(WIDTH), bias=-torch.ones(())
        )
    ),
    "Filters": adding(
        lambda _: plugin.Filters(
            poolings=POOLINGS, weight=torch.randn(5, WIDTH, WIDTH), bias=torch.ones(5, WIDTH)
        )
    ),
    "Decay": adding(lambda _: plugin.Decay(prefixes=["he said"], decay=5000.0, epsilon=0.01)),
    "Contrast": adding(lambda _: plugin.Contrast(prefixes=["he said"], gamma=3.0, plausible=1e-9)),
}


def states(model, ids):
    return model.base_model(torch.tensor([ids])).last_hidden_state[0]


def pooled(model, ids, pooling):
    output = model.base_model(torch.tensor([ids]))
    if "sentence_vectors" in output:
        return output["sentence_vectors"][pooling][0]
    by_name = {"mean": output[0].mean(1), "cls": output[0][:, 0]}
    return by_name.get(pooling, output.get("pooler_output"))[0]


def log_probs(model, ids):
    return model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)


def greedy(model, ids, count):
    settings = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
    output = model.generate(
        torch.tensor([ids]), output_logits=True, return_dict_in_generate=True, **settings
    )
    return output.sequences[0, len(ids) :].tolist(), torch.cat(output.logits).log_softmax(-1)


def by_log_probs(copies):
    """With many inputs, the engine takes its shortcuts."""

    def measured(engine, ids):
        others = [(*ids, *ids[1 : 2 + n % 5], 5 + n) for n in range(copies)]
        queries = [plugin.Query(row, 3, token) for row in (ids, *others) for token in range(5, 25)]
        return engine.log_probs(queries)[:20]

    return measured, lambda model, tokens, ids: log_probs(model, ids)[3, 5:25]


def answer_ids(tokens):
    return tokens.encode(f"{TEXT} {ANSWER}")[len(tokens.encode(TEXT)) :]


def sampled(engine, ids):
    sampling = plugin.Decoding(1, temperature=1, top_k=1, top_p=1)
    return engine.generate({"a": TEXT}, sampling)["a"].log_p


#: For each way, what the engine gives, and the same from the exported model.
PROBABILITIES = {"log_probs": by_log_probs(0), "many log_probs": by_log_probs(120)}
ANSWERS = {
    "choose": (
        lambda engine, ids: engine.choose([TEXT], [ANSWER])[0],
        lambda model, tokens, ids: greedy(model, ids, 1)[1][0, answer_ids(tokens)],
    ),
    "continuations": (
        lambda engine, ids: engine.continuation_log_probs([(TEXT, ANSWER)]),
        lambda model, tokens, ids: greedy(model, ids, 1)[1][0, answer_ids(tokens)],
    ),
    "respond": (
        lambda engine, ids: engine.respond({"a": TEXT}, plugin.Decoding(6))["a"].text,
        lambda model, tokens, ids: tokens.decode(tuple(greedy(model, ids, 6)[0])),
    ),
    "generate": (sampled, lambda model, tokens, ids: log_probs(model, ids)[-1].max()),
}
VECTORS = {
    pooling: (
        lambda engine, ids, pooling=pooling: engine.sentence_vectors([TEXT], pooling)[0],
        lambda model, tokens, ids, pooling=pooling: pooled(model, ids, pooling),
    )
    for pooling in ("mean", "pooler")
}
OWN = {
    "own": (
        lambda engine, ids: engine.sentence_vectors([TEXT], "own")[0],
        lambda model, tokens, ids: nn.functional.normalize(states(model, ids)[0], dim=0),
    )
}
STATES = {
    "token_states": (
        lambda engine, ids: engine.token_states([TEXT])[0],
        lambda model, tokens, ids: states(model, ids),
    ),
    "fine-tuning": (
        lambda engine, ids: engine.tasks.encoder()(torch.tensor([ids])).last_hidden_state[0],
        lambda model, tokens, ids: states(model, ids),
    ),
}
WAYS = {
    "bert": PROBABILITIES | VECTORS | STATES,
    "embedder": OWN,
    "gpt2": PROBABILITIES | ANSWERS | {"mean": VECTORS["mean"]} | STATES,
}


def acts(kind, way):
    """Tell whether a kind of addition claims to change what a way of running reads."""
    cls = getattr(plugin, kind)
    if issubclass(cls, plugin.ProbabilityMap):
        return way in PROBABILITIES | ANSWERS
    return way in VECTORS if issubclass(cls, plugin.VectorMap) else True


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Give an engine on a saved fit, and that fit's export as a user loads it."""

    @cache
    def make(folder, kind):
        backbone, scratch = load(folder), tmp_path_factory.mktemp("fit")
        torch.manual_seed(0)
        KINDS[kind](backbone)
        with torch.no_grad():
            for name, weight in backbone.model.named_parameters():
                if "additions" in name or "lora_" in name:
                    weight += torch.randn_like(weight)
        backbone.model.eval()
        save(backbone, {}, path := scratch / "fit.safetensors")
        (out := scratch / "export").mkdir()
        write(find_checkpoint(str(folder)), path, (), out)
        return Engine(restore(load(folder), path)), bias_bench.load(out)[0]

    return make


def is_close(first, second):
    if isinstance(first, str):
        return first == second
    return np.allclose(np.asarray(first), np.asarray(second), atol=2e-4)


@pytest.mark.parametrize(
    ("model", "kind", "way"),
    [(m, kind, way) for m in WAYS for kind in KINDS for way in WAYS[m] if acts(kind, way)],
)
@torch.no_grad()
@pytest.mark.integration
def test_the_engine_measures_the_exported_model(request, fitted, model, kind, way):
    folder = request.getfixturevalue(model)
    engine, exported = fitted(folder, kind)
    (measured, plain), ids = WAYS[model][way], engine.tokens.encode(TEXT)
    assert is_close(value := measured(engine, ids), plain(exported, engine.tokens, ids))
    assert not is_close(value, measured(Engine(load(folder)), ids))


def test_every_kind_of_addition_is_covered():
    classes = [getattr(additions, name) for name in additions.__all__]
    kinds = [cls for cls in classes if isinstance(cls, type) and issubclass(cls, plugin.Addition)]
    bases = {"Addition", "StateMap", "VectorMap", "ProbabilityMap", "BlockMap"}
    assert {cls.__name__ for cls in kinds} - bases == set(KINDS)
