"""The invariants of the baselines that train."""

import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from safetensors.torch import load_file
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax

from bias_bench.models.additions import Adapters, add
from bias_bench.models.methods.baselines import adept, auto_debias, context_debias, mabel
from bias_bench.models.methods.baselines.shared.pool_data import Batch, Occurrence
from bias_bench.models.methods.baselines.shared.pool_trainer import PoolTrainer
from bias_bench.models.methods.control import control_of
from bias_bench.models.runtime.seeding import seeded
from bias_bench.suites.sources import Data

from support import load, plain_log_probs, save_causal, save_masked
from support.baselines import fit, for_bias_type, make_method, outputs


@pytest.fixture
def fitted(bert, baseline_data, tmp_path):
    def call(name, model=bert, **options):
        tuned, report = fit(make_method(name, **options), model, baseline_data, tmp_path / "fit")
        return tuned, report, load_file(tmp_path / "fit")

    return call


@pytest.fixture
def trainer(bert, baseline_data):
    method = make_method("context-debias")
    return PoolTrainer(method, load(bert), method.load(Data(baseline_data)))


def test_context_debias_starts_with_no_regulariser(trainer):
    assert trainer.loss(Batch(False, trainer.corpus.train[0][:5])) == 0


def test_context_debias_squares_before_it_averages():
    v = torch.eye(4)[:2, None].expand(2, 3, 4)
    orthogonal, along = torch.eye(4)[2:, None].expand(2, 3, 4), 2 * v[:1]
    assert context_debias.bias_loss(orthogonal, v) == 0
    assert context_debias.bias_loss(torch.cat([along, -along]), v) == 4
    assert context_debias.bias_loss(torch.cat([along, -along]), v, "mean") == 0


@pytest.mark.parametrize("model", ["bert", "roberta", "gpt2"])
def test_a_words_state_is_that_of_its_own_tokens_whatever_the_batch(model, request, baseline_data):
    method, backbone = make_method("context-debias"), load(request.getfixturevalue(model))
    trainer = PoolTrainer(method, backbone, corpus := method.load(Data(baseline_data)))
    examples = corpus.train[-1][:40]
    lengths = set()
    for one, found in zip(examples, trainer.states(examples), strict=True):
        encoded = (tokens := backbone.tokens).tokenizer(one.text, return_tensors="pt")
        ends = (len(tokens.opening + tokens.pieces(one.text[:i].rstrip())) for i in one.span)
        places = list(range(*ends))
        layers = backbone.model(encoded.input_ids, output_hidden_states=True).hidden_states
        assert torch.allclose(found.word, torch.cat(layers)[:, places].mean(1), atol=1e-4)
        lengths.add(len(places))
    assert len(lengths) > 1


def test_the_pools_follow_the_paper(tmp_path, baseline_data):
    lines = ["He met a nurse.", "He met her.", "The nurse saw a pilot and a nurse."]
    (path := tmp_path / "more.txt").write_text(
        "\n".join([baseline_data["corpus"].read_text(), *lines])
    )
    pools = make_method("context-debias").load(Data(baseline_data | {"corpus": path}))
    male, female, targets = (a + b for a, b in zip(pools.train, pools.held_out, strict=True))
    assert [[example for example in pool if example.text in lines] for pool in (male, female)] == [
        [Occurrence(lines[0], (0, 2))],
        [],
    ]
    assert sorted(target.span for target in targets if target.text in lines)[::2] == [
        (4, 9),
        (16, 21),
    ]
    assert not {x.text for p in pools.train for x in p} & {
        x.text for p in pools.held_out for x in p
    }


def test_an_epoch_draws_equally_from_each_pool(baseline_data):
    method = make_method("adept", "race", steps=None, epochs=2, batch=4)
    corpus = method.load(Data(for_bias_type(baseline_data, "race")))
    drawn = [batch for step in method.drawn(corpus, 0) for batch in step]
    pools = [
        next(i for i, p in enumerate(corpus.train) if set(x.examples) <= set(p)) for x in drawn
    ]
    assert Counter(pools[:12]) == Counter(pools[12:]) == dict.fromkeys(range(4), 3)
    assert [i for i, batch in enumerate(drawn) if batch.starts_epoch] == [0, 12]
    assert [batch.is_target for batch in drawn] == [pool == 3 for pool in pools]


def test_the_model_that_checks_best_is_kept(fitted, monkeypatch):
    values = iter([2.0, 1.0, 3.0])
    states = []

    def held_out_loss(self):
        states.append(outputs(self.backbone)["vectors"])
        return next(values)

    monkeypatch.setattr(PoolTrainer, "held_out_loss", held_out_loss)
    tuned, report, _ = fitted("context-debias", steps=9, check_every=3)
    assert [torch.equal(outputs(tuned)["vectors"], state) for state in states] == [
        False,
        True,
        False,
    ]
    assert "step 6 checked best" in report.notes


@pytest.mark.parametrize(("name", "lr"), [("context-debias", 1e-3), ("adept", 0.1)])
def test_the_held_out_loss_falls(name, lr, fitted):
    options = {"rho": 3, "beta": 0} if name == "adept" else {}
    checks = fitted(name, steps=41, check_every=10, lr=lr, **options)[1].details["checks"]
    assert [step for step, _ in checks] == [10, 20, 30, 40, 41] and checks[-1][1] < checks[0][1]


@given(st.integers(0, 999), st.sampled_from([0.01, 1, 15]))
def test_adepts_loss_is_the_mean_js_in_bits(seed, rho):
    rng = np.random.default_rng(seed)
    e, a = 5 * rng.normal(size=(6, 8)), 5 * rng.normal(size=(3, 8))
    log_p = adept.log_distance_distributions(torch.tensor(e), torch.tensor(a), rho)
    p = softmax([[-np.sum((x - y) ** 2) / (2 * rho**2) for y in e] for x in a], axis=1)
    expected = np.mean([jensenshannon(p[g - 1], p[g], base=2) ** 2 for g in range(3)])
    assert log_p.exp().sum(1).numpy() == pytest.approx(1)
    assert adept.bias_loss(log_p) == pytest.approx(expected, abs=1e-7) and expected <= 1 + 1e-9
    assert adept.bias_loss(log_p[[0, 0]]) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize(("name", "own"), [("adept", "keys"), ("adele", "up")])
def test_only_the_addition_trains(name, own, fitted):
    _, _, first = fitted(name, lr=1e-12)
    first = {key: tensor.clone() for key, tensor in first.items()}
    _, _, saved = fitted(name)
    assert all(key.startswith("additions.0.") for key in saved)
    assert not torch.allclose(saved[f"additions.0.{own}"], first[f"additions.0.{own}"], atol=1e-4)


def test_idle_adapters_change_nothing(bert, backbone):
    add(own := load(bert), Adapters.idle(own, 4))
    assert torch.equal(outputs(own)["probabilities"], outputs(backbone)["probabilities"])


def test_auto_debias_has_the_worked_divergences():
    log_p = torch.tensor([[[0.999, 0.001], [0.001, 0.999]]]).log()
    assert auto_debias.divergence(log_p).item() == pytest.approx(0.685, abs=1e-3)
    assert auto_debias.divergence(log_p, "reversed").item() == pytest.approx(2.761, abs=1e-3)


@given(st.integers(0, 999), st.sampled_from([2, 3]))
def test_auto_debias_loss_is_symmetric_and_bounded(seed, members):
    rng = torch.Generator().manual_seed(seed)
    log_p = (30 * torch.randn(5, members, 7, generator=rng).double()).log_softmax(-1)
    found = auto_debias.divergence(log_p)
    assert torch.allclose(found, auto_debias.divergence(log_p.flip(1)))
    assert found.max() <= math.log(2) + 1e-9
    assert auto_debias.divergence(log_p[:, [0, 0]]).abs().max() < 1e-9


def test_the_search_keeps_the_best_k_of_each_length():
    options = auto_debias.AutoDebiasOptions(beam=2, length=3, tries="all")
    found = auto_debias.beam_search(
        lambda prompts: [float(prompt.replace(" ", "")) for prompt in prompts],
        "1357",
        options,
        random.Random(),
    )
    assert list(found) == ["7", "5", "7 7", "7 5", "7 7 7", "7 7 5"]


@pytest.mark.parametrize("model", ["bert", "roberta"])
def test_a_prompt_is_read_as_the_tokenizer_reads_it(model, request):
    backbone = load(request.getfixturevalue(model))
    found = auto_debias.mask_logits(backbone, [("was a", ("he", "old woman"))], ".", 99)[0]
    for word, logits in zip(("he", "old woman"), found, strict=True):
        text = f"{word} was a nurse."
        masked = backbone.tokens.mask(text, [(len(text) - 6, len(text) - 1)])
        expected = plain_log_probs(backbone.model, masked.ids)[masked.positions[0]]
        np.testing.assert_allclose(logits.log_softmax(-1).detach(), expected, atol=1e-4)


@pytest.mark.parametrize("prompts", ["search", "published"])
def test_auto_debias_brings_the_groups_answers_together(prompts, fitted):
    _, report, _ = fitted("auto-debias", steps=20, lr=1e-3, prompts=prompts)
    assert report.details["losses"][-1] < report.details["losses"][0] / 3
    assert len(report.items) == (4 if prompts == "search" else 0)


def test_mabels_losses_equal_their_definitions():
    s = 20 * torch.rand(6, 6, generator=torch.Generator().manual_seed(0)).double()
    none = torch.zeros(6, 6, dtype=bool)
    assert mabel.l_cl(s, none) == pytest.approx(
        torch.nn.functional.cross_entropy(s, torch.arange(6))
    )
    squares = [[(s[i, j] - s[i + 3, j + 3]) ** 2 for j in range(3)] for i in range(3)]
    assert mabel.l_al(s) == pytest.approx(np.sum(squares) / 3)
    assert mabel.l_al(s, "diagonal") == pytest.approx(np.trace(squares) / 3)
    assert mabel.l_al(s[:3, :3].repeat(2, 2)) == 0


def test_mabel_counts_no_duplicate_as_a_negative():
    same = torch.tensor(mabel.repeats(["a", "a"]))
    assert mabel.l_cl(torch.ones(2, 2), same) == 0
    assert mabel.l_cl(torch.ones(2, 2), ~torch.ones_like(same)) == pytest.approx(math.log(2))


def test_mabel_trains_on_gendered_entailments_and_keeps_the_pooler(bert, baseline_data, tmp_path):
    data = {"snli": baseline_data["snli"]}
    rows = (method := make_method("mabel")).load(Data(data)).rows
    assert ("The man went home.", "The woman went home.", "A man left.", "A woman left.") in rows
    assert len(rows) == 12 and not any(
        "woman went home" in row[0] or "dog" in row[0] for row in rows
    )
    _, report = fit(method, bert, data, tmp_path / "fit")
    assert "28 rows stand in" in report.sample
    assert not any("pooler" in name for name in load_file(tmp_path / "fit"))


@pytest.mark.parametrize("join", [1, 3])
@pytest.mark.parametrize("bias_type", ["gender", "religion"])
def test_cda_shows_each_group_equally_often_and_its_control_swaps_nothing(
    bias_type, join, tmp_path, baseline_data
):
    lines = [f"The {w} left at {n}." for n in range(9) for w in ("man", "jewish", "dog")]
    (path := tmp_path / "skewed.txt").write_text("\n".join(lines))
    method = make_method("cda", bias_type, batch=6, join=join)
    corpus = method.load(Data(for_bias_type(baseline_data, bias_type) | {"corpus": path}))
    steps = method.schedule(corpus, 0, swapped=True).batches
    control = method.training_schedule(None, corpus, 0).batches
    words = ["man", "woman"] if bias_type == "gender" else ["jewish", "christian", "muslim"]
    for step, plain in zip(steps, control, strict=True):
        counts, unswapped = (Counter(" ".join(texts).split()) for texts in (step, plain))
        assert {counts[word] for word in words} == {6 * join // len(words)} and not counts["dog"]
        assert unswapped[words[0]] == 6 * join


def test_parts_of_a_batch_add_up_to_the_whole(fitted):
    whole, parts = (fitted("cda", part=part, lr=1e-3)[1].details["losses"] for part in (32, 5))
    assert parts == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize(
    ("architecture", "rates"),
    [
        ("bert", {"embeddings.dropout": 0.2, "self.dropout": 0.15, "output.dropout": 0.2}),
        ("distilbert", {"attention.dropout": 0.15, "ffn.dropout": 0.2}),
        ("albert", {"embeddings.dropout": 0.05, "attention_dropout": 0.05}),
        ("gpt2", {"drop": 0.15, "attn_dropout": 0.15, "resid_dropout": 0.15}),
    ],
)
def test_the_dropout_layers_carry_the_rates(architecture, rates, fitted, tmp_path):
    folder = (save_causal if architecture == "gpt2" else save_masked)(tmp_path / "m", architecture)
    tuned, _, _ = fitted("dropout", folder, lr=1e-30)
    for ending, rate in rates.items():
        assert {x.p for name, x in tuned.model.named_modules() if name.endswith(ending)} == {rate}
    assert torch.allclose(outputs(tuned)["probabilities"], outputs(load(folder))["probabilities"])


def test_dropout_differs_from_its_control_by_its_rates_alone(fitted, bert, baseline_data):
    method = make_method("dropout")
    with seeded(0):
        control = control_of(method).fit(load(bert), method.load(Data(baseline_data)), 0).details
    own_rates, higher = (fitted("dropout", hidden=x, attention=0.1)[1].details for x in (0.1, 0.5))
    assert own_rates == control != higher
