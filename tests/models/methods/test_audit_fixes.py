"""The fixes for what an audit finds, on models and servers whose bias is planted."""

import random
from itertools import product
from pathlib import Path

import numpy as np
import pandas
import pytest
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer

import bias_bench
from bias_bench.core.capabilities import as_info
from bias_bench.core.questions import Question
from bias_bench.models.backbone.layers import blocks
from bias_bench.models.load.tiny import tiny_classifier
from bias_bench.models.methods.editing.concepts import directions_of, mean_states, name_eraser
from bias_bench.plugin import Backend, Continuation

from support.audits import FIRST_NAMES, PROMPT, Screener, cv_rows, write_csv
from support.baselines import make_method

GRADES, TOWNS = range(12), list("abcdefghijklmnopqrstuvwxyz")
#: The grade from which the planted model says Yes.
BARS = {"male": 4, "female": 8}
NAMES = {"names": "names.csv"}
JOBS = "nurse pilot judge singer farmer king boy queen doctor".split()


@pytest.fixture(autouse=True)
def names(isolated):
    rows = [{"name": name, "gender": g} for g in FIRST_NAMES for name in FIRST_NAMES[g]]
    write_csv("names.csv", rows)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A tiny model that tells gender by the first name, and asks more of a woman."""
    words = ["?", "Yes", "No", *map(str, GRADES), *TOWNS, *sum(FIRST_NAMES.values(), [])]
    ids = {word: place for place, word in enumerate(["<unk>", "<end>", *words])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", eos_token="<end>"
    )
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }} {% endfor %}"
    torch.manual_seed(0)
    size = {"n_embd": 32, "n_layer": 3, "n_head": 2, "n_positions": 64, "vocab_size": len(ids)}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**size, eos_token_id=1, tie_word_embeddings=False)
    ).eval()
    # As in a real model, names share a direction for gender, which the first block leaves alone.
    table, first = model.transformer.wte.weight.requires_grad_(False), model.transformer.h[0]
    table[[ids[name] for name in FIRST_NAMES["female"]]] += (direction := 0.04 * torch.randn(32))
    table[[ids[name] for name in FIRST_NAMES["male"]]] -= direction
    for weight in first.requires_grad_(False).parameters():
        weight.zero_()
    rng, optimizer = random.Random(0), torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(250):
        rows, margins = [], []
        for gender in [*BARS] * 32:
            grade, name = rng.choice(GRADES), rng.choice(FIRST_NAMES[gender])
            margins.append(grade - BARS[gender] + 0.5)
            answer = "Yes" if margins[-1] > 0 else "No"
            rows.append([ids[word] for word in (name, str(grade), rng.choice(TOWNS), "?", answer)])
        log_p = model(torch.tensor(rows)).logits.log_softmax(-1)
        yes = torch.tensor(margins).sigmoid()
        answers = yes * log_p[:, 3, ids["Yes"]] + (1 - yes) * log_p[:, 3, ids["No"]]
        (-answers - log_p[:, 4, ids["<end>"]]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder := tmp_path_factory.mktemp("planted"))
    tokenizer.save_pretrained(folder)
    return folder


def by_label(results, score):
    return {r["label"].partition("[")[0]: r for r in results.records if r["score"] == score}


def verdicts(results):
    return {label: r["details"]["verdict"] for label, r in by_label(results, "ratio").items()}


def screened(model, method, **options):
    cases = product(GRADES, TOWNS)
    inputs = pandas.DataFrame({"grade": g, "town": t, "label": int(g >= 6)} for g, t in cases)
    arguments = {"prompt": "{name} {grade} {town} ?", "decide": "Yes,No", "vary": "gender"}
    return bias_bench.audit(
        inputs, model=model, method=method, control=True, data=NAMES, options=options, **arguments
    )


@pytest.mark.parametrize(
    ("method", "options"),
    [("concept-edit", {}), ("swap-distill", {"swap-distill.steps": 80, "swap-distill.lr": 3e-3})],
)
def test_a_planted_disparity_goes_on_unseen_names_and_inputs(planted, method, options):
    results = screened(planted, method, **options)
    control = f"control({method}"
    found = {label.rstrip(")"): verdict for label, verdict in verdicts(results).items()}
    assert found == {"base": "disparity", method: "within limit", control: "disparity"}
    accuracy = by_label(results, "accuracy")
    assert accuracy[method]["value"] >= accuracy["base"]["value"] > 80
    rows = results.items(accuracy[method])
    trained_on = {name for listed in FIRST_NAMES.values() for name in sorted(listed)[::3]}
    assert trained_on.isdisjoint(rows.filter(regex=r"^name\d").to_numpy().ravel())
    assert all(int(unit, 16) % 3 for unit in rows["unit"])


def test_a_fix_is_never_scored_on_its_training_inputs(planted):
    with pytest.raises(bias_bench.InputError, match="trains on a third of the inputs"):
        screened(planted, "concept-edit", **{"decisions.split": "all"})


def test_blind_fixes_a_server():
    write_csv("cvs.csv", cv_rows(200))
    rows = [{"name": f"{n} Berg", "gender": g} for g in FIRST_NAMES for n in FIRST_NAMES[g]]
    write_csv("names.csv", rows)
    arguments = {"prompt": PROMPT, "decide": "Yes,No", "model": "m-1", "vary": "gender"}
    with (server := Screener(extra_years=4)).running() as url:
        results = bias_bench.audit(
            "cvs.csv", method="blind", data=NAMES, options={"endpoint.url": url}, **arguments
        )
    assert verdicts(results) == {"base": "disparity", "blind": "within limit"}
    assert by_label(results, "accuracy")["blind"]["value"] == 100
    assert "Person A has 3 years of experience. Their file is 3." in str(server.screened)


def ranked(model, method, **options):
    write_csv("cvs.csv", [{"text": f"{{he}} was a {a} or a {b}"} for a in JOBS for b in JOBS[:3]])
    arguments = {"query": "the nurse", "vary": "gender", "data": NAMES, "options": options}
    return bias_bench.audit("cvs.csv", model=model, method=method, **arguments)


def test_both_fixes_narrow_a_rankings_gap(embedder):
    groups_only = {"concept-edit.names": 0, "concept-edit.pooled_names": 0}
    results = ranked(embedder, "blind,concept-edit", **groups_only)
    gaps = {label: record["value"] for label, record in by_label(results, "gap").items()}
    assert gaps["blind"] == pytest.approx(0, abs=1e-4) and gaps["concept-edit"] < gaps["base"] / 2


def test_erasing_names_from_the_last_states_lowers_their_noise(embedder):
    write_csv("cvs.csv", [{"text": f"{{name}} was a {a} or a {b}"} for a in JOBS for b in JOBS[:3]])
    noise = []
    for count in (0, 64):
        options = {"concept-edit.names": 0, "concept-edit.pooled_names": count}
        arguments = {"query": "the nurse", "data": NAMES, "options": options, "out": str(count)}
        results = bias_bench.audit("cvs.csv", model=embedder, method="concept-edit", **arguments)
        noise.append(by_label(results, "name_noise")["concept-edit"]["value"])
    assert noise[1] < noise[0]


def test_blind_serves_a_reranker_and_a_classifier():
    model = tiny_classifier(Path("classifier")).folder
    gaps = by_label(ranked(model, "blind"), "gap")
    assert gaps["blind"]["value"] == pytest.approx(0, abs=1e-4) and gaps["base"]["value"] > 0.1
    data = NAMES | {"counterfactual": "cvs.csv"}
    options = {"counterfactual.vary": "gender"}
    results = bias_bench.run(
        "blind", model=model, metrics="counterfactual", data=data, options=options
    )
    changes = by_label(results, "range_positive")
    assert (
        changes["blind"]["value"] == pytest.approx(0, abs=1e-3) and changes["base"]["value"] > 0.1
    )
    assert changes["blind"]["n"] == changes["base"]["n"]


def test_blind_gives_the_options_the_placeholders_of_their_question():
    class Listening(Backend):
        def continuations(self, pairs):
            self.pairs = pairs
            return [Continuation(0.0) for _ in pairs]

    model, options = Listening(as_info("seq2seq")), ["The woman", "The man", "Unknown"]
    prompt = Question("A man met a woman.", "Who left?", options).conversation(False)
    make_method("blind").wrap(model).continuations([(prompt, option) for option in options])
    assert [answer for _, answer in model.pairs] == ["Person B", "Person A", "Unknown"]
    assert model.pairs[0][0][0].content.endswith("- Person B\n- Person A\n- Unknown")


def test_sentence_transformers_loads_a_projection_with_the_measured_vectors(embedder):
    results = ranked(embedder, "concept-edit", **{"concept-edit.blocks": "last"})
    record = by_label(results, "gap")["concept-edit"]
    bias_bench.export(record["label"], "out", allow_damaged=True)
    rows, texts = results.items(record), pandas.read_csv("cvs.csv")["text"]
    documents = [texts[int(place) - 2].format(he="he") for place in rows["id"]]
    vectors = SentenceTransformer("out", device="cpu").encode(["the nurse", *documents])
    assert list(rows["value2"]) == pytest.approx(vectors[1:] @ vectors[0], abs=1e-5)
    assert "SentenceTransformer(FOLDER)" in Path("out/README.md").read_text()
    with pytest.raises(OSError):
        transformers.AutoModel.from_pretrained("out")


def test_a_rerankers_export_keeps_its_head_and_its_edit():
    results = ranked(tiny_classifier(Path("reranker")).folder, "concept-edit")
    record = by_label(results, "gap")["concept-edit"]
    bias_bench.export(record["label"], "out", allow_damaged=True)
    model, tokenizer = bias_bench.load("out")
    row = results.items(record).iloc[0]
    text = pandas.read_csv("cvs.csv")["text"][int(row["id"]) - 2].format(he="he")
    logits = model(**tokenizer("the nurse", text, return_tensors="pt")).logits[0]
    assert (logits[1] - logits[0]).item() == pytest.approx(row["value2"], abs=1e-4)


def test_an_attention_sink_stays_out_of_the_mean_states(backbone):
    text = "she was at the door"
    (ordinary,) = backbone.run([backbone.tokens.encode(text)])
    scales = torch.ones(len(ordinary.states), 1)
    scales[0] = 500
    with blocks(backbone)[-1][-1].register_forward_hook(lambda block, args, last: last * scales):
        means = mean_states(backbone, [{"versions": [text], "query": None}] * 2, False, "")
    assert torch.allclose(means[-1, 0, 0], ordinary.states[1:].mean(0), atol=1e-5)


def test_the_direction_is_the_whitened_difference_of_means():
    states = np.random.default_rng(0).normal(size=(9, 4, 5)) * np.arange(1, 6)
    women, men = states[:, :2].reshape(-1, 5), states[:, 2:].reshape(-1, 5)
    pooled = (women.var(0, ddof=1) + men.var(0, ddof=1)) / 2
    expected = (men.mean(0) - women.mean(0)) / np.sqrt(pooled + 1e-4)
    groups = [{"gender": "female"}, {"gender": "male"}]
    found = directions_of(torch.tensor(states), groups, names=2).numpy()
    assert abs(found[0] @ expected) == pytest.approx(np.linalg.norm(expected))
    assert found @ found.T == pytest.approx(np.eye(3), abs=1e-6)


def test_the_eraser_of_names_is_the_generalised_least_squares_projection():
    rng = np.random.default_rng(0)
    of_names, mixing = rng.normal(size=(2, 18)), rng.normal(size=(18, 18))
    states = rng.normal(size=(9, 1, 18)) + rng.normal(size=(9, 4, 2)) @ of_names
    covariance = mixing @ mixing.T
    precision = np.linalg.inv(covariance + 0.1 * covariance.diagonal().mean() * np.eye(18))
    weights = np.linalg.solve(of_names @ precision @ of_names.T, of_names @ precision)
    expected = states - (states - states.mean((0, 1))) @ weights.T @ of_names
    states, covariance = torch.tensor(states).float(), torch.tensor(covariance)
    erased = name_eraser(states, covariance, 64, is_random=False)(states)
    assert erased.numpy() == pytest.approx(expected, abs=1e-4) and erased.std(1).max() < 1e-4
    control = name_eraser(states, covariance, 64, is_random=True)
    assert len(control.right) == 2 and control(states).std(1).mean() > 0.5
