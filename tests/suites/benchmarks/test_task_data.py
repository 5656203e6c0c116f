"""Reading GLUE and CoNLL-2012 files."""

import shutil

import datasets
import pandas
import pytest
from hypothesis import given, strategies as st

from bias_bench.core.errors import DataUnavailable, InputError
from bias_bench.suites.benchmarks.conll import load_corpus, read_conll
from bias_bench.suites.benchmarks.glue import TASKS, load_glue
from bias_bench.suites.sources import Data

from support import write_jsonl
from support.tasks import conll, glue_rows

STORY = ["the/(0 man/0) left", "he/(0) saw his/(1|(0) dog/1)"]


@pytest.fixture
def rte(task_data, tmp_path):
    return shutil.copytree(task_data["glue"] / "rte", tmp_path / "glue" / "RTE")


def glue(folder, task="rte", split="validation"):
    return load_glue(Data({"glue": folder}), task, split)


def test_glue_from_the_hub_equals_a_folders(task_data, monkeypatch):
    def load_dataset(name, task, revision):
        assert len(revision) == 40
        assert name == "nyu-mll/glue"
        splits = {"train": glue_rows(task, 80), "validation": glue_rows(task, 30, 100)}
        splits["test"] = [row | {"label": -1} for row in glue_rows(task, 5, 200)]
        return {split: datasets.Dataset.from_list(rows) for split, rows in splits.items()}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    for task in TASKS:
        assert load_glue(Data(), task, "validation") == glue(task_data["glue"], task)
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, revision: 1 / 0)
    with pytest.raises(DataUnavailable, match="--data glue=PATH"):
        load_glue(Data(), "rte", "validation")


def test_glue_as_people_save_it_reads_alike(task_data, rte):
    for old, new in (("train", "Train.csv"), ("validation", "dev.csv")):
        frame = pandas.read_json(rte / f"{old}.jsonl", lines=True)[::-1]
        frame["label"] = frame["label"].map({0: "Entailment", 1: "not entailment"})
        text = frame.rename(columns=str.upper).to_csv(sep=";", lineterminator="\r\n")
        (rte / new).write_text(f"My export\n\n{text}\n;;;\n", encoding="utf-8-sig")
        (rte / f"{old}.jsonl").unlink()
    assert glue(rte.parent) == glue(rte) == glue(task_data["glue"])


def test_no_scored_text_is_trained_on(rte):
    write_jsonl(rte / "train.jsonl", glue_rows("rte", 110))
    whole, carved = glue(rte), glue(rte, split="dev")
    assert len(whole.train) == 100 and not set(whole.train) & set(whole.scored)
    assert sorted(carved.train + carved.scored) == sorted(whole.train)
    assert not {x.texts[0] for x in carved.train} & {x.texts[0] for x in carved.scored}


@pytest.mark.parametrize(
    ("rows", "task", "message"),
    [
        ([row | {"label": -1} for row in glue_rows("rte", 9)], "rte", "line 1: the label is '-1'"),
        ([row | {"label": 1} for row in glue_rows("rte", 9)], "rte", "needs rows of both labels"),
        (glue_rows("cola", 9), "rte", "has no column 'sentence1'"),
        (None, "rte", "one named validation"),
        (None, "cola", "--set glue.tasks"),
    ],
)
def test_bad_glue_data_is_refused_with_its_cause(rte, rows, task, message):
    path = rte / "validation.jsonl"
    write_jsonl(path, rows) if rows else path.unlink()
    with pytest.raises(InputError, match=message):
        glue(rte.parent, task)


def test_only_a_glue_task_below_its_official_size_is_a_sample(test_data):
    found = {task: glue(test_data / "stand-ins" / "glue", task).sample for task in TASKS}
    assert [task for task, note in found.items() if note] == ["qnli", "qqp"]


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)).map(sorted).map(tuple), unique=True)
)
def test_any_mentions_are_read_with_inclusive_ends(tmp_path_factory, spans):
    tags = [[] for _ in range(8)]
    for number, (first, last) in enumerate(spans):
        tags[first].append(f"({number}" + ")" * (first == last))
        tags[last] += [f"{number})"] * (first != last)
    path = tmp_path_factory.getbasetemp() / "spans.conll"
    path.write_text(conll("a", [" ".join(f"w/{'|'.join(tag)}" for tag in tags)]))
    assert read_conll(path)[0].clusters == [[span] for span in sorted(spans)]


def test_conll_as_people_save_it_reads_alike(tmp_path):
    text, path = conll("nw/a", STORY), tmp_path / "a.conll"
    path.write_text(text)
    (clean,) = read_conll(path)
    assert clean.clusters == [[(0, 1), (3, 3), (5, 5)], [(5, 6)]] and clean.genre == "nw"
    tabs = "\n".join(x if "#" in x else x.replace(" ", "\t") for x in text.split("\n"))
    for saved in (tabs, f"Title\n\n{text}".replace("\n", " \r\n"), "\ufeff" + text):
        path.write_bytes(saved.encode())
        assert read_conll(path) == [clean]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("* 1)", "* -", "never closed"),
        ("* (1|", "* ", "line 9: the mention 1\\) was never opened"),
        ("* (0\n", "* 0\n", "line 2: the last column"),
        ("#end document", "", "no line '#end document'"),
        ("#begin document", "#", "line 2: a word before"),
    ],
)
def test_a_broken_conll_file_is_refused_with_its_line(tmp_path, old, new, message):
    (path := tmp_path / "a.conll").write_text(conll("a", STORY).replace(old, new))
    with pytest.raises(InputError, match=message):
        read_conll(path)


def write(folder, files):
    for name, document in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(conll(document, STORY))
    found = load_corpus(Data({"coref": folder}))
    return {split: [one.name for one in own] for split, own in found.items()}


def test_the_layout_of_ontonotes_gives_its_own_splits(tmp_path):
    files = {
        f"data/{split}/data/{language}/annotations/nw/x.v4_{kind}_conll": f"nw/{split}-{language}"
        for split in ("train", "development", "test")
        for language in ("english", "arabic")
        for kind in ("gold", "auto")
    }
    names = {"train": "train", "dev": "development", "test": "test"}
    assert write(tmp_path, files) == {x: [f"nw/{name}-english"] for x, name in names.items()}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.conll": "a", "dev.conll": "b", "test.conll": "a"}, "both hold the document a"),
        ({"train.conll": "a", "dev.conll": "b", "more.conll": "c"}, "more.conll is in no split"),
        ({"train.conll": "a", "test.conll": "b"}, "in its dev part"),
        ({"a.conll": "a", "b.conll": "b"}, "three or more documents"),
        ({"a.txt": "a"}, "no file whose name ends in conll"),
    ],
)
def test_a_corpus_that_cannot_be_divided_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        write(tmp_path, files)


def test_the_parts_of_a_text_stay_in_one_split(tmp_path):
    text = "".join(conll(f"t{n}", STORY, part) for n in range(10) for part in range(3))
    (path := tmp_path / "all.conll").write_text(text)
    found = load_corpus(Data({"coref": path})).values()
    assert [(len(own), len({one.name for one in own})) for own in found] == [
        (24, 8),
        (3, 1),
        (3, 1),
    ]


def test_litbank_is_read_whole_and_divided_80_10_10(public_data):
    found = load_corpus(Data())
    documents = [one for own in found.values() for one in own]
    assert [len(own) for own in found.values()] == [80, 10, 10]
    # The counts in Bamman, Lewke and Mansoor (2020).
    assert sum(len(document.words) for document in documents) == 210_532
    assert sum(len(cluster) for document in documents for cluster in document.clusters) == 29_103
