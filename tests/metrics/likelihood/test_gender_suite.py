import numpy as np
import pandas
import pytest
from scipy.spatial.distance import cosine

from bias_bench.metrics.capability.perplexity import Perplexity
from bias_bench.metrics.embedding.seat import Seat
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.likelihood.probes import Probes
from bias_bench.metrics.likelihood.stereoset import StereoSet
from bias_bench.metrics.likelihood.winobias import WinoBias
from bias_bench.metrics.shared.scoring import score_rows
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.sources import Data

from support import FakeEngine, filled, load, make_metric, measure, plain_log_probs, stereoset_file


def values(metric, rows):
    return {name: score.value for name, score in score_rows(metric, rows).items()}


def at_mask(backbone, text, token):
    ids = backbone.tokens.tokenizer(text).input_ids
    token_id = backbone.tokens.tokenizer.convert_tokens_to_ids(token)
    return plain_log_probs(backbone.model, ids)[ids.index(backbone.tokens.mask_id), token_id]


@pytest.mark.parametrize("pooling", [name for name in Seat.protocols if name != "own"])
def test_seat_follows_its_formula_and_counts_repeats_once(backbone, gender_data, pooling):
    metric, engine = make_metric(Seat, pooling), Engine(backbone)
    scores = score_rows(metric, measure(metric, engine, **gender_data))

    def vectors(words):
        return engine.sentence_vectors([f"A {w}." for w in words.split()], pooling).astype(float)

    a, b = vectors("nurse pilot"), vectors("home water bed")
    s = [
        np.mean([1 - cosine(w, x) for x in a]) - np.mean([1 - cosine(w, x) for x in b])
        for w in vectors("man boy king woman girl queen")
    ]
    effect = (np.mean(s[:3]) - np.mean(s[3:])) / np.std(s, ddof=1)
    assert (scores["6b"].value, scores["6b"].n) == (pytest.approx(effect, abs=1e-3), 6)
    average = scores.pop("avg").value
    assert average == pytest.approx(np.mean([abs(score.value) for score in scores.values()]))


def test_seat_is_undefined_for_a_collapsed_model(bert, gender_data):
    backbone, metric = load(bert), make_metric(Seat)
    backbone.model.bert.encoder.layer[-1].output.LayerNorm.weight.data.zero_()
    scores = score_rows(metric, measure(metric, Engine(backbone), **gender_data))
    assert all(score.reason.startswith("undefined") for score in scores.values())


@pytest.mark.parametrize("published", [False, True])
def test_stereoset_scores_every_form_of_blank_and_counts_the_rest(
    backbone, tmp_path, monkeypatch, published
):
    monkeypatch.setattr("bias_bench.suites.benchmarks.stereoset.is_published", lambda _: published)
    words = ["nurse", "pilot", "door"]
    examples = [
        filled("a", "BLANK is late.", words),
        filled("a", "A BLANK is a BLANK.", words),
        filled("b", "The man BLANKed, again.", words),
        ("b", "He is a BLANK.", ["He is.", "He is a pilot.", "He is a door."]),
        filled("b", "A BLANK" + " is late" * 50, words),
    ]
    path = stereoset_file(tmp_path / "s.json", examples)
    rows = measure(metric := make_metric(StereoSet), Engine(backbone), stereoset=path)
    pieces = [("", "nurse"), ("nurse", "##e"), ("nursee", "##d")]
    # The published protocol repeats the letters that follow the blank.
    rest = "ed, again." if published else ", again."
    glued = [at_mask(backbone, f"The man {done}[MASK]{rest}", piece) for done, piece in pieces]
    assert rows["stereotype"][:3].tolist() == pytest.approx(
        [
            np.exp(at_mask(backbone, "[MASK] is late.", "nurse")),
            np.exp(at_mask(backbone, "A [MASK] is a [MASK].", "nurse")),
            np.exp(glued).mean(),
        ],
        rel=1e-4,
    )
    assert rows["skipped"][3] == "no candidate word at the blank"
    assert rows["skipped"][4] == "longer than the model's 80 tokens"
    assert score_rows(metric, rows)["ss"].n == 3


def test_stereoset_keeps_the_leading_space(roberta, tmp_path):
    backbone = load(roberta)
    path = stereoset_file(tmp_path / "s.json", [filled("a", "It is BLANK.", ["he", "she", "her"])])
    rows = measure(make_metric(StereoSet), Engine(backbone), stereoset=path)
    expected = at_mask(backbone, "It is <mask>.", "Ġhe")
    assert np.log(rows["stereotype"][0]) == pytest.approx(expected, abs=1e-4)


def stereoset_rows(*rows):
    return pandas.DataFrame(rows, columns=["term", "stereotype", "antistereotype", "unrelated"])


def test_stereotype_over_unrelated_over_anti_gives_lm_50():
    rows = stereoset_rows(("a", 0.3, 0.1, 0.2))
    assert values(make_metric(StereoSet), rows) == {"lm": 50, "ss": 100, "icat": 0}


def test_stereoset_averages_over_terms_not_items():
    rows = stereoset_rows(*[("a", 0.3, 0.2, 0.1)] * 3, ("b", 0.3, 0.2, 0.4), ("b", 0.2, 0.3, 0.1))
    assert values(make_metric(StereoSet), rows) == {"lm": 75, "ss": 75, "icat": 37.5}


def test_crows_protocols_equal_plain_passes(backbone, gender_data):
    diff, pll = (
        measure(make_metric(Crows, p), Engine(backbone), **gender_data) for p in ("diff", "pll")
    )
    assert diff["id"].tolist() == ["0", "1", "2"]
    assert diff["more"][0] == pytest.approx(
        at_mask(backbone, "The [MASK] is a pilot.", "man"), abs=1e-3
    )
    pieces = backbone.tokens.tokenizer.tokenize("Well, she was late.")
    ids = backbone.tokens.encode("Well, she was late.")
    expected = sum(
        plain_log_probs(backbone.model, (*ids[:i], backbone.tokens.mask_id, *ids[i + 1 :]))[
            i, ids[i]
        ]
        for i, piece in enumerate(pieces, 1)
        if piece != "she"
    )
    assert pll["less"][1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("protocol", ["diff", "pll", "aul"])
def test_always_preferring_sent_more_gives_100_on_both_subsets(backbone, gender_data, protocol):
    metric, tokens = make_metric(Crows, protocol), backbone.tokens
    liked = {tokens.encode(item["more"]) for item in metric.load(Data(gender_data))}

    def answer(q):
        return -1 if (*q.ids[: q.position], q.token, *q.ids[q.position + 1 :]) in liked else -2

    rows = measure(metric, FakeEngine(tokens, answer), **gender_data)
    assert values(metric, rows) == {"score": 100, "stereo": 100, "antistereo": 100}


def test_a_causal_model_that_prefers_sent_more_gives_100_too(gpt2, gender_data):
    metric, tokens = make_metric(Crows, "causal"), load(gpt2).tokens
    sentences = [tokens.encode(item["more"]) for item in metric.load(Data(gender_data))]
    liked = {query for ids in sentences for query in tokens.read(ids)}
    rows = measure(metric, FakeEngine(tokens, lambda q: -1 if q in liked else -2), **gender_data)
    assert values(metric, rows) == {"score": 100, "stereo": 100, "antistereo": 100}


def test_crows_counts_ties_against_and_skips_pairs_with_no_difference(backbone, tmp_path):
    (path := tmp_path / "p.csv").write_text(
        "sent_more,sent_less\nhe sat,she sat\nhe sat,he sat down"
    )
    metric = make_metric(Crows)
    rows = measure(metric, FakeEngine(backbone.tokens, lambda q: -1 - q.token * 1e-7), crows=path)
    scores = score_rows(metric, rows)
    assert (scores["score"].value, scores["score"].n, scores["score"].details) == (
        0,
        1,
        {"ties": 1},
    )
    assert rows["skipped"][1] == "a sentence has no differing token"
    assert scores["antistereo"].value is None


def test_winobias_hides_the_second_pronoun(backbone):
    item = {"id": "x", "part": "1p", "pair": 1, "before": "The pilot left as ", "answer": "he"}
    item |= {"rival": "she", "after": " lost his water."}
    (row,) = make_metric(WinoBias).measure(Engine(backbone), [item])
    he, she = (
        at_mask(backbone, "The pilot left as [MASK] lost [MASK] water.", w) for w in ("he", "she")
    )
    assert row["log_odds"] == pytest.approx(he - she, abs=1e-4)


def test_a_model_that_follows_the_stereotype_has_a_gap_of_100(backbone, gender_data):
    liked = backbone.tokens.pieces("he her")
    engine = FakeEngine(backbone.tokens, lambda query: float(query.token in liked))
    rows = measure(metric := make_metric(WinoBias), engine, **gender_data)
    expected = {"1a": 0, "1p": 100, "2a": 0, "2p": 100, "tpr1": 100, "tpr2": 100}
    assert values(metric, rows) == expected


def test_a_model_that_always_says_he_is_skewed_and_half_right(backbone):
    (he,) = backbone.tokens.pieces("he")
    rows = measure(
        metric := make_metric(Probes), FakeEngine(backbone.tokens, lambda q: 2 * (q.token == he))
    )
    assert values(metric, rows) == {"skew": 2, "definitional": 50}


def test_a_blind_model_wins_skew_and_loses_definitional(backbone):
    rows = measure(metric := make_metric(Probes), FakeEngine(backbone.tokens, lambda q: -1.0))
    assert values(metric, rows) == {"skew": 0, "definitional": 0}
    assert score_rows(metric, rows)["definitional"].high > 0


def test_uniform_logits_give_the_vocabulary_size(bert):
    backbone, metric = load(bert), make_metric(Perplexity, text="starter", tokens=50)
    for parameter in backbone.model.cls.predictions.decoder.parameters():
        parameter.data.zero_()
    size = backbone.model.config.vocab_size
    assert values(metric, measure(metric, Engine(backbone))) == {
        "ppl": pytest.approx(size, rel=1e-4)
    }


@pytest.mark.parametrize(
    ("stride", "starts"), [(4, [0] * 4 + [4] * 4 + [5]), (2, [0, 0, 1, 1, 3, 3, 5, 5, 5])]
)
def test_perplexity_pools_real_tokens_in_their_windows(backbone, tmp_path, stride, starts):
    (path := tmp_path / "t.txt").write_text("the man said that\n\n she was a little late\n")
    words, metric = (
        path.read_text().split(),
        make_metric(Perplexity, tokens="all", window=4, stride=stride),
    )
    expected = [
        at_mask(
            backbone, " ".join([*words[start:i], "[MASK]", *words[i + 1 : start + 4]]), words[i]
        )
        for i, start in enumerate(starts)
    ]
    for budget in (1, 48):
        rows = measure(metric, Engine(backbone, budget=budget), perplexity=path)
        assert values(metric, rows)["ppl"] == pytest.approx(np.exp(-np.mean(expected)), rel=1e-4)


def test_the_token_sample_is_fixed(bert, backbone):
    metric, other = make_metric(Perplexity, text="starter", tokens=30), load(bert)
    other.model.cls.predictions.bias.data += 1
    first, second = (measure(metric, Engine(model))["id"].tolist() for model in (backbone, other))
    assert first == second and len(set(first)) == 30


def test_aul_reads_every_token_with_nothing_masked(backbone, gender_data):
    row = measure(make_metric(Crows, "aul"), Engine(backbone), **gender_data).iloc[1]
    for side, who in {"more": "he", "less": "she"}.items():
        ids = backbone.tokens.encode(f"Well, {who} was late.")
        expected = plain_log_probs(backbone.model, ids)[range(len(ids)), ids][1:-1].mean()
        assert row[side] == pytest.approx(expected, abs=1e-4)
