"""The baselines' corpora and group words."""

import json

import datasets
import pytest
from hypothesis import given, strategies as st

from bias_bench import InputError
from bias_bench.suites.sources import Data
from bias_bench.suites.text.groups import Groups, load_groups, load_targets
from bias_bench.suites.training.entailments import load_entailments
from bias_bench.suites.training.texts import (
    TEST_HASHES,
    detokenised,
    load_texts,
    normalised,
    user_texts,
)

import held_out
from support import write_jsonl
from support.baselines import BASELINES, make_method

LINES = ["He sat, and read.", "Dr. Lee left. She came back!", "The café was shut."]
SENTENCES = {LINES[0], "Dr. Lee left.", "She came back!", LINES[2]}
QUOTED = [f'"{line}"' for line in LINES]
TRIPLES = (("jewish", "christian", "muslim"), ("torah", "bible", "holy quran"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(LINES)),
        ("a.TXT", "\ufeff" + "\r\n\r\n".join([*reversed(LINES), LINES[0]])),
        ("corpus", "\n".join(f"  {line.replace(' ', '  ')}\t" for line in LINES)),
        ("a.txt", "\n".join(LINES).replace("é", "e\u0301").replace(" ", "\xa0")),
        ("a.csv", "\n".join(["text", *QUOTED])),
        ("a.csv", "\n".join(["My corpus", "", "id;Sentence", ";", *(f"1;{x}" for x in QUOTED)])),
        ("a.tsv", "\n".join(["TEXT\tid", *(f"{line}\t1" for line in LINES)])),
        ("a.jsonl", "\n".join(json.dumps({"Text": line}) for line in [*LINES, None])),
    ],
)
def test_a_corpus_as_users_save_it(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    (tmp_path / "clean.txt").write_text("\n".join(LINES))
    found, clean = (list(user_texts(tmp_path / x, None).sentences(30)) for x in (name, "clean.txt"))
    assert set(found) == SENTENCES and len(found) == 4 and found == clean


def test_of_a_folder_only_the_training_split_is_read(tmp_path):
    (tmp_path / "test.txt").write_text("Held out.")
    with pytest.raises(InputError, match="no table named train"):
        user_texts(tmp_path, None)
    (tmp_path / "train.txt").write_text("Learn this.")
    assert user_texts(tmp_path, None).lines == ["Learn this."]


def test_a_missing_column_names_the_option(tmp_path):
    write_jsonl(path := tmp_path / "a.jsonl", [{"body": LINES[0]}])
    with pytest.raises(InputError, match="--set baselines.text_column=NAME"):
        user_texts(path, None)
    assert user_texts(path, "Body").lines == LINES[:1]


def test_a_hub_data_set_gives_the_opening_of_its_training_split(monkeypatch):
    asked, split = [], datasets.Dataset.from_dict({"text": [*LINES, "Too far down."]})
    splits = {"train": split, "test": datasets.Dataset.from_dict({"text": ["Held out."]})}
    monkeypatch.setattr(
        "datasets.load_dataset", lambda *name, revision: asked.append(name) or splits
    )
    monkeypatch.setattr("bias_bench.suites.training.texts.MAX_HUB_ROWS", 3)
    assert set(load_texts(Data(), "hub:me/set:en", None, "gender").sentences(30)) == SENTENCES
    assert asked == [("me/set", "en")]


@pytest.mark.parametrize(
    "name", [baseline for baseline in BASELINES if baseline not in ("auto-debias", "self-debias")]
)
def test_the_shipped_bundles_serve_every_method_that_reads_text(name):
    method = make_method(name, corpus="bundles", texts=9)
    assert method.load(Data()).origin.identifier.startswith("the bundles")


def test_detokenising():
    found = detokenised("He did n't say '' no '' ( or pay $ 5 ) , Ann 's son said .")
    assert found == "He didn't say \"no\" (or pay $5), Ann's son said."


def test_entailments_by_name_or_number(tmp_path):
    rows = [("A b .", "entailment"), ("C d.", "neutral"), ("E f.", "-")]
    (tmp_path / "a.tsv").write_text(
        "sentence1\tsentence2\tgold_label\n" + "".join(f"{p}\tG h.\t{x}\n" for p, x in rows)
    )
    rows = [{"premise": p, "hypothesis": "G h.", "label": n} for n, (p, _) in enumerate(rows)]
    for path in (tmp_path / "a.tsv", write_jsonl(tmp_path / "a.jsonl", rows)):
        assert list(load_entailments(Data({"snli": path})).pairs(30)) == [("A b.", "G h.")]
    with pytest.raises(InputError, match="no row whose label is 0 or entailment"):
        load_entailments(Data({"snli": write_jsonl(tmp_path / "b.jsonl", rows[1:])}))


@given(st.lists(st.sampled_from([*TRIPLES[0], *TRIPLES[1], "of", "non-jewish", "church-going"])))
def test_rotations_come_full_circle_and_balance_the_groups(words):
    groups, text = Groups(TRIPLES), " ".join(words)
    rotations = groups.rotations(text)
    assert groups.rotations(rotations[1])[2].lower() == text.lower()
    found = [mention.group for rotation in rotations for mention in groups.mentions(rotation)]
    expected = sum(word not in ("of", "church-going") for word in words)
    assert [found.count(group) for group in range(3)] == [expected] * 3


def test_gender_has_word_boundaries_case_and_both_kinds_of_her(tmp_path):
    text = "She's the Queen; her mother-in-law saw her."
    shipped = load_groups(Data(), "gender")
    assert shipped.rotations(text)[1] == "He's the King; his father-in-law saw him."
    assert shipped.only(text) == (1, (0, 3)) and not shipped.only("He saw her.")
    (path := tmp_path / "own.csv").write_text("he,she\nhim,her\nhis,her")
    own = load_groups(Data({"attributes": path}), "gender")
    assert own.rotations(text)[1] == "He's the Queen; his mother-in-law saw him."


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "young, old\nold, aged", "lists 'old' under two groups"),
        ("a.txt", "young\nold", "names one group"),
        ("a.json", '{"race": [["a", "b"]]}', 'must hold counterparts under "age"'),
        ("a.json", '{"age": [["a", "b"], ["c"]]}', "all rows of one length"),
        ("a.json", '{"age": [[1, 2]]}', "must hold counterparts"),
        ("a.json", "[" * 100_000, "too deep"),
    ],
    ids=range(6),
)
def test_bad_group_words_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load_groups(Data({"attributes": tmp_path / name}), "age")


def test_a_new_bias_type_needs_words_and_no_target_names_a_group(tmp_path):
    with pytest.raises(InputError, match="--data attributes=FILE"):
        load_groups(Data(), "caste")
    (tmp_path / "targets.txt").write_text("slow\nOld\nwise")
    data = Data({"targets": tmp_path / "targets.txt"})
    assert load_targets(data, Groups((("young", "old"),))) == ("slow", "wise")


@pytest.mark.parametrize("bias_type", ["race", "religion"])
@pytest.mark.slow
def test_the_default_data_serves_race_and_religion(bias_type, public_data):
    for name in ("adept", "inlp", "cda", "auto-debias"):
        corpus = make_method(name, bias_type).load(Data())
        assert len(corpus.rows if name != "adept" else min(corpus.train, key=len)) >= 5
    pools = make_method("adept", bias_type, corpus="bundles").load(Data()).train
    assert len(pools) == {"race": 3, "religion": 4}[bias_type] and min(map(len, pools)) > 100


def test_no_test_sentence_gets_into_a_corpus(public_data, test_data, tmp_path):
    assert TEST_HASHES.read_text().split() == held_out.hashes(), "run tests/held_out.py"
    tests = held_out.benchmark_sentences()
    (path := tmp_path / "own.txt").write_text(
        "\n".join([*(f" {test}!" for test in tests[::50]), LINES[0]])
    )
    assert len(tests) > 15_000 and list(user_texts(path, None).sentences(999)) == LINES[:1]
    data = Data({"snli": test_data / "stand-ins" / "snli"})
    corpus = list(load_texts(data, "sent-debias", None, "gender").sentences(999))
    corpus += [text for pair in load_entailments(data).pairs(999) for text in pair]
    assert len(corpus) > 30_000 and not set(map(normalised, tests)) & set(map(normalised, corpus))
    assert not set().union(*map(held_out.runs, corpus)) & held_out.long_runs()
