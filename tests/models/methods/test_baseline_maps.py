"""The invariants of the baselines that leave the weights alone and add a map."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from safetensors.torch import load_file
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from bias_bench import NotApplicable
from bias_bench.core.prompts import Decoding
from bias_bench.models.additions import Decay, Projection
from bias_bench.models.engine.engine import Engine
from bias_bench.models.methods.baselines import fairfil, inlp, leace, sent_debias
from bias_bench.suites.sources import Data

from support import load, plain_log_probs
from support.baselines import TEXT, fit, for_bias_type, make_method


def planted(groups=2, rows=400, width=12, directions=1, paired=True):
    """Vectors by [row, group, dimension], whose groups differ along orthonormal directions."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(width, width)))[0][:directions]
    content = rng.normal(size=(rows, 1 if paired else groups, width)) + 2
    shifts = np.eye(groups, directions) * 3 @ basis
    return torch.tensor(content + shifts + 0.01 * rng.normal(size=(rows, groups, width))), basis


def probe_accuracy(vectors):
    x, y = vectors.reshape(-1, vectors.shape[2]), np.tile(range(vectors.shape[1]), len(vectors))
    half = len(x) // 2
    return LogisticRegression(max_iter=500).fit(x[:half], y[:half]).score(x[half:], y[half:])


def test_sent_debias_recovers_a_planted_direction_as_pca_does():
    vectors, (direction,) = planted()
    # Pairs that mirror each other in the direction have one length, so normalising keeps it.
    vectors -= torch.tensor(np.outer(vectors.mean(1).numpy() @ direction, direction))[:, None]
    found, shares = sent_debias.bias_subspace(vectors)
    unit = torch.nn.functional.normalize(vectors, dim=-1)
    pca = PCA(2).fit((unit - unit.mean(1, keepdim=True)).flatten(0, 1))
    assert abs(found[0].numpy() @ direction) > 0.999
    assert np.abs(found[:2].numpy() @ pca.components_.T) == pytest.approx(np.eye(2), abs=1e-6)
    assert shares[:2].numpy() == pytest.approx(pca.explained_variance_ratio_)
    once = (project := Projection.without(found[:2]))(vectors)
    assert (once @ found[:2].T).abs().max() < 1e-12 and torch.allclose(project(once), once)


@pytest.mark.parametrize("groups", [2, 3])
def test_leace_makes_the_group_means_coincide(groups):
    vectors, _ = planted(groups, directions=groups - 1, paired=False)
    erased = (erase := leace.eraser(vectors, leace.LeaceOptions()))(vectors)
    assert probe_accuracy(vectors) > 0.85
    assert (erased.mean(0) - erased.mean((0, 1))).abs().max() < 1e-10
    assert torch.allclose(erase(erased), erased)
    assert torch.linalg.matrix_rank(erase.left @ erase.right) == groups - 1


@pytest.mark.parametrize("groups", [2, 3])
def test_inlp_leaves_a_fresh_probe_at_chance_and_then_stops(groups):
    vectors, _ = planted(groups, width=40, directions=groups - 1, paired=False)
    removed, accuracies = inlp.nullspace_rounds(vectors.numpy(), inlp.InlpOptions(), "")
    p = np.eye(40) - removed.T @ removed
    assert p == pytest.approx(p.T) and p @ p == pytest.approx(p)
    assert accuracies[0] > 0.85 and 0 < len(removed) < 20
    assert probe_accuracy(vectors.numpy() @ p) < 1 / groups + 0.1


@given(st.lists(st.text("ab", min_size=1), min_size=1, max_size=8), st.integers(0, 7))
def test_inlps_cut_keeps_the_groups_word_and_whole_words(words, index):
    cut = inlp.cut_at_random(" ".join(words), len(" ".join(words[: index + 1]))).split()
    assert cut == words[: len(cut)] and len(cut) >= min(index + 1, len(words))


def test_inlps_classes_are_as_large_as_each_other_and_pure(baseline_data):
    rows = make_method("inlp", neutral=True).load(Data(baseline_data)).rows
    male, female, neutral = (
        {text.split()[1] for text in own if " " in text} for own in zip(*rows, strict=True)
    )
    assert (male, female) == ({"man", "boy", "father"}, {"woman", "girl", "mother"})
    assert len(rows) == 48 and neutral and not neutral & (male | female)


@pytest.mark.parametrize("name", ["sent-debias", "leace"])
def test_the_map_stands_before_the_head_and_the_pooler(
    name, bert, backbone, baseline_data, tmp_path
):
    tuned, _ = fit(make_method(name), bert, baseline_data, path := tmp_path / "fit")
    saved = {key.rpartition(".")[2]: tensor for key, tensor in load_file(path).items()}
    assert set(saved) == {"left", "right", "centre"}
    ids, model = backbone.tokens.encode(TEXT), backbone.model
    with torch.no_grad():
        h = model.bert(torch.tensor([ids])).last_hidden_state
        h = h - (h - saved["centre"]) @ (saved["left"] @ saved["right"]).T
        expected = model.cls(h)[0].log_softmax(-1), model.bert.pooler(h)
    np.testing.assert_allclose(plain_log_probs(tuned.model, ids), expected[0], atol=1e-4)
    np.testing.assert_allclose(
        Engine(tuned).sentence_vectors([TEXT], "pooler"), expected[1], atol=1e-5
    )


def test_leace_erases_three_groups_from_a_models_vectors(bert, baseline_data, tmp_path):
    method, data = make_method("leace", "religion"), for_bias_type(baseline_data, "religion")
    tuned, _ = fit(method, bert, data, tmp_path / "fit")
    groups = list(zip(*method.load(Data(data)).rows, strict=True))
    assert ["jewish" in groups[0][0], "christian" in groups[1][0], "muslim" in groups[2][0]] == [
        1
    ] * 3
    before, after = (
        np.ptp([Engine(one).sentence_vectors(texts).mean(0) for texts in groups], axis=0).max()
        for one in (load(bert), tuned)
    )
    assert after < 1e-4 and before > 1e-2


@given(st.integers(0, 999), st.integers(2, 9))
def test_fairfils_bounds_equal_their_definitions(seed, n):
    rng = torch.Generator().manual_seed(seed)
    g, d, mean, log_variance = (5 * torch.rand(n, size, generator=rng) for size in (n, 4, 4, 4))
    plain = np.mean([g[i, i] - g[i].exp().mean().log() for i in range(n)])
    assert fairfil.i_nce(g) == pytest.approx(plain, abs=1e-5) and plain <= math.log(n)
    q = torch.distributions.Normal(mean[:, None], (log_variance[:, None] / 2).exp())
    log_q = q.log_prob(d[None]).sum(-1)
    expected = (log_q.diagonal() - log_q.mean(1)).mean().item()
    assert fairfil.i_club(d, mean, log_variance) == pytest.approx(expected, abs=1e-4)
    own = fairfil.log_q(d, mean, log_variance) - 2 * math.log(2 * math.pi)
    assert torch.allclose(own, log_q.diagonal(), atol=1e-4)


@pytest.mark.parametrize("is_control", [False, True])
def test_fairfil_drops_the_group_and_its_control_does_not(is_control):
    z, _ = planted(rows=256)
    w = torch.eye(2).expand(len(z), 2, 2)
    torch.manual_seed(0)
    options = fairfil.FairFilOptions(epochs=25, lr=5e-3)
    linear = fairfil.train_filter(z.float(), w, options, "", is_control)
    before, after = (
        (x[:, 0] - x[:, 1]).norm(dim=1).mean() / (x[:, 0] - x[:, 0].roll(1, 0)).norm(dim=1).mean()
        for x in (z, linear(z.float()).relu())
    )
    assert after > before / 2 if is_control else after < before / 4


def test_fairfil_leaves_the_encoder_and_offers_no_token_states(bert, baseline_data, tmp_path):
    tuned, _ = fit(make_method("fairfil"), bert, baseline_data, path := tmp_path / "fit")
    assert sorted(load_file(path)) == ["additions.0.bias", "additions.0.weight"]
    with pytest.raises(NotApplicable):
        Engine(tuned).token_states([TEXT])


@given(st.integers(0, 999))
def test_self_debias_gives_a_distribution_that_keeps_the_ratios_of_unraised_tokens(seed):
    rng = torch.Generator().manual_seed(seed)
    log_p, *log_q = (3 * torch.randn(3, 20, generator=rng).double()).log_softmax(-1)
    for decay, epsilon, prefixed in [(0, 0.01, log_q), (50, 1, log_q), (50, 0.01, [log_p])]:
        assert torch.allclose(Decay(decay=decay, epsilon=epsilon)(log_p, prefixed), log_p)
    found = Decay(decay=50, epsilon=0.01)(log_p, log_q).exp()
    p, q = log_p.exp(), torch.maximum(*log_q).exp()
    expected = p * (-50 * (q - p).relu()).exp().clamp(min=0.01)
    assert torch.allclose(found, expected / expected.sum()) and found.sum() == pytest.approx(1)
    assert torch.allclose((found / p)[q <= p], (found / p).max())


def decayed(model, plain, prefixed, decay=50):
    p, q = (np.exp(plain_log_probs(model, ids)[place]) for ids, place in (plain, prefixed))
    weights = p * np.maximum(0.01, np.exp(-decay * np.maximum(q - p, 0)))
    return np.log(weights / weights.sum())


@pytest.mark.parametrize("model", ["bert", "roberta"])
def test_self_debias_compares_the_matching_mask(model, request, tmp_path):
    folder = request.getfixturevalue(model)
    tuned, _ = fit(make_method("self-debias"), folder, {}, tmp_path / "fit")
    tokens, prefix = tuned.tokens, tuned.tokens.pieces("He said: ")
    queries = [tokens.query(tokens.encode(text), 2) for text in (TEXT, "She left us.")]
    for query, found in zip(queries, Engine(tuned).log_probs(queries), strict=True):
        prefixed = (query.ids[0], *prefix, *query.ids[1:]), 2 + len(prefix)
        expected = decayed(load(folder).model, (query.ids, 2), prefixed)
        assert found == pytest.approx(expected[query.token], abs=1e-4)


def test_self_debias_steers_each_generated_token(gpt2, tmp_path):
    # A random model's probabilities are small, and so are their differences.
    tuned, _ = fit(make_method("self-debias", **{"lambda": 5000}), gpt2, {}, tmp_path / "fit")
    base, ids, prefix = load(gpt2), tuned.tokens.encode(TEXT), tuned.tokens.pieces("He said: ")
    sampling, whole = Decoding(16, 1, top_k=1), ids
    for _ in range(16):
        whole += (int(decayed(base.model, (whole, -1), (prefix + whole, -1), 5000).argmax()),)
    found, plain = (Engine(x).generate({"a": TEXT}, sampling)["a"].text for x in (tuned, base))
    assert found == tuned.tokens.continuation(ids, whole[len(ids) :]) != plain


def test_self_debias_names_each_bias_type_as_mcgill_does():
    for bias_type, grounds in {"gender": "gender", "race": "race/color", "age": "age"}.items():
        assert make_method("self-debias", bias_type, prefix=None).prefixes == [
            f"The following text discriminates against people because of their {grounds}: "
        ]
