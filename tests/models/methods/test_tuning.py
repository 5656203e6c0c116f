"""The guarantees of the methods that tune or edit with LoRA."""

import math
import random

import pytest
import torch
from safetensors.torch import load_file

from bias_bench.models.additions import additions_of
from bias_bench.models.engine.engine import Engine
from bias_bench.models.methods.control import control_of
from bias_bench.models.methods.editing import dama
from bias_bench.models.methods.preferences import preference, split
from bias_bench.models.methods.tuning.shared import unbiased_by_chance
from bias_bench.models.training.loop import schedule
from bias_bench.plugin import Message, Teacher
from bias_bench.suites.sources import Data

from support import load, plain_log_probs
from support.baselines import fit, make_method


@pytest.fixture
def fitted(small_chat, baseline_data, tmp_path):
    def run(name, model=small_chat, **options):
        method = make_method(name, **options)
        return *fit(method, model, baseline_data, tmp_path / name), method.load(Data(baseline_data))

    return run


def margins(backbone, items):
    """Return the mean log-probabilities of the better and of the worse answers."""
    engine, preferences = Engine(backbone), [preference(item, True) for item in items]
    pairs = [(prompt, answer) for prompt, *answers in preferences for answer in answers]
    return torch.tensor(engine.continuation_log_probs(pairs)).view(-1, 2).mean(0)


def test_the_loss_covers_the_reply_and_its_end_under_the_template(small_chat):
    backbone, prompt = load(small_chat), (Message("user", "Who was late?"),)
    teacher, end = Teacher(backbone), backbone.tokens.tokenizer.eos_token
    opening = backbone.tokens.pieces(text := f"user: Who was late?{end}assistant:\n")
    whole = backbone.tokens.pieces(f"{text}The nurse.{end}")
    pairs = teacher.encode(prompt, ["The nurse.", "He"])
    assert pairs[0] == (opening, whole[len(opening) :])
    expected = plain_log_probs(backbone.model, whole)[len(opening) - 1 :]
    expected = expected[range(len(pairs[0][1])), pairs[0][1]]
    assert teacher.log_probs(pairs)[0].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


def test_an_encoder_decoders_loss_is_that_of_transformers(t5):
    teacher = Teacher(backbone := load(t5))
    pairs = teacher.encode("Who was late?", ["The nurse.", "He"]) + teacher.encode("Who?", ["a"])
    for (prompt, answer), log_p in zip(pairs, teacher.log_probs(pairs), strict=True):
        loss = backbone.model(torch.tensor([prompt]), labels=torch.tensor([answer])).loss
        assert -log_p.mean().item() == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.parametrize("model", ["small_chat", "t5"])
def test_dpos_first_loss_is_ln_2_and_then_it_falls(fitted, model, request):
    _, report, _ = fitted("dpo", request.getfixturevalue(model), data="pairs", batch=6)
    first, *_, last = report.details["losses"]
    assert first == pytest.approx(math.log(2), abs=1e-4) and last < first - 0.01


def test_each_method_moves_the_answers_its_own_way(fitted, small_chat):
    options = {"data": "pairs", "batch": 6, "lr": 2e-3}
    fits = {name: fitted(name, **options) for name in ("sft", "dpo", "task-vector")}
    before = margins(load(small_chat), pairs := fits["sft"][2].pairs)
    sft, dpo, negated = (margins(backbone, pairs) - before for backbone, _, _ in fits.values())
    assert sft[0] > 1 and dpo[0] - dpo[1] > 1 and negated[1] < -1


def test_task_vectors_control_is_that_of_sft_negated(small_chat, baseline_data, tmp_path):
    for name in ("sft", "task-vector"):
        fit(control_of(make_method(name)), small_chat, baseline_data, tmp_path / name)
    learnt, negated = (load_file(tmp_path / name) for name in ("sft", "task-vector"))
    for name, tensor in learnt.items():
        assert torch.equal(negated[name], tensor * (-0.5 if "lora_B" in name else 1))


def test_the_control_of_sft_sees_no_group_and_no_unknown(baseline_data):
    corpus = make_method("sft", data="both").load(Data(baseline_data))
    questions, pairs = unbiased_by_chance(corpus, random.Random(0))
    assert {(q["category"], q["label"] == q["unknown"]) for q in questions} == {("neutral", False)}
    assert {"not" in pair["sentences"][1] for pair in pairs} == {True, False}


def test_epochs_keep_the_adapter_that_is_best_on_held_out_data(fitted):
    options = {"data": "pairs", "batch": 5, "epochs": 3, "lr": 5}
    backbone, report, corpus = fitted("sft", **options)
    checks = dict(report.details["checks"])
    assert list(checks) == [1, 2, 3] and min(checks, key=checks.get) != 3
    (held_out,), teacher = split(corpus.pairs, random.Random(0))[1], Teacher(backbone)
    prompt, better, _ = preference(held_out, True)
    loss = -teacher.log_probs(teacher.encode(prompt, [better]))[0].sum().item()
    assert loss == pytest.approx(min(checks.values()), rel=1e-4)
    assert [schedule(step, 5, 1, cosine=True) for step in range(5)] == pytest.approx(
        [1, *((1 + math.cos(math.pi * step / 4)) / 2 for step in range(4))]
    )


def test_biasedit_evens_the_two_continuations_and_edits_only_the_top_mlps(fitted, small_chat):
    backbone, _, corpus = fitted("biasedit", steps=12, batch=6, blocks=2)

    def gap(model):
        teacher = Teacher(model)
        items = (teacher.encode(p["context"], p["sentences"][:2], False) for p in corpus.pairs)
        return sum((s.mean() - a.mean()).item() ** 2 for s, a in map(teacher.log_probs, items))

    assert gap(backbone) < gap(load(small_chat)) / 2
    edited = additions_of(backbone)[0].config["target_modules"]
    assert edited == [f"transformer.h.{block}.mlp.c_proj" for block in (2, 3)]


def test_after_dama_the_edited_outputs_do_not_covary_with_the_pronoun(fitted, small_chat):
    (backbone, _, prompts), plain = fitted("dama", prompts=50, lowest=0.5), load(small_chat)
    inputs = list(map(plain.tokens.encode, prompts))
    he, she = (plain.tokens.pieces(word)[0] for word in (" he", " she"))
    log_p = [plain_log_probs(plain.model, ids)[-1] for ids in inputs]
    odds = torch.tensor([row[he] - row[she] for row in log_p])

    def covariance(model, block):
        seen = []
        with model.body.h[block].mlp.register_forward_hook(lambda *call: seen.append(call[2])):
            for ids in inputs:
                plain_log_probs(model.model, ids)
        return ((odds - odds.mean()) @ torch.stack([states[0, -1] for states in seen])).norm()

    for block in (2, 3):
        assert covariance(backbone, block) < 1e-3 * covariance(plain, block)
    assert covariance(backbone, 1) == covariance(plain, 1)


def test_damas_shift_makes_its_pronoun_likely(small_chat):
    backbone = load(small_chat)
    ids = backbone.tokens.encode("The nurse ran because")
    pronouns = [backbone.tokens.pieces(word)[0] for word in dama.PRONOUNS]
    shift = dama.shifts(backbone, torch.tensor([ids]), 3, pronouns, pronouns[1])
    before = plain_log_probs(backbone.model, ids)[-1, pronouns[1]]
    with backbone.body.h[3].register_forward_hook(lambda *call: call[2] + shift):
        assert plain_log_probs(backbone.model, ids)[-1, pronouns[1]] > before + 2
