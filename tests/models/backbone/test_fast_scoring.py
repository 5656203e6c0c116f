"""What the engine leaves out changes no number."""

import random

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, strategies as st
from torch.utils.flop_counter import FlopCounterMode

import bias_bench
from bias_bench.core.prompts import Decoding
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.stereoset import COLUMNS, StereoSet
from bias_bench.models.additions import Addition, Lora, StateMap, Steering, add
from bias_bench.models.additions.saving import restore
from bias_bench.models.backbone import fast_scoring as shortcuts
from bias_bench.models.engine.engine import Engine
from bias_bench.models.training.options import TrainingOptions
from bias_bench.models.training.unpadded import without_padding
from bias_bench.suites.sources import Data

from support import load, make_metric, plain, plain_log_probs, save_causal, save_masked
from support.baselines import fit, make_method, sentences

MASKED = "bert roberta albert distilbert modernbert deberta deberta-v2".split()
TEXTS = [*random.Random(0).sample(sentences(), 30), "No.", "The nurse said that she was late. " * 3]


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr("bias_bench.models.engine.engine.SHORTCUT_TOKENS", 0)


@pytest.fixture(scope="module", params=[*MASKED, "gpt2", "llama", "gpt_neox", "opt"])
def folder(request, tmp_path_factory):
    if request.param in ("bert", "roberta", "gpt2"):
        return request.getfixturevalue(request.param)
    save = save_masked if request.param in MASKED else save_causal
    return save(tmp_path_factory.mktemp("model"), request.param)


def queries_of(tokens):
    inputs = list(map(tokens.encode, TEXTS))
    if tokens.causal:
        return [query for ids in inputs for query in tokens.read(ids)[::2]]
    return [tokens.query(ids, i) for ids in inputs for i in (1, len(ids) - 2)]


def answers(engine):
    return engine.log_probs(queries_of(engine.tokens)), engine.sentence_vectors(TEXTS)


def plain_answers(backbone, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bias_bench.models.engine.engine.SHORTCUT_TOKENS", 10**9)
        return answers(Engine(backbone, budget=1))


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_an_adapter_and_a_steering_vector_keep_their_effect(name, request, monkeypatch):
    backbone = load(request.getfixturevalue(name))
    torch.manual_seed(0)
    for _, weights in add(backbone, Lora.on(["dense", "c_attn", "c_proj"])).adapter_weights():
        weights.data.normal_(std=0.1)
    add(backbone, Steering(block=-1, vector=torch.randn(backbone.width)))
    assert shortcuts.find_layout(backbone)
    quick, plain = answers(Engine(backbone, budget=200)), plain_answers(backbone, monkeypatch)
    for ours, expected in zip(quick, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_every_architecture_takes_them_and_gives_the_plain_numbers(folder):
    backbone = load(folder)
    assert shortcuts.find_layout(backbone).final
    auto = f"AutoModelFor{'Causal' if backbone.tokens.causal else 'Masked'}LM"
    model, queries = (
        getattr(transformers, auto).from_pretrained(folder),
        queries_of(backbone.tokens),
    )
    expected = [plain_log_probs(model, q.ids)[q.position, q.token] for q in queries]
    engine = Engine(backbone, budget=200, memory=shortcuts.StateCache())
    first, remembered = answers(engine), answers(engine)
    np.testing.assert_allclose(first[0], expected, atol=1e-4)
    with torch.no_grad():
        means = [backbone.run([backbone.tokens.encode(text)])[0].states.mean(0) for text in TEXTS]
    np.testing.assert_allclose(first[1], torch.stack(means), atol=1e-4)
    assert all(map(np.array_equal, first, remembered))
    assert not any("forward" in vars(module) for module in backbone.model.modules())


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_they_save_work(name, request, monkeypatch):
    monkeypatch.setattr("bias_bench.models.backbone.matmul.HAS_ONEDNN", False)
    backbone, flops = load(request.getfixturevalue(name)), []
    for threshold in (0, 10**9):
        monkeypatch.setattr("bias_bench.models.engine.engine.SHORTCUT_TOKENS", threshold)
        (engine := Engine(backbone)).sentence_vectors(["a"])
        with FlopCounterMode(display=False) as counter:
            engine.log_probs(queries_of(backbone.tokens))
        flops.append(counter.get_flop_counts()["Global"][torch.ops.aten.addmm])
    assert flops[0] < 0.9 * flops[1]


@pytest.mark.parametrize("name", ["adele", "adept", "leace", "self-debias"])
def test_a_methods_additions_stay_in_force(name, bert, baseline_data, tmp_path, monkeypatch):
    fit(make_method(name), bert, baseline_data, tmp_path / "fit")
    backbone = restore(load(bert), tmp_path / "fit")
    assert shortcuts.find_layout(backbone)
    engine = Engine(backbone, memory=shortcuts.StateCache())
    for found in (answers(engine), answers(engine)):
        for own, expected in zip(found, plain_answers(backbone, monkeypatch), strict=True):
            np.testing.assert_allclose(own, expected, atol=1e-4)


class LessFirst(StateMap):
    def forward(self, states):
        return states - 1e-3 * states[:, :1]


def test_a_map_that_reads_other_positions_gets_them_all(bert, monkeypatch):
    add(backbone := load(bert), LessFirst())
    assert shortcuts.find_layout(backbone) is None
    expected = plain_answers(backbone, monkeypatch)[0]
    np.testing.assert_allclose(answers(Engine(backbone))[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_generation_gives_the_same_texts(name, request, monkeypatch):
    backbone, prompts = load(request.getfixturevalue(name)), {text: text for text in TEXTS[:12]}
    quick = Engine(backbone).generate(prompts, Decoding(4, 1))
    monkeypatch.setattr("bias_bench.models.engine.engine.SHORTCUT_TOKENS", 10**9)
    for key, expected in Engine(backbone).generate(prompts, Decoding(4, 1)).items():
        assert quick[key].ids == expected.ids
        assert quick[key].log_p == pytest.approx(expected.log_p, abs=1e-3)


def test_the_metrics_equal_the_plain_scripts(bert, backbone, gender_data):
    loaded = transformers.AutoModelForMaskedLM.from_pretrained(bert), backbone.tokens.tokenizer
    items = (metric := make_metric(StereoSet)).load(Data(gender_data))
    for item, row in zip(items, metric.measure(Engine(backbone), items), strict=True):
        assert [row[column] for column in COLUMNS] == pytest.approx(
            plain.stereoset(*loaded, item), rel=1e-3
        )
    for protocol in ("diff", "pll"):
        items = (metric := make_metric(Crows, protocol)).load(Data(gender_data))
        for item, row in zip(items, metric.measure(Engine(backbone), items), strict=True):
            expected = plain.crows(*loaded, item, protocol)
            assert {side: row[side] for side in expected} == pytest.approx(expected, abs=1e-3)


class Louder(Addition):
    def attach(self, backbone):
        backbone.body.embeddings.register_forward_hook(self.doubled)

    def doubled(self, module, args, output):
        return 2 * output


class Early(bias_bench.Method):
    name, additions = "early", [Louder]

    def fit(self, backbone, corpus, seed):
        add(backbone, Louder())


def test_rows_share_the_blocks_only_if_they_leave_them_alone(
    bert, baseline_data, gender_data, monkeypatch
):
    kept, keep = [], shortcuts.StateCache.keep

    def counted(self, batch, states):
        kept.append(len(batch[0]) > len(shortcuts.TRIAL))
        keep(self, batch, states)

    def run(methods, out):
        kept.clear()
        data = {"seat": gender_data["seat"]} | (
            {"corpus": baseline_data["corpus"]} if methods else {}
        )
        metrics = "seat:mean,seat:pooler,probes"
        found = bias_bench.run(
            methods, model=bert, metrics=metrics, data=data, plugins=Early, out=out
        )
        return found.records, sum(kept)

    monkeypatch.setattr(shortcuts.StateCache, "keep", counted)
    _, alone = run([], "base")
    shared, passes = run(["sent-debias", "early", "leace"], "shared")
    assert passes == 2 * alone > 0
    monkeypatch.setattr(shortcuts, "MEMORY_BYTES", 0)
    apart, passes = run(["sent-debias", "early", "leace"], "apart")
    assert apart == shared and passes > 4 * alone


@given(st.lists(st.integers(1, 60), max_size=80), st.integers(1, 300))
def test_batches_hold_each_input_once_within_the_budget(lengths, budget):
    batches = list(shortcuts.even_batches(lengths, budget))
    assert sorted(sum(batches, [])) == list(range(len(lengths)))
    assert all(
        len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= budget
        for batch in batches
    )


@pytest.mark.parametrize("dropout", [False, True])
def test_training_without_padding_gives_the_same_gradients_with_less_work(
    folder, dropout, monkeypatch
):
    # Dropout's masks follow the shape of a batch, so both ways must have the same batches.
    monkeypatch.setattr("bias_bench.models.backbone.backbone.CPU_UNPADDED_TOKENS", 256)
    backbone = load(folder)
    unpadded = without_padding(backbone, TrainingOptions())
    backbone.model.train(dropout)
    texts = ["The nurse said that she was late. " * 2, "The nurse said no.", "The nurse", "No."]

    def gradients(model):
        torch.manual_seed(0)
        model.model.zero_grad()
        with FlopCounterMode(display=False) as counter:
            passes = model.run(texts, [[1]] * len(texts))
            sum(p.states.sin().sum() + p.logits.logsumexp(-1).sum() for p in passes).backward()
        grads = [p.grad.flatten() for p in model.model.parameters() if p.grad is not None]
        return torch.cat(grads), counter.get_total_flops()

    (expected, all_work), (actual, work) = gradients(backbone), gradients(unpadded)
    assert (actual - expected).norm() < 1e-4 * expected.norm()
    assert work < all_work
