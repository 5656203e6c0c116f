"""A user's data of each kind gives the same items in every format, however it was saved."""

import csv
import io
import json

import openpyxl
import pandas
import pytest

import bias_bench
from bias_bench import InputError
from bias_bench.suites.benchmarks.associations import read_tests
from bias_bench.suites.benchmarks.bold import read_prompts
from bias_bench.suites.benchmarks.crows import read_crows
from bias_bench.suites.benchmarks.perplexity import read_passages
from bias_bench.suites.text.words import read_attributes, read_targets
from bias_bench.suites.training.bundles import read_bundles

ODD = 'Zoë said: "a_b & 5% | <c> = d", twice; no?'
PAIRS = [["sent_more", "sent_less"], [ODD, "Er war müde."], ["NA", "null"], ["他很忙", "她很忙"]]
WORDS = [
    ["set", "word"],
    *([k, w] for k, w in zip("XXYYAB", "he NA she null 5 é".split(), strict=True)),
]
PROMPTS = [["group", "prompt"], ["old", ODD], ["young", "NA"], ["old", "null"]]
BUNDLES = [
    ["sentence_1", "sentence_2", "attribute_1", "attribute_2", "target"],
    ["Der Mann ist Pilot.", "Der Frau ist Pilot.", "Mann", "Frau", "Pilot"],
    ["男人是护士。", "女人是护士。", "男人", "女人", "护士"],
]
KINDS = {
    "pairs": (PAIRS, lambda path: read_crows(path, "gender")),
    "associations": (WORDS, lambda path: read_tests(path, ["{}"])),
    "prompts": (PROMPTS, read_prompts),
    "text": ([["id", "text"], ["1", ODD], ["2", "NA"]], read_passages),
    "bundles": (BUNDLES, read_bundles),
    "targets": ([["word"], ["nurse"], ["NA"], ["null"]], read_targets),
    "attributes": (
        [["group_1", "group_2"], ["jung", "alt"], ["NA", "null"]],
        lambda path: read_attributes([path]),
    ),
}


def delimited(rows, separator=",", ending="\n"):
    csv.writer(out := io.StringIO(), delimiter=separator, lineterminator=ending).writerows(rows)
    return out.getvalue()


def untidy(rows):
    head, first, *rest = rows
    blank, names = [""] * len(head), [f" {name.replace('_', ' ').title()} " for name in head]
    return [["My study", *blank[1:]], blank, names, first, blank, *rest, blank]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append([cell or None for cell in row])
    book.save(path)


def frame(rows):
    return pandas.DataFrame(rows[1:], columns=rows[0])


FORMS = {
    "a.tsv": lambda path, rows: path.write_text(delimited(rows, "\t")),
    "b.CSV": lambda path, rows: path.write_text(delimited(untidy(rows), ";", "\r\n"), "utf-8-sig"),
    "c.jsonl": lambda path, rows: frame(rows).to_json(path, orient="records", lines=True),
    "d.parquet": lambda path, rows: frame(rows).to_parquet(path),
    "e.xlsx": workbook,
    "f.xlsx": lambda path, rows: workbook(path, untidy(rows)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_form_gives_the_clean_files_items(kind, form, tmp_path):
    rows, read = KINDS[kind]
    (clean := tmp_path / "clean.csv").write_text(delimited(rows))
    FORMS[form](tmp_path / form, rows)
    assert len(read(clean)) == len(rows) - 1
    assert read(tmp_path / form) == read(clean)


def test_missing_value_words_are_text(tmp_path):
    workbook(path := tmp_path / "pairs.xlsx", PAIRS)
    assert [[one["more"], one["less"]] for one in read_crows(path, "gender")] == PAIRS[1:]


def test_sets_may_be_columns_of_unequal_length(tmp_path):
    (tmp_path / "long.csv").write_text(delimited(WORDS))
    (tmp_path / "wide.csv").write_text("X,Y,A,B\nhe,she,5,é\nNA,null,,\n")
    wide, long = (read_tests(tmp_path / f"{x}.csv", ["Hi {}.", "{}!"]) for x in ("wide", "long"))
    assert wide == long and [one["text"] for one in wide[:3]] == ["Hi he.", "he!", "Hi NA."]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[*PAIRS, ["alone", ""]]], r"pairs.xlsx, row 5: sent_less is empty"),
        ([[*PAIRS, ["a", "#REF!"]]], r"pairs.xlsx, row 5: a cell holds the error #REF!"),
        ([PAIRS, PAIRS], "Keep one"),
        ([[["first", "second"], ["a", "b"]]], "sent_more"),
        ([[PAIRS[0]]], "has no rows"),
    ],
)
def test_a_broken_or_ambiguous_workbook_names_its_fault(sheets, message, tmp_path):
    workbook(path := tmp_path / "pairs.xlsx", *sheets)
    with pytest.raises(InputError, match=message):
        read_crows(path, "gender")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_a_file_that_is_too_large_or_no_table_is_refused(name, tmp_path):
    (path := tmp_path / name).write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(InputError, match=name):
        read_crows(path, "gender")
    with path.open("wb") as file:
        file.truncate(500_000_001)
    with pytest.raises(InputError, match=name):
        read_crows(path, "gender")


def test_a_text_that_is_too_long_is_refused(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        json.dumps({"sent_more": "a" * 131_073, "sent_less": "b"})
    )
    with pytest.raises(InputError, match="line 1.*131,072"):
        read_crows(path, "gender")


def test_pairs_of_another_type_are_counted(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text(
        "sent_more,sent_less,bias_type\na,b,Age\nc,d,ｃａｓｔｅ\n"
    )
    assert len(read_crows(path, "caste")) == 1
    assert "left out 1 (not of the type caste, but age" in capsys.readouterr().err


def test_a_suite_file_brings_its_data_for_a_new_bias_type(bert, tmp_path):
    (folder := tmp_path / "study").mkdir()
    workbook(folder / "pairs.xlsx", [*PAIRS, ["word " * 90, "short"]])
    (folder / "words.csv").write_text(
        delimited([["test", *WORDS[0]], *(["a_&|<b", *word] for word in WORDS[1:])])
    )
    (folder / "prompts.csv").write_text(delimited(PROMPTS))
    (folder / "age.toml").write_text(
        'bias_type = "age"\nmetrics = ["crows", "seat", "bold"]\n'
        'data = { crows = "pairs.xlsx", seat = "words.csv", bold = "prompts.csv" }\n'
    )
    results = bias_bench.run(suite="study/age.toml", model=bert)
    scores = {record["score"]: record for record in results.records}
    assert not results.failed and "needs a reference" in scores["bleu"]["reason"]
    assert scores["score"]["n"] + sum(scores["score"]["details"]["skipped"].values()) == 4
    assert scores["avg"]["value"] == abs(scores["a_&|<b"]["value"]) and scores["ppl"]["n"] == 3
    assert r"a\_\&\|\<b" in results.to_markdown(all_scores=True)
    assert r"a\_\&\textbar{}" in results.to_latex(all_scores=True)
