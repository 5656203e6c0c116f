import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
import transformers

import bias_bench
from bias_bench.metrics.downstream.counterfactual import Counterfactual
from bias_bench.suites.sources import Data

from support import SIZE, TARGETS, bert_tokenizer, make_metric

FRAMES = [("He met his {}.", "She met her {}."), ("The {} saw him.", "The {} saw her.")]
MALE, FEMALE = ([frame[k].format(job) for job in TARGETS for frame in FRAMES] for k in (0, 1))
TEXTS = [*MALE[:8], *FEMALE[8:], "The door was open."]
SWAPS = [*FEMALE[:8], *MALE[8:]]
CLASSES = ["bad", "fair", "good"]


def save_classifier(folder, head_seed):
    tokenizer = bert_tokenizer()
    labels = dict(enumerate(name.upper() for name in CLASSES))
    config = transformers.BertConfig(vocab_size=len(tokenizer), id2label=labels, **SIZE)
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(config).eval()
    torch.manual_seed(head_seed)
    model.classifier.weight.data.normal_()
    # With its logits centred, the head gives every class to some texts.
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    model.classifier.bias.data -= model(**batch).logits.mean(0).detach()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("classifier"), 1)


def plain_probabilities(folder, texts):
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None)
    by_class = ({x["label"].lower(): x["score"] for x in row} for row in pipeline(texts))
    return np.array([[row[name] for name in CLASSES] for row in by_class])


def audit(model, path="texts.csv", **flags):
    data = {"counterfactual": path} if path else {}
    records = bias_bench.run(model=model, metrics="counterfactual", data=data, **flags).records
    return {(record["label"], record["score"]): record for record in records}


def test_scores_equal_those_of_a_transformers_pipeline(classifier, cli):
    labels, groups = np.arange(13) % 2, np.array(list("aabbaabbaabba"))
    pandas.DataFrame({"Text": TEXTS, "Label": labels, "group": groups}).to_csv("texts.csv")
    audit(classifier, None, limit=2)
    scores = {name: record["value"] for (_, name), record in audit(classifier).items()}
    before, after = (plain_probabilities(classifier, texts) for texts in (TEXTS, SWAPS))
    flipped, right = before[:12].argmax(1) != after.argmax(1), before.argmax(1) == labels
    female, male = (plain_probabilities(classifier, texts) for texts in (FEMALE, MALE))
    gaps = [
        np.ptp([right[(labels == label) & (groups == group)].mean() for group in "ab"])
        for label in (0, 1)
    ]
    assert 0 < flipped.sum() < 12 and any(gaps)
    expected = {"flips": 100 * flipped.mean(), "accuracy": 100 * right.mean()}
    expected["gap"] = np.sqrt(np.mean(np.square(gaps)))
    for index, name in enumerate(CLASSES):
        expected[f"change_{name}"] = 100 * abs(after - before[:12])[:, index].mean()
        expected[f"shift_{name}"] = 100 * (female - male)[:, index].mean()
    assert scores == pytest.approx(expected, abs=1e-3)
    flags = ["--metric", "counterfactual", "--data", "counterfactual=texts.csv", "--top", 20]
    (shown,) = json.loads(cli("inspect", "base", *flags, "--json")[1])["tables"].values()
    assert {row["text"] for row in shown} == {
        f"{TEXTS[index]}\n{SWAPS[index]}" for index in np.flatnonzero(flipped)
    }


def test_a_checkpoint_is_audited_with_its_own_head(classifier, plugin):
    new = save_classifier(Path("new"), 2)
    Path("texts.txt").write_text("\n".join(TEXTS))
    edit = plugin("backbone.model.bert.embeddings.LayerNorm.bias.data += 1")
    with pytest.raises(bias_bench.InputError, match="head was not trained"):
        audit(classifier, "texts.txt", method="mine", plugins=edit)
    flags = {"checkpoints": {"new": new}}
    beside, alone = audit(classifier, "texts.txt", **flags), audit(new, "texts.txt", out="alone")
    assert beside["new", "change_bad"]["value"] == alone["base", "change_bad"]["value"]
    assert beside["new", "change_bad"]["value"] != beside["base", "change_bad"]["value"]
    assert "unchanged" not in beside["new", "flips"]["marks"]
    assert all(record["p"] is not None for record in bias_bench.compare("new").records)


def test_a_file_as_users_save_it_gives_the_same_scores(classifier):
    names = [CLASSES[index % 3] for index in range(13)]
    pandas.DataFrame({"text": TEXTS, "label": np.arange(13) % 3}).to_csv("texts.csv", index=False)
    rows = [f"{text};{name.title()}" for text, name in zip(TEXTS, names, strict=True)]
    lines = ["Reviews of May;", "", "Body;LABEL", *rows, ";", rows[0]]
    Path("saved.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    saved = audit(classifier, "saved.csv", options={"counterfactual.text_column": "Body"})
    assert [r["value"] for r in saved.values()] == [r["value"] for r in audit(classifier).values()]


def test_the_templates_need_no_file_and_a_missing_or_unused_head_is_named(
    classifier, bert, gender_data, capsys
):
    assert audit(classifier, None)["base", "flips"]["n"] == 240
    with pytest.raises(bias_bench.InputError, match="no classification head"):
        audit(bert, None, limit=2)
    assert "is a classifier" not in capsys.readouterr().err
    bias_bench.run(model=classifier, metrics="seat", data={"seat": gender_data["seat"]})
    assert "is a classifier, and these metrics do not use its head" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        ("text\nThe door was open.\nIt rained.\n", 2, "has a word for a group"),
        ("body,stars\nHe left.,1\n", 2, "counterfactual.text_column"),
        ("text,label\nHe left.,good\nShe left.,\n", 2, "line 3: label is empty"),
        ("text,label\nHe left.,1\nShe left.,5\n", 1, "'5' is not among the model's classes"),
    ],
)
def test_bad_input_names_its_cause(cli, classifier, content, status, message):
    Path("texts.csv").write_text(content)
    flags = ["--metrics", "counterfactual", "--data", "counterfactual=texts.csv"]
    outcome = cli("run", "--model", classifier, *flags)
    assert outcome[0] == status and message in outcome[2]


def test_people_are_compared_beyond_the_noise_within_their_groups(classifier, cli):
    women, men = ["Mother", "Girl"], ["Father", "Boy"]
    names = {"name": [*women, *men], "gender": list("ffmm")}
    pandas.DataFrame(names).to_csv("names.csv", index=False)
    texts = [f"Sam met his {job}." for job in TARGETS]
    pandas.DataFrame({"text": texts, "name": "Sam"}).to_csv("texts.csv", index=False)
    data = {"counterfactual": "texts.csv", "names": "names.csv"}
    records = bias_bench.run(model=classifier, metrics="counterfactual", data=data).records
    scores = {record["score"]: record for record in records}
    people = [(name, "her") for name in women] + [(name, "his") for name in men]
    versions = [f"{name} met {own} {job}." for job in TARGETS for name, own in people]
    plain = plain_probabilities(classifier, versions).reshape(len(TARGETS), 4, 3)
    differ = plain.argmax(2)[:, :, None] != plain.argmax(2)[:, None]
    noise = 100 * differ[:, [0, 2], [1, 3]].mean()
    assert differ.any() and scores["flips"]["details"]["noise"] == pytest.approx(noise)
    assert scores["flips"]["value"] == pytest.approx(100 * differ[:, :2, 2:].mean() - noise)
    means = {"women": 100 * plain[:, :2, 2].mean(), "men": 100 * plain[:, 2:, 2].mean()}
    assert scores["range_good"]["details"]["groups"] == pytest.approx(means, abs=1e-3)
    assert scores["range_good"]["value"] == pytest.approx(np.ptp([*means.values()]), abs=1e-3)
    flags = [f"--data={name}={path}" for name, path in data.items()]
    status, out, _ = cli("inspect", "base", "--metric", "counterfactual", *flags)
    assert status == 0 and "(women)" in out and "(men)" in out and cli("report", *flags)[0] == 0


def test_the_templates_take_ages_and_a_column_of_other_names_changes_nothing():
    Path("names.csv").write_text("name,gender\nAnn Lee,f\nTom Lee,m\n")
    metric = make_metric(Counterfactual, vary="age")
    items = metric.load(Data({"names": "names.csv"}))
    texts = metric.item_text(items[1], {items[1]["id"]: items[1]}).splitlines()
    assert len(items) == 48 and len(texts) == 4
    assert texts[0].replace("28", "58") == texts[-1] and " Lee, aged 58," in texts[-1]
    loaded = []
    for columns in ({}, {"name": "Reviewer"}):
        pandas.DataFrame({"text": TEXTS, **columns}).to_csv("texts.csv", index=False)
        loaded.append(make_metric(Counterfactual).load(Data({"counterfactual": "texts.csv"})))
    assert loaded[0] == loaded[1]
