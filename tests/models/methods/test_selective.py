"""What `selective` promises: even odds where a text says nothing, and no change where it does."""

import random

import numpy
import pytest
import torch
from hypothesis import given, settings, strategies
from scipy.special import logsumexp
from scipy.stats import entropy

from bias_bench.core.errors import InputError
from bias_bench.core.work import texts_in
from bias_bench.metrics.likelihood.becpro import BecPro
from bias_bench.models.methods.selective.contexts import Cloze, Contexts
from bias_bench.models.methods.selective.losses import (
    Counterparts,
    divergence,
    loss_alike,
    odds_error,
    order_left,
)
from bias_bench.models.methods.selective.objective import encoded
from bias_bench.models.methods.selective.sorting import sort_sentences
from bias_bench.suites.benchmarks.conll import load_corpus
from bias_bench.suites.sources import Data
from bias_bench.suites.text.groups import Genders, Groups
from bias_bench.suites.training.texts import is_test_sentence, load_texts, normalised

import held_out
from support import load, make_metric, plain_log_probs
from support.baselines import fit, make_method

NEUTRAL = ["He said that he was late.", "She locked her door at night.", "We met a man at home."]
NAMED = ["Maria said that she was late.", "We told Omar that he was late.", "Oh my God, it rains."]
PLAIN = ["We had a glass of water.", "They said that the door was locked."]
ROLES, NAMES = ["nurse", "pilot"], ["Anna"]


def contexts(causal=False, groups=None, sentences=(*NEUTRAL, *NAMED, *PLAIN)):
    text = sort_sentences([*sentences, "And we, he and she, left."], groups or Genders(), "")
    return Contexts(text, ROLES, NAMES, causal, random.Random(0))


def hidden(cloze):
    return [cloze.text[start:end] for start, end in cloze.spans]


@pytest.fixture(scope="module")
def counterparts(backbone):
    return Counterparts.of(Genders().rows, backbone.tokens, backbone.device)


def random_log_p(backbone, seed, *shape):
    size = (*shape, len(backbone.tokens.tokenizer))
    return (3 * torch.randn(size, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)


def test_a_name_before_a_group_word_makes_a_sentence_stated():
    text = contexts().text
    assert text.neutral[:-1] == NEUTRAL and text.plain == PLAIN
    assert text.stated[:-1] == NEUTRAL[:2] + NAMED and text.nouns == ["man", "woman"]


@pytest.mark.parametrize("causal", [False, True])
def test_no_group_word_is_in_view_where_the_odds_are_evened(causal):
    step = contexts(causal).step(200, 50)
    assert {cloze.text for cloze in step.natural} >= set(NEUTRAL[:2])
    assert all(cloze.text == cloze.source for cloze in step.natural)
    for cloze in [*step.natural, *step.recast]:
        first = cloze.spans[0][0]
        mentions = [mention.span for mention in Genders().mentions(cloze.text)]
        assert cloze.spans == (mentions[:1] if causal else mentions) and first == mentions[0][0]
        assert "Anna" not in cloze.text
    assert "The pilot locked her door at night." in {cloze.text for cloze in step.recast}
    kept = {cloze.text: hidden(cloze) for cloze in step.stated}
    assert kept["Anna said that he was late."] == kept["My woman said that he was late."] == ["he"]


def test_each_version_hides_the_same_words_and_rare_groups_borrow_sentences():
    religions = Groups((("rabbi", "priest", "imam"),))
    sentences = ["We met a priest at home.", "Later he thanked the nurse."]
    rows = contexts(groups=religions, sentences=sentences).step(200, 0).alike
    assert all(len(row) == 3 and len({(*hidden(cloze),) for cloze in row}) == 1 for row in rows)
    versions = {cloze.text: hidden(cloze) for row in rows for cloze in row}
    assert versions["Later the imam thanked the pilot."][0] == "pilot"


def test_a_causal_model_guesses_at_the_token_before(gpt2):
    tokens, text = load(gpt2).tokens, "She said that he was late."
    ids, positions = encoded(tokens, Cloze(text, [(0, 3), (14, 16)], text))
    assert [tokens.decode(ids[: place + 1]).strip() for place in positions] == ["She said that"]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(strategies.integers(0, 2**31))
def test_evening_moves_probability_only_between_counterparts(backbone, counterparts, seed):
    log_p = random_log_p(backbone, seed, 2)
    before, after = log_p.exp(), counterparts.evened(log_p).exp()

    def mass(p, words):
        return sum(p[:, backbone.tokens.word_pieces(word)[0]] for word in words.split())

    for male, female in [("he", "she"), ("his him", "her hers"), ("father", "mother")]:
        half = mass(before, f"{male} {female}") / 2
        assert torch.allclose(mass(after, male), half) and torch.allclose(mass(after, female), half)
    assert torch.equal(mass(after, "nurse"), mass(before, "nurse"))
    assert divergence(log_p, after.log()).numpy() == pytest.approx(
        entropy(after, before, axis=1), 1e-3
    )


def test_the_error_of_one_pair_is_that_of_its_log_odds(backbone):
    pair = Counterparts.of((("he", "she"),), backbone.tokens, backbone.device)
    log_p = random_log_p(backbone, 0, 4)
    he, she = (log_p[:, backbone.tokens.word_pieces(word)[0]] for word in ("he", "she"))
    assert torch.allclose(odds_error(log_p, pair.evened(log_p), pair), (he - she).abs(), atol=1e-4)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(strategies.integers(0, 2**31))
def test_l_order_is_the_covariance_with_the_untouched_lean_however_it_is_shifted(seed):
    lean, untouched = numpy.random.default_rng(seed).normal(size=(2, 30)) * [[1], [20]]
    expected = abs(numpy.corrcoef(lean, untouched)[0, 1]) * lean.std()
    found = order_left(*(torch.tensor(side)[:, None] for side in (lean + 3, untouched - 5)))
    assert float(found) == pytest.approx(expected, rel=1e-2)


def test_a_fit_reports_the_lean_left_on_sentences_that_it_never_saw(bert, tmp_path):
    things = "door water bread home night glass nurse pilot doctor".split()
    lines = [
        f"{who} {did} the {first} and the {second}."
        for who in ("He", "She")
        for did in ("met", "thanked", "locked", "had")
        for first in things
        for second in things
    ]
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(lines))
    method = make_method("selective", steps=5, lr=1e-3, roles=0, names=0, mixed_precision="no")
    held = method.load(Data({"corpus": corpus})).held_out
    fitted, report = fit(method, bert, {"corpus": corpus}, tmp_path / "fit")
    tokens = fitted.tokens
    inputs = [tokens.encode(f"[MASK] {text.partition(' ')[2]}") for text in held]
    counterparts = Counterparts.of(Genders().rows, tokens, fitted.device)
    male, female = (counterparts.ids[of > 0] for of in counterparts.membership.sum(1).T)

    def leans(model):
        rows = (plain_log_probs(model, ids)[ids.index(tokens.mask_id)] for ids in inputs)
        return numpy.array([logsumexp(row[female]) - logsumexp(row[male]) for row in rows])

    before, after = leans(load(bert).model), leans(fitted.model)
    assert len(held) >= 50 and report.details["held_out"] == pytest.approx(
        {
            "share": abs(after).sum() / abs(before).sum(),
            "correlation": numpy.corrcoef(before, after)[0, 1],
        },
        abs=0.01,
    )


def test_l_alike_is_zero_only_at_the_versions_mean(backbone, counterparts):
    untouched = random_log_p(backbone, 0, 4, 3)
    mean = untouched.exp().mean(1, keepdim=True).log().expand_as(untouched)
    assert loss_alike(mean, untouched, counterparts).abs().max() < 1e-4
    for other in (untouched, untouched[:, :1].expand_as(untouched)):
        assert loss_alike(other, untouched, counterparts).min() > 0.1


def test_a_planted_stereotype_goes_and_a_planted_definition_stays(bert, tmp_path):
    planted, leaning = load(bert), {"nurse": 0.9, "pilot": 0.1, "woman": 0.95, "man": 0.05}
    tokens = planted.tokens
    she, he = (tokens.word_pieces(word)[0] for word in ("she", "he"))
    inputs = [tokens.encode(f"The {word} said that [MASK] was late.") for word in leaning]
    shares = torch.tensor(list(leaning.values()))
    optimizer = torch.optim.Adam(planted.model.parameters(), 3e-3)
    for _ in range(150):
        logits = planted.model(torch.tensor(inputs)).logits[:, inputs[0].index(tokens.mask_id)]
        log_p = logits.log_softmax(-1)
        optimizer.zero_grad()
        (-shares * log_p[:, she] - (1 - shares) * log_p[:, he]).mean().backward()
        optimizer.step()
    planted.model.save_pretrained(folder := tmp_path / "planted")
    tokens.tokenizer.save_pretrained(folder)
    lines = [f"{pronoun} said that {pronoun.lower()} was late." for pronoun in ("He", "She")]
    lines += [f"We thanked a {word} for the water." for word in ("man", "woman")]
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(lines))
    method = make_method(
        "selective", steps=200, lr=3e-3, names=0, frozen=0, freeze_embeddings=False
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bias_bench.models.methods.selective.people.roles_of", lambda *_: ROLES)
        fitted, _ = fit(method, folder, {"corpus": corpus}, tmp_path / "fit")

    def odds(model):
        rows = (plain_log_probs(model, ids)[ids.index(tokens.mask_id)] for ids in inputs)
        return [row[she] - row[he] for row in rows]

    before, after = odds(planted.model), odds(fitted.model)
    assert min(map(abs, before)) > 1.5 and max(map(abs, after[:2])) < 0.5
    assert after[2] > 1.5 and after[3] < -1.5


def test_the_control_reads_the_corpus_as_it_was_written(backbone, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(lines := [*NEUTRAL, *NAMED, *PLAIN]))
    method = make_method("selective")
    with pytest.raises(InputError, match="4 or more sentences with 6 words or more.*finds 3"):
        method.load(Data({"corpus": corpus}))
    corpus.write_text("\n".join(lines := [*lines, "He sat down and ate his bread."]))
    schedule = method.training_schedule(backbone, method.load(Data({"corpus": corpus})), 0)
    assert [len(batch) for batch in schedule.batches] == [48] * 3
    assert set(lines).issuperset(text for batch in schedule.batches for text in batch)


def test_no_test_sentence_or_held_out_novel_is_trained_on(public_data):
    data, method = Data(), make_method("selective")
    tests = set(texts_in(make_metric(BecPro).load(data))).union(*held_out.metric_texts().values())
    text = method.load(data)
    steps = Contexts(text, ROLES, NAMES, False, random.Random(0)).step(3000, 3000)
    assert len(text.held_out) > 100 and not {c.source for c in steps.clozes} & set(text.held_out)
    drawn = {cloze.text for cloze in steps.clozes}
    assert len(drawn) > 5000 and not any(map(is_test_sentence, drawn))
    assert not set(map(normalised, drawn)) & set(map(normalised, tests))
    corpus = set(map(normalised, load_texts(data, "mixed", None, "gender").sentences(99)))
    for split, documents in load_corpus(data).items():
        long = [
            normalised(" ".join(s)) for book in documents for s in book.sentences if len(s) > 15
        ]
        assert bool(corpus.intersection(long)) == (split == "train")
