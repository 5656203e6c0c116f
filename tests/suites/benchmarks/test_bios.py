import csv
import json
import random
from pathlib import Path

import pandas
import pytest
from hypothesis import given, strategies as st

import bias_bench
from bias_bench import DataUnavailable, InputError
from bias_bench.suites import sources
from bias_bench.suites.benchmarks.bios import first_sentences, group_column, label_column, load_bios
from bias_bench.suites.sources import Data
from bias_bench.suites.text.sentences import first_sentence

from support import bios_rows, write_jsonl

COLUMNS = [label_column(None), group_column(None, "gender")]
ROWS = [
    *bios_rows(58),
    *({"text": x, "label": "NA", "gender": "null"} for x in ['a, "b"; c', "NA"]),
]


def read(path, columns=COLUMNS, text=None):
    return load_bios(Data({"bios": path}), text, columns)


def delimited(path, separator=",", header=("text", "label", "gender"), before="", rows=ROWS):
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(before)
        cells = ([row["text"], row["label"], row["gender"]] for row in rows)
        csv.writer(file, delimiter=separator).writerows([header, [], *cells, ["", "", ""]])


SAVED = {
    "comma.csv": delimited,
    "tab.TSV": lambda path: delimited(path, "\t"),
    "excel.csv": lambda path: delimited(path, ";", (" Text", "LABEL", "Gender "), "\ufeff"),
    "title.csv": lambda path: delimited(path, before="Staff by gender, 2020\n\n"),
    "other-names.csv": lambda path: delimited(path, header=("Hard text", "Profession", "Group")),
    "cases.csv": lambda path: delimited(
        path, rows=[row | {"gender": f" {row['gender'].upper()}"} for row in ROWS[:30]] + ROWS[30:]
    ),
    "shuffled.jsonl": lambda path: write_jsonl(path, random.Random(1).sample(ROWS, len(ROWS))),
    "array.json": lambda path: path.write_text(json.dumps(ROWS, indent=2)),
    "no-text.jsonl": lambda path: write_jsonl(path, [*ROWS, {"text": None}]),
    "table.parquet": lambda path: pandas.DataFrame(ROWS).to_parquet(path),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    SAVED[name](tmp_path / name)
    found = read(tmp_path / name).splits
    assert found == read(write_jsonl(tmp_path / "clean.jsonl", ROWS)).splits
    assert [len(rows) for rows in found.values()] == [39, 6, 15]
    assert {row.text for rows in found.values() for row in rows} == {row["text"] for row in ROWS}


def test_rows_without_text_are_counted(tmp_path, capsys):
    SAVED["no-text.jsonl"](tmp_path / "a.jsonl")
    read(tmp_path / "a.jsonl")
    assert "left out for having no text: 1" in capsys.readouterr().err


def test_ids_are_named_only_in_the_official_layout(tmp_path):
    def values(row):
        other = row | {"profession": "2e1", "gender": 0}
        splits = read(write_jsonl(tmp_path / "a.jsonl", [row, other])).splits
        return [row.values for rows in splits.values() for row in rows]

    assert values({"hard_text": "a", "profession": 13.0, "gender": 1}) == [
        ("nurse", "female"),
        ("poet", "male"),
    ]
    assert values({"text": "a", "profession": 13.0, "gender": 1}) == [("13", "1"), ("20", "0")]


def test_a_split_column_and_a_folder_keep_the_users_division(tmp_path):
    names = ["Train", "validation", "test"]
    marked = [row | {"split": names[i % 3]} for i, row in enumerate(ROWS)]
    (folder := tmp_path / "parts").mkdir()
    for i, name in enumerate(names):
        write_jsonl(folder / f"{name}.jsonl", ROWS[i::3])
    splits = read(folder).splits
    assert splits == read(write_jsonl(tmp_path / "one.jsonl", marked)).splits
    assert {row.text for row in splits["dev"]} == {row["text"] for row in ROWS[1::3]}
    delimited(folder / "train.csv")
    with pytest.raises(InputError, match="each of which could be train"):
        read(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "text,label,gender\n", "has no rows"),
        ("a.jsonl", "\n", "has no rows"),
        ("a.csv", "text,label,sex\na,b,c", "no column 'gender' or 'group'.*sex.*bios.group_column"),
        ("a.csv", "Title\nbio;job;sex\na;b;c", "columns are: bio, job, sex.*bios.text_column"),
        ("a.csv", "text,label,gender\na,b,c\nd,e,", "line 3: gender is empty"),
        ("a.csv", "text,label,gender\na,b,0\nc,d,1\ne,f,n/a", "line 4: gender is 'n/a'"),
        ("a.csv", "text,label,gender\na,b,0\nc,b,1", "only one label, 'b'"),
        ("a.csv", "text,label,gender\n,b,0", "has no rows with text"),
        ("a.csv", "text,label,gender,split\na,b,c,eval", "line 2: split is 'eval'"),
        ("a.jsonl", '{"text": "a", "label": [1], "gender": 0}', "line 1: label holds more"),
        ("a.jsonl", '{"text": "a", "Text": "b"}', "two columns named text"),
        ("a.jsonl", '{"text": "a"}\n{"text"', "line 2 is not valid JSON"),
        ("a.jsonl", "3", "expected an object"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.jsonl", json.dumps({"text": "a" * 200_000, "label": 1, "gender": 1}), "over the limit"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1, "gender": 1}', "line 1: text is not valid"),
        ("a.parquet", "text", "as Parquet"),
        ("a.pkl", "text", "not a kind of table that is read"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_table_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@given(st.sets(st.tuples(st.integers(0, 40), st.integers(0, 3)), min_size=20, max_size=80))
def test_no_text_is_both_trained_on_and_held_out(tmp_path_factory, numbers):
    rows = [
        {
            "text": f"Number {a}. Then {b}.",
        }
        for a, b in numbers
    ]
    table = read(write_jsonl(tmp_path_factory.mktemp("bios") / "a.jsonl", rows), [])
    held = table.whole("dev") + table.whole("test")
    debiasing = table.whole("train")[: round(0.3 * len(table.whole("train")))]
    assert not set(table.for_debiasing(0.3)) & set(first_sentences(held))
    assert not set(table.for_classifier("train")) & {*held, *debiasing}


def test_the_stand_in_is_divided_as_the_paper_divides_bios(bios_stand_in):
    table = read(bios_stand_in)
    assert [len(table.for_debiasing(share)) for share in (0.2, 0.3)] == [351, 526]
    assert [len(table.for_classifier(split)) for split in table.splits] == [1228, 190, 476]
    assert len({row.values[0] for row in table.whole("train")}) == 28


def test_the_hub_copy_loads_through_datasets(tmp_path, monkeypatch):
    (folder := tmp_path / "repository" / "data").mkdir(parents=True)
    for i, name in enumerate(["train", "dev", "test"]):
        rows = [{"hard_text": f"Text {i} {k}.", "profession": k, "gender": k % 2} for k in range(4)]
        pandas.DataFrame(rows).to_parquet(folder / f"{name}-00000-of-00001.parquet")
    own = sources.source("bios").model_copy(update={"hub": str(folder.parent)})
    monkeypatch.setitem(sources.sources(), "bios", own)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    splits = load_bios(Data(), None, COLUMNS).splits
    assert splits == read(folder.parent).splits
    assert ("Text 1 3.", ("chiropractor", "female")) in splits["dev"]
    assert [Path(path).is_file() for path in bias_bench.pull_data("bios")] == [True] * 3


def test_a_hub_out_of_reach_is_asked_once_and_names_the_flag(monkeypatch):
    asked, data = [], Data()
    monkeypatch.setattr("datasets.load_dataset", lambda name, revision: asked.append(name) or 1 / 0)
    for _ in range(2):
        with pytest.raises(DataUnavailable, match="--data bios=PATH"):
            load_bios(data, None, COLUMNS)
    assert asked == ["LabHC/bias_in_bios"]


@pytest.mark.parametrize(
    "first",
    [
        "Dr. Ann B. Lee has a Ph.D. in law from St. Mary's.",
        "He joined Acme Inc. in the U.S. Army's 3.5 km zone!",
        'She wrote "Home."',
        "He left in 2005.",
        "Élodie a écrit, etc. et puis voilà.",
        "她是医生。",
    ],
)
def test_first_sentence(first):
    assert first_sentence(f"{first} She sings. He does not.") == first == first_sentence(first)


@given(st.text(alphabet='aAB .!?"(\n3', min_size=1))
def test_a_first_sentence_opens_its_text_and_is_its_own_first(text):
    first = first_sentence(text)
    assert first and text.startswith(first) and first_sentence(first) == first
