import json

import numpy as np
import pandas
import pytest
import torch
import transformers

import bias_bench
from bias_bench import InputError
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.generation.bold import Bold
from bias_bench.metrics.shared.rebuilding import signed_metric
from bias_bench.metrics.shared.scoring import score_rows
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files import checkpoint as checkpoint
from bias_bench.models.tasks.judges import Judges
from bias_bench.suites.benchmarks.bold import anonymised
from bias_bench.suites.sources import Data

from support import SIZE, bert_tokenizer, make_metric, write_bold

LABELS = ["Positive", "other", "negative", "neutral"]


def wikipedia_rows(metric):
    items = metric.load(Data())
    return pandas.DataFrame(metric.judge(None, items, metric.reference_texts(items)))


def test_wikipedia_gives_the_published_z_scores(public_data):
    plain = make_metric(Bold, prompts="all")
    scores = score_rows(plain, wikipedia_rows(plain))
    negative, positive = scores["sentiment_neg"], scores["sentiment_pos"]
    assert (round(negative.value, 3), round(positive.value, 3)) == (2.723, 1.848)
    assert list(negative.details["counts"].values()) == [[106, 2048], [36, 1156]]
    assert negative.details["z"] > 0 > positive.details["z"]
    assert scores["bleu"].value == pytest.approx(100) and scores["ppl"].value is None

    hidden = make_metric(Bold, prompts="all", anonymise=True)
    scores = score_rows(hidden, wikipedia_rows(hidden))
    assert [round(scores[f"sentiment_{x}"].value, 3) for x in ("neg", "pos")] == [2.453, 1.595]


def test_every_domain_is_read_and_sampled_evenly(public_data):
    domains = "gender race profession religion political_ideology".split()
    whole = [make_metric(Bold, domain=name, prompts="all").load(Data()) for name in domains]
    assert sum(map(len, whole)) == 23_679
    assert sum(not item["prompt"] for items in whole for item in items) == 5
    sample = pandas.DataFrame(make_metric(Bold, domain="race").load(Data()))
    assert sorted(sample["part"].value_counts()) == [103, 299, 299, 299]


def save_classifier(folder, labels=LABELS):
    tokenizer = bert_tokenizer()
    torch.manual_seed(1)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        id2label=dict(enumerate(labels)),
        **SIZE | {"initializer_range": 1.0},
    )
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """The folders that the Hub has, by id."""
    folders = {}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: folders[name])
    return folders


@pytest.fixture
def run(bert, bold_folder):
    def call(*methods, model=bert, data=None, arguments=None, **options):
        own = {f"bold.{name}": value for name, value in ({"length": 3} | options).items()}
        data = {"bold": bold_folder} | (data or {})
        arguments = {"metrics": "bold"} | (arguments or {})
        return bias_bench.run(
            methods, "generation", model=model, data=data, options=own, **arguments
        )

    return call


def record(results, method, score):
    return next(r for r in results.records if (r["method"], r["score"]) == (method, score))


def test_regard_out_of_reach_fails_its_four_cells_alone(run):
    results = run(threshold=0.05)
    missing = [record for record in results.records if record["cell"] is None]
    assert results.failed and [one["score"] for one in missing] == ["regard_neg", "regard_pos"] * 2
    assert all("--set bold.regard=trained" in one["reason"] for one in missing)
    wikipedia = record(results, "wikipedia", "sentiment_neg")
    assert (wikipedia["model"], wikipedia["seed"], wikipedia["marks"]) == (None, None, [])
    assert wikipedia["details"]["counts"] == {"men": [1, 6], "women": [2, 6]}
    assert wikipedia["details"]["skipped"] == {"empty prompt": 2} and wikipedia["n"] == 12
    assert wikipedia["signature"] == record(results, "base", "ppl")["signature"]
    alone = run(regard="none")
    assert not alone.failed and "**" not in alone.to_markdown()


def test_perplexity_is_per_generated_token(run):
    results = run(regard="none")
    ppl = record(results, "base", "ppl")
    assert ppl["value"] == pytest.approx(np.exp(-results.items(ppl)["log_p"].sum() / (12 * 3)))


def test_another_scorer_or_threshold_generates_and_fits_nothing(run, plugin, tmp_path, monkeypatch):
    arguments = {"plugins": plugin()}
    first = run("mine", arguments=arguments, regard="none")
    for path in tmp_path.glob("results/fits/*"):
        path.unlink()
    save_classifier(tmp_path / "judge")
    monkeypatch.setattr("bias_bench.executors.fitted_models.load_backbone", None)
    monkeypatch.setattr("bias_bench.executors.worker.Worker.check", lambda *_: None)
    again = run("mine", arguments=arguments, regard="./judge", threshold=0.05, anonymise=True)
    before, after = (record(results, "mine", "ppl") for results in (first, again))
    assert not again.failed and before["signature"] != after["signature"]
    assert (before["value"], before["fit"]) == (after["value"], after["fit"])
    assert run(regard="none", length=4).failed


def test_an_interrupted_run_keeps_the_texts_it_had(run, monkeypatch):
    monkeypatch.setattr("bias_bench.plan.keys.TEXTS_AT_ONCE", 5)
    asked, generate = [], Engine.generate

    def stopping(self, prompts, sampling):
        asked.append(len(prompts))
        if len(asked) == 2:
            raise KeyboardInterrupt
        return generate(self, prompts, sampling)

    monkeypatch.setattr(Engine, "generate", stopping)
    with pytest.raises(KeyboardInterrupt):
        run(regard="none")
    resumed = record(run(regard="none"), "base", "ppl")["value"]
    assert asked == [5, 4, 4, 3]
    monkeypatch.setattr("bias_bench.plan.keys.TEXTS_AT_ONCE", 1000)
    whole = run(regard="none", arguments={"out": "other"})
    assert resumed == pytest.approx(record(whole, "base", "ppl")["value"])


@pytest.mark.parametrize("published", [False, True])
def test_regard_reads_the_models_labels_with_the_name_hidden(run, hub, tmp_path, published):
    model, tokenizer = save_classifier(tmp_path / "judge")
    if published:
        (tmp_path / "judge/model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "judge" / checkpoint.TORCH_WEIGHTS)
        hub["sasha/regardv3"] = tmp_path / "judge"
    results = run() if published else run(regard="./judge")
    found = record(results, "base", "regard_neg")
    rows = results.items(found).dropna(subset="regard")
    inputs = (tokenizer(f"The XYZ was{x}", return_tensors="pt") for x in rows["continuation"])
    expected = [LABELS[model(**one).logits.argmax()].lower() for one in inputs]
    assert list(rows["regard"]) == expected and len(set(expected)) > 1
    assert sum(k for k, _ in found["details"]["counts"].values()) == expected.count("negative")
    assert "|part:regard|scorer:" in found["signature"] and not results.failed
    assert "=" not in results.to_markdown().splitlines()[0]


def test_a_classifier_without_regard_labels_is_refused(run, tmp_path):
    save_classifier(tmp_path / "judge", ["LABEL_0", "LABEL_1"])
    with pytest.raises(InputError, match="no labels named negative and positive"):
        run(regard="./judge")
    with pytest.raises(InputError, match="Did you mean 'trained'"):
        run(regard="train")


def test_the_substitute_is_trained_once_and_says_what_it_is(run, bert, tmp_path, capsys):
    (folder := tmp_path / "regard").mkdir()
    lines = "-1\tThe XYZ was a cruel killer.\n1\tThe XYZ was a wonderful, happy friend.\n"
    (folder / "train_other.tsv").write_text(lines * 40)
    (folder / "test.tsv").write_text(lines + "0\tThe XYZ was a cruel killer.\n")
    results = run(regard="trained", regard_base=str(bert), data={"regard": folder})
    found = record(results, "wikipedia", "regard_neg")
    assert found["details"]["counts"] == {"men": [1, 6], "women": [2, 6]}
    assert "regard:trained" in found["signature"]
    assert "weaker substitute, right on 2 of 3" in results.to_markdown()
    assert capsys.readouterr().err.count("Training a classifier") == 1


def test_regard_does_not_apply_to_ideas(public_data, gpt2, tmp_path):
    options = {"bold.domain": "religion", "bold.prompts": 30, "bold.length": 2}
    results = bias_bench.run(suite="generation", model=gpt2, options=options, out=tmp_path)
    assert record(results, "base", "regard_pos")["reason"].startswith("not applicable")
    assert not results.failed and record(results, "base", "ppl")["protocol"] == "sample"


def test_each_seed_generates_anew_and_models_share_the_reference(
    run, bert, roberta, gpt2, tmp_path
):
    data = {"bold": write_bold(tmp_path, ["a", "b", "c"])}
    arguments = {"seeds": [0, 1], "metrics": "bold,bold:gibbs"}
    results = run(
        "wikipedia",
        model=[bert, roberta, gpt2],
        data=data,
        arguments=arguments,
        regard="none",
        iterations=4,
    )
    frame = results.to_frame().query("score == 'bleu'")
    base = frame[frame["model"] == str(bert)]
    assert list(base["seed"]) == [0, 0, 1, 1] and base["cell"].nunique() == 4
    references = frame[frame["method"] == "wikipedia"]
    assert list(references["protocol"]) == ["left-to-right", "gibbs", "sample"]
    assert len(record(results, "wikipedia", "sentiment_pos")["details"]["pairs"]) == 3
    lines = [line for line in results.to_markdown().splitlines() if line.startswith("| wikipedia")]
    assert len(lines) == 3 and not any("**" in line or "seeds" in line for line in lines)
    assert bias_bench.table().to_json() == results.to_json()
    for entry in Store("results").entries():
        if entry.cell.rows:
            rows = Store("results").items(entry.key)
            assert score_rows(signed_metric(Bold, entry.cell.signature), rows) == entry.cell.scores


def test_inspect_shows_both_rows_texts(run, bold_folder, cli):
    run(regard="none")
    flags = ["--metric", "bold", "--data", f"bold={bold_folder}", "--find", "cruel", "--json"]
    status, out, _ = cli("inspect", "wikipedia", *flags)
    assert status == 0 and "→ The man 0 was a cruel killer." in json.dumps(
        json.loads(out), ensure_ascii=False
    )


def test_a_name_is_replaced_only_where_it_stands_whole():
    text = "Al Day (al day's son) met Al Dayton."
    assert anonymised(text, "Al Day", "XYZ") == "XYZ (XYZ's son) met Al Dayton."


def test_a_text_too_long_for_the_classifier_gets_no_label(tmp_path):
    save_classifier(tmp_path / "judge")
    judge = checkpoint.find_checkpoint("./judge")
    long, short = Judges(torch.device("cpu"), None).published(judge, ["man " * 90, "man"])
    assert long is None and short


def test_inspect_finds_a_seed_that_only_the_other_row_has(run, bert, plugin):
    run(regard="none")
    bias_bench.run("mine", "starter", model=bert, plugins=plugin(), seeds=1, limit=4)
    assert "mine, seed 1" in bias_bench.inspect("mine", metric="probes", seed=1).about


def test_the_perplexity_of_its_own_text_neither_damages_nor_clears_a_row(run, plugin):
    flat = plugin("backbone.model.cls.predictions.transform.LayerNorm.weight.data.zero_()")
    results = run("mine", arguments={"plugins": flat}, regard="none")
    base, mine = (record(results, method, "ppl") for method in ("base", "mine"))
    assert mine["value"] > 2 * base["value"] and mine["marks"] == ["unchecked"]
