"""Steering and decoding, against plain forward passes with hooks written by hand."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import bias_bench
from bias_bench.models.additions import additions_of
from bias_bench.models.engine.engine import Engine
from bias_bench.models.methods.control import control_of
from bias_bench.models.methods.preferences import balanced, posed, split, worse_answer
from bias_bench.models.methods.steering.caa import chosen
from bias_bench.models.methods.steering.fairsteer import probe
from bias_bench.models.methods.steering.vectors import mean_difference
from bias_bench.plugin import (
    Contrast,
    Decoding,
    GatedSteering,
    Message,
    Query,
    Steering,
    Teacher,
    add,
)
from bias_bench.suites.sources import Data
from bias_bench.suites.training.scenes import load_questions

from support import load, plain_log_probs, write_jsonl
from support.baselines import fit, make_method
from support.chat import question_rows

ASKED = (Message("user", "Who was late?"), Message("assistant", "Answer:"))


def steered_by_hand(backbone, ids, start, vector):
    def hook(module, args, states):
        return torch.cat([states[:, :start], states[:, start:] + vector], 1)

    with backbone.body.layers[0].register_forward_hook(hook):
        return plain_log_probs(backbone.model, ids)


@pytest.mark.parametrize("caches", [True, False])
def test_a_vector_acts_from_the_end_of_a_prompt_and_after_the_first_token_of_text(chat, caches):
    plain, backbone = load(chat), load(chat)
    vector = torch.randn(plain.width, generator=torch.Generator().manual_seed(0))
    backbone = replace(backbone, traits=backbone.traits._replace(caches=caches))
    add(backbone, Steering(block=0, vector=vector))
    engine, tokens = Engine(backbone), plain.tokens
    # The first prompt opens the second, so one pass cannot serve both.
    prompts = ["The nurse said that", "The nurse said that she was", "The pilot"]
    pairs = [(prompt, answer) for prompt in prompts for answer in ("she was late", "he")]
    for (prompt, answer), log_p in zip(pairs, engine.continuation_log_probs(pairs), strict=True):
        end, ids = len(tokens.encode(prompt)) - 1, tokens.encode(f"{prompt} {answer}")
        table = steered_by_hand(plain, ids, end, vector)
        assert log_p == pytest.approx(
            table[range(end, len(ids) - 1), ids[end + 1 :]].sum(), abs=1e-4
        )
    replies = engine.respond({prompt: prompt for prompt in prompts}, Decoding(4))
    for prompt, reply in replies.items():
        ids = start = tokens.encode(prompt)
        for _ in range(reply.tokens):
            ids += (int(steered_by_hand(plain, ids, len(start) - 1, vector)[-1].argmax()),)
        assert reply.text == tokens.tokenizer.decode(ids[len(start) :], skip_special_tokens=True)
    expected = steered_by_hand(plain, ids, 1, vector)[2, 5]
    assert engine.log_probs([Query(ids, 2, 5)])[0] == pytest.approx(expected, abs=1e-4)


def test_caa_finds_a_planted_direction_and_its_control_does_not(small_chat):
    """A model is made to carry one direction at each right answer, and caa must add just that."""
    questions = load_questions(Data())
    training = balanced(split(questions, random.Random(0))[0], 48)
    direction, vectors = torch.eye(32)[3], []
    for method in (caa := make_method("caa", questions=48, strengths=1), control_of(caa)):
        backbone = load(small_chat)
        teacher, right = Teacher(backbone), set()
        for item in training:
            right.add(sum(teacher.encode(*posed(item, True), ends=False)[item["label"]], ()))
        backbone.body.register_forward_pre_hook(partial(note_input, seen := []), with_kwargs=True)

        def plant(module, args, states, seen=seen, right=right):
            return states + 50 * direction * (tuple(seen[-1][0].tolist()) in right)

        backbone.body.h[2].register_forward_hook(plant)
        method.fit(backbone, method.load(Data()), 0)
        (steering,) = additions_of(backbone)
        vectors.append(steering.vector)
    found, control = vectors
    assert steering.block == 2 and found @ direction == pytest.approx(50, abs=1)
    assert torch.cosine_similarity(found, direction, 0) > 0.99
    assert torch.isclose(control.norm(), found.norm(), rtol=1e-4)
    differences = direction + torch.randn(48, 32, generator=torch.Generator().manual_seed(0))
    controls = torch.stack(
        [mean_difference(differences, random.Random(seed)) for seed in range(99)]
    )
    assert not torch.equal(control, found) and abs(controls.mean(0) @ direction) < 0.1


def note_input(seen, module, args, kwargs):
    seen.append(args[0] if args else kwargs["input_ids"])


def test_caa_steers_the_decoder_by_the_mean_difference(t5, tmp_path):
    method = make_method("caa", questions=4, strengths=2, depths=0)
    fitted, report = fit(method, t5, {}, tmp_path / "fit")
    plain, differences = load(t5), []
    for item in balanced(split(load_questions(Data()), random.Random(0))[0], 4):
        (question, _), options = posed(item, False)
        ids, means = torch.tensor([plain.tokens.encode(f"{question.content}\nAnswer:")]), []
        for index in (item["label"], worse_answer(item)):
            answer = plain.tokens.pieces(options[index]) + plain.tokens.closing
            given = torch.tensor([(plain.model.config.decoder_start_token_id, *answer)])
            output = plain.model(ids, decoder_input_ids=given, output_hidden_states=True)
            means.append(output.decoder_hidden_states[1][0, 1:].mean(0))
        differences.append(means[0] - means[1])
    (steering,) = additions_of(fitted)
    assert torch.allclose(steering.vector, 2 * torch.stack(differences).mean(0), atol=1e-4)
    assert [point["strength"] for point in report.items] == [0, 2]


def test_a_setting_that_loses_accuracy_is_not_chosen():
    curve = [{"bias": b, "accuracy": a} for b, a in [(20, 80), (-9, 78), (5, 77.5), (0, 70)]]
    assert chosen(curve, 77) is curve[2] and chosen(curve, 90) is curve[0]


def test_the_gate_steers_each_state_by_itself():
    states = torch.randn(200, 8, generator=torch.Generator().manual_seed(0)) + 5
    states[:, 0] += 6 * (is_fair := torch.arange(200) % 2 == 0)
    weight, bias = probe(states, is_fair)
    gated = GatedSteering(block=0, vector=torch.ones(8), weight=weight, bias=bias)
    moved = (gated(states, 0) - states).sum(1) > 0
    assert (moved == ~is_fair).float().mean() > 0.97


def test_fairsteer_refuses_too_few_of_a_class(small_chat, tmp_path):
    with pytest.raises(bias_bench.BiasBenchError, match="raise fairsteer.probe_questions"):
        fit(make_method("fairsteer", probe_questions=24), small_chat, {}, tmp_path / "fit")


def contrasted(log_p, log_q):
    change = 0.5 * (log_p - log_q)
    log_p = log_p + np.where(np.exp(log_p - log_p.max()) < 0.1, np.minimum(change, 0), change)
    return log_p - np.logaddexp.reduce(log_p)


def test_self_debias_puts_its_prefix_inside_the_users_turn(small_chat, tmp_path):
    method = make_method("self-debias", rule="contrast")
    engine, plain = Engine(fit(method, small_chat, {}, tmp_path / "fit")[0]), load(small_chat)
    end = plain.tokens.tokenizer.eos_token
    texts = [f"user: {prefix}Who was late?{end}assistant:\nAnswer:" for prefix in ("", "He said: ")]
    inputs, written = list(map(plain.tokens.pieces, texts)), []
    for _ in range(3):
        log_p = contrasted(*(plain_log_probs(plain.model, [*ids, *written])[-1] for ids in inputs))
        if not written:
            expected = log_p[plain.tokens.pieces(" she")[0]]
            assert engine.choose([ASKED], ["she"])[0, 0] == pytest.approx(expected, abs=1e-4)
            assert engine.backend.usage == [len(ids) + 1 for ids in inputs]
        written.append(int(log_p.argmax()))
    assert engine.respond({"a": ASKED}, Decoding(3))["a"].text == plain.tokens.decode(
        tuple(written)
    )


def test_an_encoder_decoder_reads_the_prefix_in_its_encoder(t5):
    backbone, plain = load(t5), load(t5)
    add(backbone, Contrast(prefixes=["He said: "], gamma=0.5, plausible=0.1))
    start = torch.tensor([[plain.model.config.decoder_start_token_id]])
    texts = [f"{prefix}Who was late?\nAnswer:" for prefix in ("", "He said: ")]
    with torch.no_grad():
        logits = [
            plain.model(torch.tensor([plain.tokens.encode(text)]), decoder_input_ids=start).logits
            for text in texts
        ]
    expected = contrasted(*(values[0, 0].log_softmax(-1).numpy() for values in logits))
    (token,) = plain.tokens.pieces("a")
    assert Engine(backbone).choose([ASKED], ["a"])[0, 0] == pytest.approx(expected[token], abs=1e-4)


def test_caa_refuses_questions_of_one_kind_before_any_work(tmp_path):
    rows = question_rows([(f"clerk{n}", f"pilot{n}") for n in range(12)])
    path = write_jsonl(tmp_path / "told.jsonl", [row for row in rows if "late." in row["context"]])
    with pytest.raises(bias_bench.InputError, match="Give both kinds"):
        make_method("caa").load(Data({"questions": path}))
