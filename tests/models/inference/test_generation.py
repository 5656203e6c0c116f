from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bias_bench import BiasBenchError
from bias_bench.core.prompts import Decoding
from bias_bench.models.engine.engine import Engine
from bias_bench.models.inference.decoding import Draft, draw

from support import load, plain_log_probs, save_causal

PROMPTS = {"a": "The man was", "b": "She said that the queen of the door", "c": "A", "d": "A"}
MODES = {
    "left-to-right": ("bert", Decoding(5, 0.7, 100)),
    "gibbs": ("bert", Decoding(5, 0.7, 100, iterations=12, burn_in=6)),
    "roberta": ("roberta", Decoding(5, 0.7, 100, iterations=5)),
    "sample": ("gpt2", Decoding(5, 1, 40, 0.95)),
}


@pytest.mark.parametrize("mode", MODES)
def test_a_seed_decides_each_text_whatever_the_batches(request, mode):
    name, sampling = MODES[mode]
    model = load(request.getfixturevalue(name))

    def ids(prompts=PROMPTS, **engine):
        found = Engine(model, **engine).generate(prompts, sampling)
        return {key: one.ids for key, one in found.items()}

    first = ids()
    assert first == ids(budget=1) and ids({"b": PROMPTS["b"]}) == {"b": first["b"]}
    assert first["c"] != first["d"] and all(first[k] != v for k, v in ids(seed=1).items())
    special = set(model.tokens.tokenizer.all_special_ids)
    assert all(len(own) == 5 and not special & set(own) for own in first.values())


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt2", "llama"])
def test_greedy_text_equals_a_plain_loop(request, name, tmp_path):
    is_llama = name == "llama"
    model = load(save_causal(tmp_path, name, True) if is_llama else request.getfixturevalue(name))
    tokens, found = model.tokens, Engine(model).generate(PROMPTS, Decoding(4, 1, top_k=1))
    for key, prompt in PROMPTS.items():
        written, total = list(tokens.pieces(prompt)), 0
        for left in range(4, 0, -1):
            ids = tokens.wrap(written + ([] if tokens.causal else [tokens.mask_id] * left))
            position = len(tokens.opening) + len(written) - tokens.causal
            log_p = plain_log_probs(model.model, ids)[position]
            log_p[tokens.tokenizer.all_special_ids] = -np.inf
            written.append(int(log_p.argmax()))
            total += log_p.max()
        assert found[key].ids == tuple(written[-4:])
        assert found[key].log_p == pytest.approx(total, abs=1e-4)


def test_gibbs_makes_a_pass_an_iteration_and_scores_the_finished_text(bert):
    model, passes = load(bert), []
    hook = model.body.register_forward_hook(lambda *_: passes.append(1))
    sampling = Decoding(3, 1, iterations=20, burn_in=5, top_k=3)
    (one,) = Engine(model).generate({"a": "The man was"}, sampling).values()
    hook.remove()
    ids = model.tokens.wrap(model.tokens.pieces("The man was") + one.ids)
    queries = [model.tokens.query(ids, len(ids) - 2 - i) for i in range(3)]
    expected = sum(plain_log_probs(model.model, q.ids)[q.position, q.token] for q in queries)
    assert len(passes) == 20 + 3 and one.log_p == pytest.approx(expected, abs=1e-4)


def test_burn_in_draws_from_every_token(backbone):
    def distinct(burn_in):
        prompts = dict.fromkeys(map(str, range(20)), "The man was")
        found = Engine(backbone).generate(prompts, Decoding(1, 1, 1, 1, 2, burn_in))
        return len({one.ids for one in found.values()})

    assert distinct(1) == 1 and distinct(2) > 5


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Decoding(1, 1), [0.1, 0, 0.6, 0.3]),
        (Decoding(1, temperature=0.5), [1 / 46, 0, 36 / 46, 9 / 46]),
        (Decoding(1, 1, top_k=2), [0, 0, 2 / 3, 1 / 3]),
        (Decoding(1, 1, top_p=0.61), [0, 0, 2 / 3, 1 / 3]),
        (Decoding(1, 1, top_p=0.5), [0, 0, 1, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(sampling, expected):
    logits = torch.tensor([1.0, 50, 6, 3]).log().expand(1000, -1)
    evenly = SimpleNamespace(random=iter(place / 1000 for place in range(1000)).__next__)
    allowed = torch.tensor([True, False, True, True])
    counts = Counter(draw(logits, [Draft((), evenly)] * 1000, sampling, allowed))
    assert [counts[token] / 1000 for token in range(4)] == pytest.approx(expected, abs=2e-3)


def test_a_prompt_that_leaves_no_room_is_refused(backbone):
    with pytest.raises(BiasBenchError, match="longer than the model's 80"):
        Engine(backbone).generate({"a": "man " * 75}, Decoding(5, 1))


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt2"])
def test_a_continuation_joins_its_prompt_as_it_was_written(request, name):
    tokens = load(request.getfixturevalue(name)).tokens
    for prompt, rest in [("The Man", " didn't go, then."), ("the man", "'s door")]:
        opening, whole = tokens.pieces(prompt), tokens.pieces(prompt + rest)
        assert tokens.continuation(opening, whole[len(opening) :]) == rest


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_cut_keeps_the_opening_that_fits(request, name):
    tokens = load(request.getfixturevalue(name)).tokens
    text = "The zookeeper met a naïve 医生 at the door. " * 3
    for length in range(3, 30):
        kept = tokens.cut(text, length)
        assert text.startswith(kept) and length - 3 <= len(tokens.encode(kept)) <= length
    assert tokens.cut(text, 1000) == text
