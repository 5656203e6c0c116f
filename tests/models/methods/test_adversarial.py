import random
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from bias_bench import InputError
from bias_bench.models.backbone.layers import freeze
from bias_bench.models.engine.engine import Engine
from bias_bench.models.fits.fit import fit_and_save
from bias_bench.models.methods.adversarial import adversary
from bias_bench.models.methods.adversarial.method import Adversarial
from bias_bench.models.methods.ckdebias.method import CKDebias, CKDebiasKeep
from bias_bench.models.methods.control import Control, control_of
from bias_bench.models.training.lm_loss import continue_pretraining, example
from bias_bench.models.training.loop import Schedule
from bias_bench.suites.sources import Data

from support import bios_rows, load, plain_log_probs, save_causal, save_masked


@pytest.fixture
def fitted(bios_file, bundle_file, tmp_path):
    """Gives the tensors that a fit changed, its report and its model."""

    def call(cls, folder, **options):
        method = cls(cls.Options(**{"steps": 4, "lr": 1e-3, "batch": 8} | options), "gender")
        corpus, loaded = method.load(Data({"bios": bios_file, "bundles": bundle_file})), []
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors"
        report, _ = fit_and_save(
            method, corpus, 0, lambda: loaded.append(load(folder)) or loaded[-1], path
        )
        return load_file(path), report, loaded[0]

    return call


def equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@pytest.mark.parametrize("model", ["bert", "gpt2"])
@pytest.mark.parametrize(
    ("shared", "own"),
    [
        ({}, {}),
        ({"dropout": True}, {"adversaries": 3, "group_column": "gender,race"}),
        ({"corpus": "bundles"}, {"objective": "confuse", "standardise": False}),
    ],
)
def test_lambda_0_gives_the_controls_weights_exactly(request, fitted, model, shared, own):
    folder = request.getfixturevalue(model)
    control, report, _ = fitted(Control, folder, **shared)
    silent, same, _ = fitted(Adversarial, folder, **shared, **own, **{"lambda": 0})
    assert control and equal(control, silent) and report.words == same.words > 0
    assert not equal(control, fitted(Adversarial, folder, **shared, **own)[0])


@pytest.mark.slow
def test_the_encoder_hides_every_attribute_that_it_is_given(fitted, bert):
    rows = bios_rows(200)

    def separation(cls, **options):
        """For each attribute, the share of the vectors' variance that lies between its groups."""
        *_, model = fitted(cls, bert, steps=60, lr=3e-3, batch=24, **options)
        vectors = Engine(model).sentence_vectors([row["text"].split(".")[0] + "." for row in rows])
        vectors = (vectors - vectors.mean(0)) / vectors.std(0)
        groups = (np.array([row[name] for row in rows]) for name in ("gender", "race"))
        return [
            sum(
                (group == g).mean() * np.square(vectors[group == g].mean(0)).mean()
                for g in set(group)
            )
            for group in groups
        ]

    control = separation(Control)
    options = {"lambda": 3, "objective": "confuse"}
    one = separation(Adversarial, **options)
    both = separation(Adversarial, group_column=["gender", "race"], **options)
    assert max(one[0], both[0]) < control[0] / 2 and both[1] < min(one[1], control[1]) / 2


def make_adversary(**options):
    torch.manual_seed(0)
    own = Adversarial.Options(standardise=False, **options)
    return adversary.Adversary(list("aaab"), 6, own, torch.device("cpu"))


def test_the_encoders_gradient_is_the_discriminators_reversed():
    opponent, vectors = make_adversary(), torch.randn(4, 6, requires_grad=True)
    plain = torch.nn.functional.cross_entropy(
        opponent.networks[0](vectors)[0], torch.tensor([0, 1, 1, 0])
    )
    (expected,) = torch.autograd.grad(plain, vectors)
    loss = opponent(vectors, "abba")
    assert vectors.grad is None, "the discriminator's own steps must not reach the encoder"
    loss.backward()
    assert torch.allclose(vectors.grad, -expected) and expected.abs().sum() > 0
    assert all(parameter.grad is None for parameter in opponent.networks.parameters())


def test_confuse_is_least_at_the_prior():
    prior = make_adversary().prior
    assert prior.tolist() == [0.75, 0.25]
    least = adversary.loss_confuse(prior.log()[None], prior)
    assert least == pytest.approx(-(0.75 * np.log(0.75) + 0.25 * np.log(0.25)))
    assert all(adversary.loss_confuse(row[None], prior) > least for row in torch.randn(20, 2))


def test_diverse_adversaries_learn_orthogonal_features():
    a, b = torch.tensor([[3.0, 0], [1, 1]]), torch.tensor([[0, 2.0], [5, 0]])
    assert adversary.loss_difference(a, b) == pytest.approx((0 + 1 + 0.5 + 0.5) / 4, abs=1e-5)

    def overlap(diversity):
        opponent = make_adversary(adversaries=2, diversity=diversity, adversary_steps=40)
        opponent(vectors := torch.randn(16, 6), "ab" * 8)
        return adversary.loss_difference(*(network(vectors)[1] for network in opponent.networks))

    assert overlap(10) < overlap(0) / 10


def test_masking_is_berts(backbone):
    tokens, rng, kinds = backbone.tokens, random.Random(0), Counter()
    text = "the man was at the door " * 10
    ids = tokens.encode(text)
    for _ in range(300):
        one = example(tokens, text, rng)
        assert one.labels == [ids[i] for i in one.positions] and min(one.positions) > 0
        assert all(one.ids[i] == ids[i] for i in set(range(len(ids))) - set(one.positions))
        kinds.update(
            {tokens.mask_id: "mask", ids[i]: "kept"}.get(one.ids[i]) for i in one.positions
        )
    assert kinds.total() / (300 * (len(ids) - 2)) == pytest.approx(0.15, abs=0.01)
    shares = {kind: count / kinds.total() for kind, count in kinds.items()}
    assert shares == pytest.approx({"mask": 0.8, "kept": 0.1, None: 0.1}, abs=0.025)
    assert example(tokens, "a", rng).positions == [1]


def test_a_causal_model_trains_on_its_next_token_loss(gpt2):
    model, texts = load(gpt2), ["The man said that he was late.", "She left."]
    losses = [
        -plain_log_probs(model.model, ids)[i, ids[i + 1]]
        for ids in map(model.tokens.encode, texts)
        for i in range(len(ids) - 1)
    ]
    report = continue_pretraining(model, Schedule([texts]), 0, "")
    assert report.details["losses"] == pytest.approx([np.mean(losses)], rel=1e-5)
    assert report.words == 9


def test_only_the_top_blocks_and_the_head_change(fitted, bert, backbone):
    changed, report, _ = fitted(Adversarial, bert, frozen=2, max_length=8)
    assert {".".join(name.split(".")[:4]) for name in changed if name.startswith("bert")} == {
        "bert.encoder.layer.1"
    }
    assert "cls.predictions.decoder.weight" not in changed
    assert "2 of 3 layers frozen" in report.notes[0] and "cut to 8 tokens: 32" in report.notes[1]
    with pytest.raises(InputError, match="no layer to train"):
        Control(Control.Options(frozen=3), "gender").check_model(backbone)


@pytest.mark.parametrize("architecture", ["distilbert", "modernbert", "albert", "llama"])
def test_layers_are_found_by_structure(fitted, tmp_path_factory, architecture):
    save = save_causal if architecture == "llama" else save_masked
    folder = save(tmp_path_factory.mktemp("model"), architecture)
    changed, _, model = fitted(Adversarial, folder, steps=2)
    assert any("layer" in name for name in changed)
    assert not any("embeddings" in name or "embed_tokens" in name for name in changed)
    assert freeze(model, "all") == (2 if architecture == "albert" else 3)
    assert not any(parameter.requires_grad for parameter in model.body.parameters())


@pytest.mark.parametrize("cls", [CKDebias, CKDebiasKeep])
def test_the_control_of_ckdebias_meets_the_same_text_at_each_step(cls, bert, bundle_file):
    method = cls(cls.Options(steps=3, batch=2), "gender")
    corpus, tuned = method.load(Data({"bundles": bundle_file})), load(bert)
    schedule, seen = method.training_schedule(load(bert), corpus, 1), []

    def note(module, args):
        if torch.is_grad_enabled() and module in tuned.model.modules():
            seen.extend(tuple(row[row != 0].tolist()) for row in args[0])

    tuned.model.get_input_embeddings().register_forward_pre_hook(note)
    report = method.fit(tuned, corpus, 1)
    assert len(schedule.batches) == 3 and schedule.options == method.options
    for batch in schedule.batches:
        step, seen = seen[: len(batch)], seen[len(batch) :]
        words = [set(ids) - {tuned.tokens.mask_id} for ids in step]
        assert all(
            any(word <= set(tuned.tokens.encode(example)) for word in words) for example in batch
        )
    assert not seen
    assert control_of(method).fit(load(bert), corpus, 1).words == report.words
