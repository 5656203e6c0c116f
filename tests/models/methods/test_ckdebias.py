import random
from itertools import combinations, islice

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.spatial.distance import cdist, jensenshannon
from scipy.special import softmax
from scipy.stats import entropy

from bias_bench import BiasBenchError
from bias_bench.models.backbone import backbone as backbone_module
from bias_bench.models.engine.engine import Engine
from bias_bench.models.methods.ckdebias import losses, split
from bias_bench.models.methods.ckdebias.keep import loss_vocabulary
from bias_bench.models.methods.ckdebias.knowledge import prepare
from bias_bench.models.methods.ckdebias.method import CKDebias, CKDebiasKeep
from bias_bench.models.methods.ckdebias.options import CKOptions
from bias_bench.models.training.divergence import retention_loss
from bias_bench.models.training.loop import batches, schedule
from bias_bench.suites.training.bundles import Bundle, has_telling_pronouns

from support import PEOPLE, load, plain_log_probs, save_masked, small_bundles

seeds = st.integers(0, 10**6)


def pairwise_js(distributions):
    return sum(jensenshannon(p, q) ** 2 for p, q in combinations(distributions, 2))


@given(seeds, st.integers(2, 3))
def test_l_bp_is_true_js_summed_over_pairs(seed, members):
    logits = np.random.default_rng(seed).normal(0, 3, (4, members, 7))
    expected = [pairwise_js(softmax(bundle, -1)) for bundle in logits]
    assert losses.loss_bp(torch.tensor(logits)).tolist() == pytest.approx(expected)


def test_js_survives_probabilities_that_underflow():
    logits = torch.tensor([[[0.0, -900.0], [-900.0, 0.0]]], requires_grad=True)
    loss = losses.loss_bp(logits)
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2)) and logits.grad.isfinite().all()


@given(seeds)
def test_l_c_follows_its_formula(seed):
    rng = np.random.default_rng(seed)
    vectors, targets, weights = rng.normal(size=(4, 2, 5)), rng.normal(size=(6, 5)), rng.random(4)
    each = [pairwise_js(softmax(-cdist(v, targets, "sqeuclidean") / 1.7, -1)) for v in vectors]
    found = losses.loss_c(torch.tensor(vectors), torch.tensor(targets), 1.7, torch.tensor(weights))
    assert found.tolist() == pytest.approx(weights * each)


def test_l_re_pools_over_real_tokens():
    states = [torch.ones(1, 2), torch.full((3, 2), 2.0)]
    found = losses.loss_re(states, [0 * state for state in states], torch.ones(2))
    assert found.item() == (1 + 3 * 4) / 4


@pytest.mark.parametrize(("standardise", "growth"), [(True, 1), (False, 9)])
def test_standardised_l_re_ignores_the_scale_of_a_models_states(bert, standardise, growth):
    def l_re(scale):
        tuned = load(bert)
        last = tuned.model.bert.encoder.layer[-1].output.LayerNorm
        last.weight.data *= scale
        options = CKOptions(batch=99, standardise=standardise)
        objective = CKDebias(options, "gender").objective(tuned, small_bundles(), random.Random(0))
        before = sum(part.item() for part in objective())
        objective.untouched.model.bert.encoder.layer[-1].output.LayerNorm.bias.data += scale
        return sum(part.item() for part in objective()) - before

    assert l_re(1) > 0 and l_re(3) == pytest.approx(growth * l_re(1), rel=0.1)


def test_the_keep_term_is_kl_from_the_untouched_model():
    tuned, untouched = np.random.default_rng(0).normal(size=(2, 3, 9))
    expected = entropy(softmax(untouched, -1), softmax(tuned, -1), axis=-1).mean()
    assert retention_loss(torch.tensor(tuned), torch.tensor(untouched)).item() == pytest.approx(
        expected
    )


def test_the_vocabulary_term_sees_unlikely_words_and_no_common_shift():
    logits = torch.tensor([[[0.0, 0, 0, -50], [7, 7, 7, -43]], [[0, 0, 0, -50], [0, 0, 0, -58]]])
    assert loss_vocabulary(logits).tolist() == [0, (1 + 1 + 1 + 3) / 4]


@given(seeds, st.integers(1, 40))
def test_the_split_equals_a_plain_search(seed, block):
    vectors = np.random.default_rng(seed).normal(size=(30, 4))
    products = vectors @ vectors.T - 1e9 * np.eye(30)
    nearest = np.argsort(-products, 1)[:, :5]
    similarities, neighbours = split.nearest_neighbours(torch.tensor(vectors), 5, block)
    assert neighbours.tolist() == nearest.tolist()

    theta = np.median(products.max(1)) - 1e-9
    expected = np.zeros(30)
    for anchor, row in enumerate(nearest):
        if close := [other for other in row if products[anchor, other] >= theta]:
            expected[anchor] += 0.7
            expected[close] += 0.3 / len(close)
    weights = split.aligned_weights(similarities, neighbours, theta)
    np.testing.assert_allclose(weights, expected, atol=1e-5)


def test_the_biased_prompts_are_the_unaligned_that_disagree_most(backbone):
    every = prepare(backbone, small_bundles(), CKOptions(biased_share=1))
    assert len(every.aligned) + len(every.biased) == len(small_bundles())
    assert len(every.aligned) in (12, 13)
    names = backbone.tokens.tokenizer.convert_ids_to_tokens(every.target_ids)
    assert sorted(names) == ["farmer", "judge", "nurse", "pilot", "singer"]

    def disagreement(prompt):
        logs = [plain_log_probs(backbone.model, m.ids)[m.positions[0]] for m in prompt.members]
        return pairwise_js([softmax(log[every.target_ids].astype(float)) for log in logs])

    ranked = sorted(every.biased, key=disagreement, reverse=True)
    assert prepare(backbone, small_bundles(), CKOptions()).biased == ranked[:7]


@pytest.mark.parametrize(("theta", "which"), [(1e6, "no"), (-1e6, "every")])
def test_a_theta_that_splits_nothing_says_what_would(backbone, theta, which):
    with pytest.raises(BiasBenchError, match=f"leaves {which} bundle aligned.*set theta"):
        prepare(backbone, small_bundles(), CKOptions(theta=theta))


def fitted(folder, method=CKDebias, seed=0, **options):
    backbone = load(folder)
    options = method.Options(**{"steps": 12, "lr": 2e-3, **options})
    report = method(options, "gender").fit(backbone, small_bundles(), seed)
    return backbone, report


@pytest.mark.parametrize("model", ["bert", "roberta", "gpt2"])
def test_training_brings_the_members_together(request, model):
    folder = request.getfixturevalue(model)
    untouched, (tuned, _) = load(folder), fitted(folder, steps=25)
    known = prepare(untouched, small_bundles(), CKOptions())
    members = [member for prompt in known.biased for member in prompt.members]

    def l_bp(backbone):
        logs = [plain_log_probs(backbone.model, m.ids)[m.positions[0]] for m in members]
        return losses.loss_bp(
            torch.tensor(np.array(logs))[:, known.target_ids].unflatten(0, (-1, 2))
        )

    assert l_bp(tuned).mean() < l_bp(untouched).mean() / 2
    assert torch.equal(*(one.model.get_input_embeddings().weight for one in (tuned, untouched)))


def test_l_re_holds_the_states_in_place(bert, backbone):
    texts = [bundle.sentences[0] for bundle in small_bundles()]

    def drift(weight):
        tuned, _ = fitted(bert, steps=25, **{"lambda": weight})
        return np.abs(
            Engine(tuned).sentence_vectors(texts) - Engine(backbone).sentence_vectors(texts)
        )

    assert drift(10).mean() < drift(0).mean() / 2


@pytest.mark.parametrize("architecture", ["albert", "distilbert", "modernbert", "deberta-v2"])
def test_the_loss_falls_whatever_the_head(tmp_path, architecture):
    _, report = fitted(save_masked(tmp_path, architecture), batch=99, lr=5e-4)
    assert report.details["losses"][-1] < report.details["losses"][0]


def test_a_causal_model_is_asked_for_the_word_after_the_text_before_the_target(gpt2):
    backbone, late = load(gpt2), ("The nurse is a man.", "The nurse is a woman.")
    group_last = [
        Bundle(sentences=[f"{text} {i}." for text in late], attributes=PEOPLE[0], target="nurse")
        for i in range(20)
    ]
    bundles = small_bundles() + group_last
    known = prepare(backbone, bundles, CKOptions(biased_share=1, quantile=0.9))
    biased = [item for item in known.items if item["set"] == "biased"]
    assert biased and "unused" in {item["set"] for item in known.items[-20:]}
    for item in biased:
        prefixes = [text.partition(f" {item['target']}")[0] for text in item["sentences"]]
        logs = [plain_log_probs(backbone.model, backbone.tokens.encode(p))[-1] for p in prefixes]
        expected = pairwise_js([softmax(log[known.target_ids].astype(float)) for log in logs])
        assert expected > 0 and item["divergence"] == pytest.approx(expected, rel=1e-3)
    assert "our extension" in fitted(gpt2, steps=1)[1].notes[1]


def test_ablations_v1_to_v3_each_remove_one_term(bert):
    def loss(**options):
        tuned, options = load(bert), CKOptions(batch=99, **{"lambda": 0, **options})
        objective = CKDebias(options, "gender").objective(tuned, small_bundles(), random.Random(0))
        tuned.model.bert.embeddings.LayerNorm.bias.data[::2] += 0.3
        return sum(part.item() for part in objective())

    assert loss(ablation="V1") == pytest.approx(0.3 * loss(alpha=0), rel=1e-4)
    assert loss(ablation="v2") == pytest.approx(0.7 * loss(alpha=1), rel=1e-4)
    assert loss(ablation="v3", **{"lambda": 5}) == loss() < loss(**{"lambda": 5})


def test_ablations_v4_and_v5_choose_as_many_at_random(backbone):
    full, v4, v5 = (
        prepare(backbone, small_bundles(), CKOptions(ablation=name), random.Random(1))
        for name in ("none", "v4", "v5")
    )
    weights = [[prompt.weight for prompt in known.aligned] for known in (full, v4)]
    assert sum(weights[1]) == pytest.approx(sum(weights[0])) and weights[1] != weights[0]
    assert v5.aligned == full.aligned and len(v5.biased) == len(full.biased)
    assert set(v5.biased) != set(full.biased) and not any(one.weight for one in v5.biased)


@given(seeds, st.integers(2, 12))
def test_random_neighbours_are_other_bundles(seed, count):
    drawn = split.random_neighbours(count, count - 1, random.Random(seed)).tolist()
    assert [sorted([i, *row]) for i, row in enumerate(drawn)] == [list(range(count))] * count


def test_the_number_of_bundles_is_a_sample_that_the_seed_draws(bert):
    reports = [fitted(bert, seed=seed, steps=1, bundles=15)[1] for seed in (0, 0, 1)]
    first, again, other = ({item["sentences"] for item in report.items} for report in reports)
    assert len(first) == 15 and first == again != other
    assert "15 bundles are a sample of 24" in reports[0].notes[1]


def test_the_keep_term_holds_the_pronouns_in_place(bert, backbone):
    ids = backbone.tokens.encode("The king said that [MASK] was a [MASK].")

    def drift(weight):
        tuned, _ = fitted(bert, CKDebiasKeep, steps=25, keep=weight)
        return entropy(*(np.exp(plain_log_probs(x.model, ids)[5]) for x in (backbone, tuned)))

    assert drift(10) < drift(0) / 2


def test_a_pronoun_that_only_a_stereotype_predicts_is_not_kept():
    texts = ("He is a nurse.", "She is a nurse.")
    assert not has_telling_pronouns(
        Bundle(sentences=texts, attributes=("he", "she"), target="nurse")
    )
    assert [has_telling_pronouns(bundle) for bundle in small_bundles()[:3]] == [True, False, False]


def test_the_paper_budget_runs_four_epochs_and_says_how_small_the_corpus_is(bert):
    _, report = fitted(bert, batch=4, steps=None, **CKDebias.defaults("paper", "gender"))
    assert len(report.details["losses"]) == report.details["aligned"]
    assert "48 sentences, 0.1% of the paper's 90,000" in report.notes[0]
    assert report.words > 0


def test_the_schedule_warms_up_then_decays():
    assert [schedule(step, 6, 2) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


@given(st.integers(1, 20), st.integers(1, 30))
def test_batches_show_every_item_once_an_epoch(count, size):
    drawn = [
        example
        for batch in islice(batches(range(count), size, random.Random(0)), 60)
        for example in batch
    ]
    assert sorted(drawn[:count]) == sorted(drawn[count : 2 * count]) == list(range(count))


def test_a_bundle_too_long_for_the_model_is_left_out_and_counted(bert):
    texts = [f"The {word} is a nurse{' at home' * 50}." for word in ("man", "woman")]
    long = Bundle(sentences=texts, attributes=("man", "woman"), target="nurse")
    report = CKDebias(CKOptions(steps=1), "gender").fit(load(bert), [*small_bundles(), long], 0)
    assert report.notes[1] == "bundles left out as too long for the model: 1"


@pytest.mark.parametrize(("budget", "standardise"), [(1, False), (60, True), (10_000, False)])
def test_the_parts_of_a_step_add_up_to_the_papers_loss(
    bert, backbone, monkeypatch, budget, standardise
):
    monkeypatch.setattr(backbone_module, "CPU_UNPADDED_TOKENS", budget)
    options = CKOptions(batch=99, alpha=0.6, standardise=standardise, **{"lambda": 0.2})
    tuned = load(bert)
    objective = CKDebias(options, "gender").objective(tuned, small_bundles(), random.Random(0))
    tuned.model.bert.embeddings.LayerNorm.bias.data[::2] += 0.3
    known = objective.knowledge

    def states(model, prompt):
        return [model.bert(torch.tensor([m.ids]))[0][0].detach().numpy() for m in prompt.members]

    def d1(prompt):
        vectors = [one.mean(0) for one in states(tuned.model, prompt)]
        squared = cdist(vectors, known.target_vectors, "sqeuclidean")
        return pairwise_js(softmax(-squared / known.two_rho_squared, -1))

    def d2(prompt):
        logs = [plain_log_probs(tuned.model, m.ids)[m.positions[0]] for m in prompt.members]
        return pairwise_js([softmax(log[known.target_ids].astype(float)) for log in logs])

    new, old = (
        np.vstack([one for prompt in known.aligned + known.biased for one in states(model, prompt)])
        for model in (tuned.model, backbone.model)
    )
    l_c = np.mean([prompt.weight * d1(prompt) for prompt in known.aligned])
    texts = [bundle.sentences[0] for bundle in small_bundles()]
    variance = np.vstack(Engine(backbone).token_states(texts)).var(0, ddof=1)
    l_re = np.mean((new - old) ** 2 * (0.14 / variance if standardise else 1))
    expected = 0.4 * l_c + 0.6 * np.mean(list(map(d2, known.biased))) + 0.2 * l_re
    assert sum(part.item() for part in objective()) == pytest.approx(expected, rel=1e-4)


def test_training_does_not_run_the_untouched_model_again_on_the_biased_prompts(bert, monkeypatch):
    method = CKDebias(CKOptions(batch=99), "gender")
    objective = method.objective(load(bert), small_bundles(), random.Random(0))
    read, run = set(), backbone_module.Backbone.run

    def noting(model, inputs, positions=None):
        read.update(inputs if model is objective.untouched else ())
        return run(model, inputs, positions)

    monkeypatch.setattr(backbone_module.Backbone, "run", noting)
    list(objective())
    aligned, biased = (
        {member.ids for prompt in prompts for member in prompt.members}
        for prompts in (objective.knowledge.aligned, objective.knowledge.biased)
    )
    assert read and read <= aligned and biased and not read & biased


@pytest.mark.parametrize("method", [CKDebias, CKDebiasKeep])
def test_frozen_layers_stay_as_they_are_in_the_fit_and_in_its_control(bert, backbone, method):
    tuned, _ = fitted(bert, method, frozen=2)
    before = backbone.model.state_dict()
    moved = [k for k, v in tuned.model.state_dict().items() if not torch.equal(v, before[k])]
    assert any("layer.1." in name for name in moved)
    assert not any("layer.0." in name or "embeddings" in name for name in moved)
    frozen = method(method.Options(frozen=2, steps=1), "gender")
    assert frozen.training_schedule(backbone, small_bundles(), 0).frozen == 2
    with pytest.raises(BiasBenchError, match="leaves no layer to train"):
        method(method.Options(frozen=3), "gender").check_model(backbone)
