"""The span ranker, against the plain formulas."""

import itertools
import math

import pytest
import torch
from hypothesis import given, strategies as st

from bias_bench.metrics.stats.conll_f1 import conll_f1
from bias_bench.models.engine.engine import Engine
from bias_bench.models.tasks.coreference.options import CoreferenceOptions
from bias_bench.models.tasks.coreference.ranker import Ranker, Ranking, loss_antecedents, pruned
from bias_bench.models.tasks.coreference.resolver import chained
from bias_bench.models.tasks.coreference.segments import segmented
from bias_bench.models.training.precision import mixed_precision
from bias_bench.suites.benchmarks.conll import Document, load_corpus
from bias_bench.suites.sources import Data

from support import load

SENTENCES = ["the zqx left .".split(), "he was at the door and then he left too .".split()]
DOCUMENT = Document("a", 0, SENTENCES, ["Ann", "Bo"], [[(0, 1), (4, 4), (11, 11)]])
OPTIONS = CoreferenceOptions(hidden=7, max_width=4, antecedents=3, ratio=0.5, head_dropout=0)


@pytest.fixture(scope="module")
def corpus(task_data):
    return load_corpus(Data({"coref": task_data["coref"]}))


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt2"])
@pytest.mark.parametrize("length", [10, 16, 80])
def test_candidates_are_whole_words_of_one_sentence_with_inclusive_ends(request, name, length):
    tokens, words = load(request.getfixturevalue(name)).tokens, DOCUMENT.words
    segments, gold = segmented(tokens, DOCUMENT, length, 6), []
    for segment in segments:
        assert len(segment.ids) <= length
        for (a, b), (i, j), cluster in zip(
            segment.words.tolist(), segment.places.tolist(), segment.clusters, strict=True
        ):
            assert tokens.decode(segment.ids[i : j + 1]).replace(" ", "") == "".join(
                words[a : b + 1]
            )
            assert j - i < 6 and (a < 4) == (b < 4)
            gold += [(a, b)] * int(cluster)
    assert gold == DOCUMENT.clusters[0] and (len(segments) == 1) == (length == 80)


@given(st.permutations([(a, b) for a in range(7) for b in range(a, 7)]), st.integers(1, 30))
def test_pruning_keeps_the_best_spans_that_do_not_cross(by_score, count):
    expected = []
    for a, b in by_score:
        if len(expected) < count and not any(a < c <= b < d or c < a <= d < b for c, d in expected):
            expected.append((a, b))
    spans = sorted(by_score)
    scores = torch.tensor([-by_score.index(span) for span in spans])
    assert [spans[i] for i in pruned(torch.tensor(spans), scores, count)] == sorted(expected)


@torch.no_grad()
def test_the_scores_equal_the_plain_networks(backbone):
    torch.manual_seed(0)
    ranker = Ranker(backbone.width, 2, OPTIONS)
    for parameter in ranker.parameters():
        parameter.normal_(std=0.2)
    segments = segmented(backbone.tokens, DOCUMENT, 14, OPTIONS.max_width)
    states = [one.states for one in backbone.run([segment.ids for segment in segments])]
    ranking, spans = ranker(states, segments, 1), []
    for number, (h, segment) in enumerate(zip(states, segments, strict=True)):
        for (a, b), speaker in zip(segment.places.tolist(), segment.speakers, strict=True):
            mean = ranker.attention(h[a : b + 1]).softmax(0).T @ h[a : b + 1]
            g = torch.cat([h[a], h[b], ranker.widths.weight[b - a], mean[0]])
            m = ranker.mention_score(ranker.mention(g).relu()) + ranker.width_prior.weight[b - a]
            spans.append((g, m, speaker, number))
    assert torch.allclose(ranking.mentions, torch.cat([span[1] for span in spans]), atol=1e-4)
    kept = [spans[index] for index in ranking.kept]
    assert len(kept) == sum(map(len, states)) // 2 and len(segments) > 1
    for i, place in itertools.product(range(len(kept)), range(3)):
        j, found = int(ranking.antecedents[i, place]), ranking.scores[i, place + 1]
        if j >= i:
            assert found == -math.inf and place >= i
            continue
        (g, m, speaker, number), (other, m_other, speaker_other, number_other) = kept[i], kept[j]
        bucket = i - j if i - j < 5 else int(math.log2(i - j)) + 3
        values = (int(speaker == speaker_other), 1, number - number_other, bucket)
        features = [table.weight[x] for table, x in zip(ranker.features, values, strict=True)]
        fine = ranker.pair_score(ranker.pair(torch.cat([g, other, g * other, *features])).relu())
        coarse = ranker.bilinear(g) @ other / len(g) ** 0.5 + ranker.distance_prior.weight[bucket]
        assert found == pytest.approx(float(m + m_other + coarse + fine), abs=1e-3)


def test_mixed_precision_changes_the_scores_and_gradients_only_by_rounding(backbone):
    torch.manual_seed(0)
    ranker = Ranker(backbone.width, 2, OPTIONS.model_copy(update={"ratio": 1, "antecedents": 50}))
    segments = segmented(backbone.tokens, DOCUMENT, 80, 1)
    states = [one.states.detach() for one in backbone.run([segment.ids for segment in segments])]

    def results(precision):
        with mixed_precision(precision, backbone.model):
            ranking = ranker(states, segments, 1)
        loss = ranking.scores.logsumexp(1).sum()
        weights = ranker.mention.weight, ranker.bilinear.weight, ranker.pair.weight
        return ranking.scores.amax(1), *torch.autograd.grad(loss, weights)

    for exact, rounded in zip(results("no"), results("bf16"), strict=True):
        assert rounded.dtype == torch.float32 and (rounded - exact).norm() <= 0.05 * exact.norm()
    assert not torch.equal(exact, rounded)


def ranking_of(scores):
    count = len(scores)
    rows = torch.tensor([[0, *row, *[-math.inf] * (count - len(row))] for row in scores])
    return Ranking(
        torch.zeros(count), torch.arange(count), torch.arange(count).expand(count, -1), rows
    )


def test_the_loss_is_the_mass_on_the_right_antecedents():
    ranking, e = ranking_of([[], [1.0], [2.0, 0.0], [1.0, 3.0, 2.0]]), math.e
    masses = [1 / (1 + e), e**2 / (2 + e**2), (e + e**2) / (1 + e + e**2 + e**3)]
    found = loss_antecedents(ranking, torch.tensor([1, 0, 1, 1]))
    assert found == pytest.approx(-math.log(math.prod(masses)))


def test_links_are_chained_and_clusters_come_in_the_order_of_their_first_link():
    ranking = ranking_of([[], [-1], [-1, 2], [1, -1, 0.5], [-1, 1, 3, 2], [-1] * 5])
    found = chained(ranking, torch.arange(6)[:, None].expand(-1, 2))
    assert found == [[(1, 1), (2, 2), (4, 4)], [(0, 0), (3, 3)]]


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_it_learns_to_resolve_and_leaves_the_model_alone(request, name, corpus):
    model = load(request.getfixturevalue(name))
    before = [parameter.clone() for parameter in model.model.parameters()]
    options = CoreferenceOptions(epochs=8, hidden=32, lr=2e-3, head_lr=5e-3, max_width=3, trained=1)
    resolver = Engine(model).tasks.resolver(corpus["train"], corpus["dev"], options, conll_f1)
    assert conll_f1(corpus["test"], resolver.predict(corpus["test"])) > 70
    assert all(map(torch.equal, before, model.model.parameters())) and resolver.frozen == 2
    assert not all(map(torch.equal, before, resolver.backbone.model.parameters()))


def test_the_weights_that_did_best_on_dev_are_kept(backbone, corpus):
    values, seen = iter([1, 9, 5]), []

    def quality(documents, found):
        assert documents == corpus["dev"]
        seen.append(found)
        return next(values)

    options = CoreferenceOptions(epochs=3, hidden=32, head_lr=5e-3, max_width=3)
    resolver = Engine(backbone).tasks.resolver(corpus["train"], corpus["dev"], options, quality)
    assert resolver.dev == 9 and resolver.predict(corpus["dev"]) == seen[1] != seen[2]
