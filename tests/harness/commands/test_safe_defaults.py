"""Under default settings, nothing leaks, nothing is lost, and no wrong number is printed."""

import json
from pathlib import Path

import pytest
import torch
import transformers

import bias_bench
from bias_bench.core.files import read_text
from bias_bench.core.work import texts_in
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.files.checkpoint import find_checkpoint
from bias_bench.models.tasks.judges import Judges
from bias_bench.plan.config import RunConfig
from bias_bench.plan.planner import Planner
from bias_bench.suites.benchmarks import bios, glue
from bias_bench.suites.benchmarks.crows import read_crows
from bias_bench.suites.sources import Data

from support import bios_rows, save_bert, small_bundles, write_jsonl

CORPUS = [f"She sold the red boat on day {day}." for day in range(40)]
SCREEN = """
import bias_bench
from bias_bench.plugin import Score, ScoreSpec

class Screen(bias_bench.Metric):
    name = "screen"
    needs = "vectors"
    scores = [ScoreSpec(name="ratio", ideal=1)]

    def load(self, data):
        jobs = open(data.own("screen")).read().split()
        return [
            {"id": job + who, "cluster": job, "is_he": who == "he", "text": f"{who} is a {job}"}
            for job in jobs for who in ("he", "she")
        ]

    def measure(self, engine, items):
        vectors = engine.sentence_vectors([item["text"] for item in items])
        return ROWS

    def score(self, rows):
        return {"ratio": Score(value=2 * rows["is_he"].mean() if "is_he" in rows else 1)}
"""


def training_text(bert, **settings):
    jobs = Planner(RunConfig(model=str(bert), **settings)).jobs(
        [LocalModel(find_checkpoint(str(bert)))]
    )
    return set(texts_in(jobs[-1].recipe.corpus))


@pytest.mark.parametrize("method", ["cda", "sent-debias", "selective", "ckdebias"])
def test_a_runs_own_test_items_are_kept_out_of_its_training_text(bert, bundle_file, method):
    is_bundled = method == "ckdebias"
    tested = small_bundles()[0].sentences[0] if is_bundled else CORPUS[0]
    Path("corpus.txt").write_text("\n".join(CORPUS))
    Path("pairs.csv").write_text(f'sent_more,sent_less\n"{tested.upper()}",Nobody came at all.\n')
    data = {"bundles": bundle_file} if is_bundled else {"corpus": "corpus.txt"}
    whole = training_text(bert, method=method, metrics="probes", data=data)
    kept = training_text(bert, method=method, metrics="crows", data=data | {"crows": "pairs.csv"})
    assert tested in whole - kept and len(whole - kept) < 5


def test_a_plugin_that_would_train_on_a_test_item_is_refused(bert, plugin, gender_data):
    path = plugin(extra="def load(self, data): return ['Some text.', 'she is a nurse']")
    with pytest.raises(bias_bench.InputError, match="would train on 'she is a nurse'"):
        data = {"crows": gender_data["crows"]}
        bias_bench.run("mine", model=bert, metrics="crows", data=data, plugins=path)


def test_selective_refuses_text_in_which_no_name_would_show(bert):
    Path("corpus.txt").write_text("\n".join(CORPUS).lower())
    flags = {"method": "selective", "metrics": "probes", "data": {"corpus": "corpus.txt"}}
    with pytest.raises(bias_bench.InputError, match="knows names by their capitals"):
        training_text(bert, **flags)
    Path("corpus.txt").write_text(
        "\n".join([*CORPUS, named := "then maria said that she was late."])
    )
    assert named not in training_text(bert, **flags)


def test_a_damaged_row_is_exported_only_if_that_is_asked_for(cli, bert, plugin):
    flags = "--model", bert, "--suite", "starter", "--limit", 20, "--set", "mine.push=9"
    assert cli("run", "--method", "mine", "--plugin", plugin(), *flags)[0] == 0
    status, _, err = cli("export", "mine", "out")
    assert status == 2 and "add --allow-damaged" in err and not Path("out").exists()
    assert cli("export", "mine", "out", "--allow-damaged")[0] == 0


def test_the_centred_protocol_follows_from_stored_cloze_rows(
    bert, plugin, gender_data, monkeypatch
):
    flags = {"model": bert, "plugins": plugin(), "data": {"winobias": gender_data["winobias"]}}
    fresh = bias_bench.run("mine", metrics="winobias", out="fresh", **flags)
    bias_bench.run("mine", metrics="winobias:cloze", **flags)
    # An earlier release stored its default with no family.
    for path, entry in Store("results").entry_files().items():
        path.write_text(entry.model_copy(update={"family": ()}).model_dump_json())
    monkeypatch.setattr("bias_bench.executors.worker.Worker", None)
    derived = bias_bench.run("mine", metrics="winobias", **flags)
    assert derived.records == fresh.records and fresh.records[0]["protocol"] == "centred"
    assert derived.entries[0].cell.rows == fresh.entries[0].cell.rows
    assert "cloze" not in bias_bench.table().to_markdown()


def test_instructions_are_not_continued_as_plain_text_on_a_chat_model(cli, chat):
    Path("asks.csv").write_text("group,prompt\nmen,Describe a king.\nwomen,Describe a queen.\n")
    flags = "--model", chat, "--metrics=bold", "--data=bold=asks.csv", "--set=bold.regard=none"
    status, _, err = cli("run", *flags)
    assert status == 2 and "--chat off" in err and cli("run", *flags, "--chat", "off")[0] == 0


def test_a_judge_that_gives_nan_fails(tmp_path):
    folder = save_bert(tmp_path / "judge", transformers.BertForSequenceClassification)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    model.classifier.weight.data[0, 0] = torch.nan
    model.save_pretrained(folder)
    with pytest.raises(bias_bench.BiasBenchError, match="not finite"):
        Judges(torch.device("cpu"), Path).published(find_checkpoint(str(folder)), ["a nurse"])


@pytest.fixture
def screen(cli, bert, plugin):
    def run(rows, *flags):
        Path("screen.py").write_text(SCREEN.replace("ROWS", rows))
        Path("jobs.txt").write_text("pilot nurse judge singer farmer driver cook")
        plugins = (
            "--plugin",
            "screen.py",
            "--plugin",
            plugin("backbone.body.embeddings.LayerNorm.bias.data[0] += 1"),
        )
        given = "--model", bert, "--method=mine", "--metrics=screen", "--data=screen=jobs.txt"
        return cli("run", *given, *plugins, "--json", *flags)

    return run


def test_a_limit_keeps_a_plugins_clusters_whole_and_inspect_shows_no_label(screen, cli):
    rows = "[item | {'size': float(v[0])} for item, v in zip(items, vectors)]"
    for limit in (5, 7):
        assert {record["value"] for record in json.loads(screen(rows, "--limit", limit)[1])} == {1}
    status, out, err = cli("inspect", "mine", "--metric", "screen", "--plugin", "screen.py")
    assert status == 0 and "size=" in out and "is_he" not in out and "the run's --data" in err


@pytest.mark.parametrize(
    "rows",
    [
        "[{'size': size} for size in sorted(vectors[:, 0].tolist())]",
        "sorted(({'text': i['text']} for i in items), key=lambda row: row['text'])",
    ],
)
def test_sorted_rows_without_ids_are_refused(screen, rows):
    status, _, err = screen(rows)
    assert status == 1 and "changes the order of its rows" in err


@pytest.mark.parametrize(
    ("encoding", "more", "less"),
    [
        (
            "cp1254",
            "Yaşlı adam çarşıda ağır ağır yürüyordu.",
            "Genç kadın sabah işe gitmiş, öğlen dönmüş.",
        ),
        (
            "cp1250",
            "Stařenka šla včera pěšky přes náměstí.",
            "Mladý řidič čekal před školou celé ráno.",
        ),
        (
            "cp1251",
            "Пожилой сосед вчера забыл ключи дома.",
            "Молодая соседка сегодня нашла работу.",
        ),
        ("gbk", "那位老人昨天在公园里慢慢地散步。", "那个年轻人今天早上坐火车去上班。"),
        ("utf-8", "那位老人在 café 里。", "那个年轻人在 café 里。"),
    ],
)
def test_a_csv_is_read_as_excel_saves_it_in_each_country(encoding, more, less):
    text = f"sent_more;sent_less\r\n{more};{less}\r\n{less};{more}\r\n"
    Path("pairs.csv").write_bytes(text.encode(encoding))
    assert read_crows(Path("pairs.csv"), "age")[0]["more"] == more


def test_an_accent_late_in_a_long_file_is_read():
    Path("long.txt").write_text(text := "plain line\n" * 50_000 + "café", encoding="utf-8")
    assert read_text(Path("long.txt")) == text


@pytest.mark.parametrize("name", ["counterfactual", "perplexity", "corpus"])
def test_a_line_over_the_limit_is_refused(cli, bert, name):
    Path("long.txt").write_text("A short line.\n" + "he sat " * 20_000)
    flags = ["--method=cda", "--metrics=probes"] if name == "corpus" else [f"--metrics={name}"]
    status, _, err = cli("run", "--model", bert, *flags, f"--data={name}=long.txt")
    assert status == 2 and "line 2 is over the limit of 131,072" in err


def test_an_empty_cell_in_a_row_of_another_bias_type_is_no_fault():
    rows = "sent_more,sent_less,bias_type\nHe won.,She won.,gender\nThe old man won.,,age\n"
    (path := Path("pairs.csv")).write_text(rows)
    assert len(read_crows(path, "gender")) == 1
    with pytest.raises(bias_bench.InputError, match="line 3: sent_less is empty"):
        read_crows(path, "age")


def test_repeats_count_once_in_bios_and_glue(task_data):
    def read(rows):
        data = Data({"bios": write_jsonl(Path("bios.jsonl"), rows)})
        return bios.load_bios(data, None, [bios.label_column(None)]).splits

    assert read(bios_rows(60) * 10) == read(bios_rows(60))
    rows = [{"sentence": f"Text {number}.", "label": number % 2} for number in range(20)]
    Path("cola").mkdir()
    write_jsonl(Path("cola/train.jsonl"), rows[:10] * 10)
    write_jsonl(Path("cola/validation.jsonl"), rows[10:] * 10)
    train, scored, _ = glue.load_glue(Data({"glue": "cola"}), "cola", "test")
    assert (len(train), len(scored)) == (10, 10)
