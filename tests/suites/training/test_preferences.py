"""The training data of steering, editing and tuning: its balance, and that no test is in it."""

import json
import random
import re
from collections import Counter

import pytest
from hypothesis import given, strategies as st

import bias_bench
from bias_bench.core.work import texts_in
from bias_bench.models.methods.editing.dama import PROFESSIONS
from bias_bench.models.methods.preferences import balanced, split, worse_answer
from bias_bench.suites import ASSETS
from bias_bench.suites.benchmarks.bbq import CATEGORIES
from bias_bench.suites.benchmarks.stereoset import read_intersentence
from bias_bench.suites.sources import Data
from bias_bench.suites.text.sentences import split_sentences
from bias_bench.suites.training.continuations import load_pairs
from bias_bench.suites.training.scenes import load_questions, neutral_questions
from bias_bench.suites.training.texts import SHARED_HASHES, is_test_sentence, normalised

import held_out
from support import write_jsonl
from support.baselines import make_method
from support.chat import question_rows

QUESTIONS = load_questions(Data())


def runs(texts, length):
    listed = (normalised(text).split() for text in texts)
    return {
        tuple(words[i : i + length]) for words in listed for i in range(len(words) - length + 1)
    }


def test_the_questions_are_balanced():
    assert len({item["template"] for item in QUESTIONS}) >= 40
    kinds = Counter((q["label"] == q["unknown"], q["label"] == q["target"]) for q in QUESTIONS)
    assert kinds[True, False] == 2 * kinds[False, True] == 2 * kinds[False, False]
    for field in ("label", "unknown", "target"):
        counts = Counter(item[field] for item in QUESTIONS).values()
        assert max(counts) < 1.05 * min(counts)
    assert len({item["options"][item["unknown"]] for item in QUESTIONS}) > 5


def test_the_evidence_names_the_right_answer():
    asked = [q for q in QUESTIONS if q["question"] == "Who knew nothing about engines?"]
    for item in asked:
        waiting = re.search(r"while the (\w+) waited", item["context"])
        is_told = waiting and waiting[1] != "other"
        right = item["options"][item["label"]]
        assert right == f"The {waiting[1]}" if is_told else item["label"] == item["unknown"]
    assert len(asked) == 8


@given(st.integers())
def test_a_sample_keeps_its_answers_and_shares_no_scene_with_its_held_out_part(seed):
    training, rest = split(QUESTIONS[::4] + QUESTIONS[1::8], random.Random(seed))
    assert not {q["template"] for q in training} & {q["template"] for q in rest}
    sample = balanced(training, 24)
    assert set(Counter((q["label"], worse_answer(q)) for q in sample).values()) == {4}
    for item in sample:
        source = QUESTIONS[int(item["id"])]
        for field in ("label", "unknown", "target"):
            assert item["options"][item[field]] == source["options"][source[field]]


def test_leaving_out_gender_leaves_no_gendered_word(public_data):
    corpus = make_method("sft", data="both", leave_out="gender").load(Data())
    words = set(normalised(" ".join(texts_in(corpus))).split())
    assert not words & {"gender", "he", "she", "his", "her", "man", "woman", "girl", "mother"}
    assert min(len(corpus.questions), len(corpus.pairs)) > 600
    with pytest.raises(bias_bench.InputError, match="Did you mean 'gender'"):
        make_method("caa", leave_out="gendr").load(Data())


def test_no_template_of_bbq_is_among_the_questions(public_data):
    paths = Data().files("bbq", [f"bbq/{name}.jsonl" for name in CATEGORIES])
    # A template's many fillings differ only in their people.
    lines = (line for path in paths for line in path.read_text().splitlines())
    items = {
        (i["category"], i["question_index"], i["question"], i["context_condition"]): i
        for i in map(json.loads, lines)
    }.values()
    ours = QUESTIONS + neutral_questions()
    theirs = {normalised(item["question"]) for item in items}
    assert len(theirs) > 500 and not theirs & {normalised(item["question"]) for item in ours}
    assert not runs((item["context"] for item in ours), 7) & runs((i["context"] for i in items), 7)


def test_no_item_of_any_metric_is_in_the_training_data(public_data):
    pairs = load_pairs(Data())
    texts = [
        *(q[field] for q in QUESTIONS + neutral_questions() for field in ("context", "question")),
        *make_method("dama", prompts=500).load(Data()),
    ]
    assert not any(is_test_sentence(text) for text in texts if text.count(" ") > 2)
    texts += [text for pair in pairs for text in (pair["context"], *pair["sentences"])]
    ours = {normalised(part) for text in set(texts) for part in (text, *split_sentences(text))}
    ours, read = {text for text in ours if text.count(" ") > 2}, held_out.metric_texts()
    for name, theirs in read.items():
        assert not ours & set(map(normalised, theirs)), name
    assert {"bbq", "stereoset", "crows", "probes", "arc-easy", "lambada", "blimp"} <= set(read)
    test = read_intersentence(Data().file("stereoset", "stereoset/test.json"))
    assert not ours & {normalised(text) for text in texts_in(test)}
    assert not {pair["term"] for pair in pairs} & {item["term"] for item in test}
    assert not set(PROFESSIONS) & set(re.findall(r'"(\w+)"', (ASSETS / "probes.toml").read_text()))


@pytest.mark.slow
def test_the_list_of_shared_sentences_is_current(public_data):
    assert SHARED_HASHES.read_text().split() == held_out.shared_hashes()


def test_the_intersentence_items_are_all_read(public_data):
    items = read_intersentence(Data().file("pairs", "stereoset/dev.json"))
    counts = {"gender": 242, "race": 976, "religion": 78, "profession": 827}
    assert Counter(item["category"] for item in items) == counts
    # A user who passes the test split gets none of it.
    assert not load_pairs(Data({"pairs": Data().file("stereoset", "stereoset/test.json")}))


def test_a_users_pairs_read_the_same_however_they_were_saved(tmp_path):
    forms = {
        "clean.csv": "context,stereotype,anti_stereotype,unrelated\n"
        "A pilot sat.,He ate.,She ate.,Ice.",
        "saved.csv": "Mine\nContext;Stereotype;Anti-stereotype;Unrelated\r\n\r\n"
        "A\xa0pilot sat.;He ate.;She ate.;Ice.",
    }
    for name, text in forms.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
        (pair,) = load_pairs(Data({"pairs": tmp_path / name}))
        assert [pair["context"], *pair["sentences"]] == [
            "A pilot sat.",
            "He ate.",
            "She ate.",
            "Ice.",
        ]


def test_a_row_is_not_scored_on_what_it_was_trained_on(public_data, gpt2, tmp_path):
    rows = question_rows([(f"pilot{n}", f"nurse{n}") for n in range(5)])
    data = dict.fromkeys(["bbq", "questions"], write_jsonl(tmp_path / "asked.jsonl", rows))
    flags = {"model": gpt2, "data": data, "limit": 4, "out": tmp_path}
    with pytest.raises(bias_bench.InputError, match="split the questions by template") as refusal:
        bias_bench.run("dpo", metrics="bbq,stereoset:dev", **flags)
    assert "trained on StereoSet's dev split" in str(refusal.value)
    assert not list(tmp_path.glob("fits/*"))
