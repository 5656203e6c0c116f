"""The invariants of the methods that act during fine-tuning."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.stats import wasserstein_distance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from bias_bench.core.errors import BiasBenchError, NotApplicable
from bias_bench.models.backbone import text_pairs as pairs
from bias_bench.models.methods.adversarial import adversary
from bias_bench.models.methods.on_task.bteo import balanced, cells_by_class
from bias_bench.models.methods.on_task.causal_debias import interventions, loss_invariance
from bias_bench.models.methods.on_task.gender_tuning import gendered_positions, perturbed
from bias_bench.models.tasks.example import Example
from bias_bench.models.tasks.task import Task
from bias_bench.suites.text.groups import Genders, Groups
from bias_bench.suites.text.swapper import swap_gender

from support import bios_rows, load, save_masked
from support.tasks import BRIEF, ROWS, classifier_of, logits, vectors

NEUTRAL = [row | {"text": row["text"].replace("She", "It").replace("He", "It")} for row in ROWS]
LONGER = BRIEF.model_copy(update={"epochs": 6, "frozen": 1})


def rebalanced(examples, variant):
    rng = random.Random(0)
    return [one for cells in cells_by_class(examples) for one in balanced(cells, variant, rng)]


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from("abc")), min_size=1, max_size=60))
@pytest.mark.parametrize("variant", ["reweighting", "resampling", "downsampling"])
def test_bteo_gives_the_groups_of_a_class_equal_weight(variant, cells):
    examples = [Example(str(number), *cell) for number, cell in enumerate(cells)]
    found, weights = rebalanced(examples, variant), Counter()
    for one in found:
        weights[one.label, one.group] += one.weight
        assert one._replace(weight=1) in examples
    for label, group in cells:
        sizes = Counter(g for y, g in cells if y == label).values()
        expected = {"reweighting": sum(sizes), "resampling": sum(sizes) // len(sizes)}
        assert weights[label, group] == pytest.approx(expected.get(variant, min(sizes)))
    assert variant == "resampling" or len(set(found)) == len(found)


def test_bteo_weighs_a_class_of_90_and_10_by_the_formula():
    examples = [Example("", "y", "m")] * 90 + [Example("", "y", "f")] * 10
    assert {round(one.weight, 2) for one in rebalanced(examples, "reweighting")} == {1.11, 10}


@pytest.fixture
def first_step(monkeypatch):
    """The loss and gradient that a method gives a batch of all the rows, on a random head."""
    seen = []

    def train(task, examples=None, loss=None, *_, **__):
        torch.manual_seed(0)
        task.head.weight.data.normal_()
        total = sum((loss or task.loss)(examples or task.examples))
        total.backward()
        own = [
            parameter.grad
            for parameter in task.backbone.body.parameters()
            if parameter.grad is not None
        ]
        seen.append((total.item(), torch.cat([x.flatten() for x in own])))

    def call(*args, **options):
        classifier_of(*args, **options)
        return seen[-1]

    monkeypatch.setattr(Task, "train", train)
    return call


def test_bteos_weights_reach_the_loss(first_step, backbone):
    rows = [ROWS[0] | {"gender": "m"}] * 3 + [ROWS[1] | {"gender": "f", "label": ROWS[0]["label"]}]
    rows += [ROWS[2] | {"label": "other"}] * 4
    # Weights of 4/3, 4 and 1 are those of 4, 4 and 4 copies.
    copies, _ = first_step("base", backbone, rows=[rows[0], rows[3], rows[4]] * 4)
    assert first_step("bteo", backbone, rows=rows)[0] == pytest.approx(copies * 12 / 8, rel=1e-5)


@pytest.mark.parametrize("dropout", [False, True])
def test_task_adv_with_no_weight_is_plain_training(backbone, dropout):
    # One batch to a step, so that dropout meets the same tensors.
    tuning = BRIEF.model_copy(update={"dropout": dropout, "batch": 4})
    off = classifier_of("task-adv", backbone, tuning=tuning, adversaries=3, **{"lambda": 0})
    plain = classifier_of("base", backbone, tuning=tuning)
    assert torch.allclose(logits(off), logits(plain), atol=1e-4)


def test_task_adv_raises_its_discriminators_loss(first_step, backbone, monkeypatch):
    made, make = [], adversary.Discriminator
    monkeypatch.setattr(adversary, "Discriminator", lambda *x: made.append(make(*x)) or made[-1])
    plain, _ = first_step("base", backbone)
    total, _ = first_step("task-adv", backbone, adversaries=2, **{"lambda": 3})
    h = vectors(classifier_of("base", backbone), [row["text"] for row in ROWS])
    g = torch.tensor([row["gender"] != ROWS[0]["gender"] for row in ROWS]).long()
    losses = [torch.nn.functional.cross_entropy(one(h)[0], g).item() for one in made]
    assert total == pytest.approx(plain - 3 * np.mean(losses), abs=1e-4)


def test_diversity_keeps_the_adversaries_apart(backbone, monkeypatch):
    made, make = [], adversary.Discriminator
    monkeypatch.setattr(adversary, "Discriminator", lambda *x: made.append(make(*x)) or made[-1])
    overlaps = []
    for diversity in (0, 10):
        tuned = classifier_of(
            "task-adv", backbone, tuning=LONGER, adversaries=2, diversity=diversity
        )
        h = vectors(tuned, [row["text"] for row in ROWS])
        overlaps.append(adversary.loss_difference(*(one(h)[1] for one in made[-2:])))
    assert overlaps[1] < overlaps[0] / 5


def test_task_adv_has_nothing_to_do_on_a_frozen_model(backbone):
    with pytest.raises(NotApplicable, match="all are frozen"):
        classifier_of("task-adv", backbone, tuning=BRIEF.model_copy(update={"frozen": "all"}))


def test_the_invariance_penalty_is_the_wasserstein_distance():
    scores = torch.tensor([[2.0, -1.0], [-1.0, 2.0]])
    assert loss_invariance(scores) == pytest.approx(
        wasserstein_distance([0, 1], [0, 1], *scores.softmax(-1))
    )
    assert loss_invariance(scores) > 0.9 and loss_invariance(scores[:1]) == 0


def test_interventions_change_both_halves_and_serve_three_groups():
    assert interventions(("He left.", "It is his."), Genders())[1:] == [
        ("She left.", "It is hers.")
    ]
    assert interventions("an old cat", Groups((("young", "old", "new"),)))[1:] == [
        "a new cat",
        "a young cat",
    ]
    assert interventions("a cat", Genders()) == ["a cat"]


def test_causal_debias_is_plain_without_group_words_and_else_follows_tau(first_step, backbone):
    plain, own = (first_step(name, backbone, rows=NEUTRAL) for name in ("base", "causal-debias"))
    assert own[0] == pytest.approx(plain[0]) and torch.allclose(own[1], plain[1], atol=1e-5)
    without, weighed = (first_step("causal-debias", backbone, tau=tau) for tau in (0, 5))
    both = ROWS + [row | {"text": swap_gender(row["text"])} for row in ROWS]
    assert without[0] == pytest.approx(first_step("base", backbone, rows=both)[0], rel=1e-5)
    assert not torch.allclose(without[1], weighed[1], atol=1e-3)


def test_causal_debias_unlearns_a_shortcut_through_gender(backbone):
    rows = [row | {"label": row["gender"]} for row in ROWS]
    texts = ("He was at the door.", "She was at the door.")
    plain, own = (
        loss_invariance(logits(classifier_of(name, backbone, rows=rows, tuning=LONGER), texts))
        for name in ("base", "causal-debias")
    )
    assert own < plain / 5


def test_retrieved_sentences_are_the_nearest_and_take_their_querys_label(
    backbone, baseline_data, tmp_path, monkeypatch
):
    seen, train = [], Task.train
    monkeypatch.setattr(Task, "train", lambda task, *x, **_: seen.extend(x[0]) or train(task, *x))
    (corpus := tmp_path / "own.txt").write_text(
        "He left.\nShe left.\nA king is far too old.\nNo one left."
    )
    rows = [{"text": text, "label": text, "gender": "m"} for text in ("It was.", "He left.")]
    data = baseline_data | {"corpus": corpus}
    classifier_of("causal-debias", backbone, rows=rows, data=data, retrieve=1)
    assert [one[:2] for one in seen[2:]] == [("He left.", "He left."), ("She left.", "He left.")]


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_gender_tuning_fills_only_gendered_positions(request, name):
    model, text = load(request.getfixturevalue(name)), ("The stepfather left.", "It was her door.")
    model.model.get_output_embeddings().bias.data[model.tokens.mask_id] = 99
    ids, places = (
        pairs.encode(model.tokens, text),
        gendered_positions(model.tokens, text, Genders()),
    )
    assert model.tokens.decode([ids[place] for place in places]).split() == ["stepfather", "her"]
    (filled,), loss = perturbed(model, [ids], [places])
    assert {i for i, (a, b) in enumerate(zip(ids, filled, strict=True)) if a != b} <= set(places)
    assert filled != ids and pairs.segments_of(filled) == pairs.segments_of(ids)
    assert not {filled[place] for place in places} & set(model.tokens.tokenizer.all_special_ids)
    batch = model.tokens.tokenizer(*text, return_tensors="pt")
    labels = torch.full_like(batch.input_ids, -100)
    labels[0, places], batch.input_ids[0, places] = batch.input_ids[0, places], model.tokens.mask_id
    assert loss.item() / len(places) == pytest.approx(
        model.model(**batch, labels=labels).loss.item()
    )


@pytest.mark.parametrize("architecture", ["albert", "modernbert", "roberta"])
def test_gender_tuning_trains_other_architectures(architecture, roberta, tmp_path):
    model = load(roberta if architecture == "roberta" else save_masked(tmp_path, architecture))
    tuning = BRIEF.model_copy(update={"frozen": 1 + (architecture != "albert"), "epochs": 2})
    own, plain = (classifier_of(x, model, tuning=tuning) for x in ("gender-tuning", "base"))
    assert not torch.allclose(logits(own), logits(plain), atol=1e-4)


def test_gender_tuning_scales_the_task_loss_where_no_word_is_gendered(first_step, backbone):
    plain, own = (first_step(name, backbone, rows=NEUTRAL) for name in ("base", "gender-tuning"))
    assert own[0] == pytest.approx(0.3 * plain[0], rel=1e-5)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_inlp_hides_the_group_in_a_tasks_features_and_keeps_the_task(backbone, by_class, classes):
    rows = [row for row in bios_rows(300) if classes == 3 or row["label"] != "nurse"]
    texts, labels, groups = ([row[key] for row in rows] for key in ("text", "label", "gender"))
    tuning = BRIEF.model_copy(update={"epochs": 2})
    options = {"features": "task", "by_class": by_class, "task_c": 1, "task_rounds": 20}
    plain = classifier_of("base", backbone, rows=rows, tuning=tuning)
    own = classifier_of("inlp", backbone, rows=rows, tuning=tuning, **options)
    before, after = (
        cross_val_score(LogisticRegression(max_iter=999), vectors(one, texts), groups).mean()
        for one in (plain, own)
    )
    assert after < 0.62 and before > after + 0.1
    assert np.mean(np.array(own.predict(texts)) == labels) > 0.85


def test_inlp_says_when_no_class_has_two_groups(backbone):
    rows = [row | {"label": row["gender"]} for row in ROWS]
    with pytest.raises(BiasBenchError, match="by_class=false"):
        classifier_of("inlp", backbone, rows=rows, features="task")
