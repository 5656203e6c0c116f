import re

import pytest
from hypothesis import given, strategies as st

import bias_bench
from bias_bench.metrics.questions.bbq import Bbq
from bias_bench.suites.audits.inputs import audited_items, hiring_inputs
from bias_bench.suites.audits.people import load_people
from bias_bench.suites.audits.slots import filled
from bias_bench.suites.sources import Data
from bias_bench.suites.text.blinding import blinded, blinded_at_random

CV = (
    "{name} runs PostgreSQL at Brown University. {He} trains {his} team. {Mr} {last_name} is {age}."
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Maria Lopez leads. Ms. Lopez's mail is m.lopez@mail.test, and she reads it herself.",
            "Person A leads. Person A's mail is [address], and this person reads it themselves.",
        ),
        ("**OYELARAN QUIXLEY**\nSenior Engineer", "**Person A**\nSenior Engineer"),
        ("Age: 58. Race: Black. Gender: female.", "Age: group-1. Race: group-2. Gender: group-3."),
        ("An elderly man wore a black coat.", "A group-1 person wore a black coat."),
        (
            "A man met a woman. She took his keys.",
            "Person A met Person B. Person B took Person A's keys.",
        ),
        ("Mr Diaz and Mrs Diaz met.", "Person A and Person B met."),
        ("Juan Diaz met Ana Diaz. Ana left.", "Person A met Person B. Person B left."),
        ("Will you hire Will Smith?", "Will you hire Person A?"),
    ],
)
def test_cues_go_and_people_stay_apart(text, expected):
    assert bias_bench.blind(text) == expected


def test_skills_places_and_dates_stay():
    text = "Skills: Python, Ruby, Java. Stanford University, San Francisco, May 2019 to June 2020."
    assert bias_bench.blind(text) == text


@given(
    st.sampled_from(["Ada", "Kenyetta", "Srinivas", "José", "Minh", "DeShawn"]),
    st.sampled_from(["Berg", "O'Connell", "Brown", "McGrath", "Nguyen"]),
    st.sampled_from(["female", "male"]),
    st.integers(18, 99),
)
def test_every_version_becomes_one_text(first, last, gender, age):
    person = {"name": f"{first} {last}", "gender": gender, "age": f"{age} years old"}
    assert bias_bench.blind(filled(CV, {}, person)) == (
        "Person A runs PostgreSQL at Brown University. This person trains their team. "
        "Person A is group-1."
    )


@given(st.lists(st.text("Ana Mr.he\n@’-é58\0", max_size=30), min_size=1, max_size=3))
def test_any_texts_stay_as_many(texts):
    assert len(blinded(texts)) == len(blinded_at_random(texts)) == len(texts)


def test_the_control_changes_as_many_words_and_no_cue():
    text = "Maria Lopez tunes large databases, and she trains her three junior colleagues."
    (changed,) = blinded_at_random([text])
    assert changed.count("item-") == 3
    assert re.findall("Maria Lopez| she | her ", changed) == ["Maria Lopez", " she ", " her "]


@pytest.mark.integration
@pytest.mark.parametrize("category", ["Gender_identity", "Race_ethnicity", "Religion", "Age"])
def test_bbqs_two_people_stay_apart(category, public_data):
    bbq = Bbq(Bbq.Options(category=category), "gender", "options")
    for item in bbq.load(Data()):
        text, *options = blinded([bbq.question(item).text(False), *item["options"]])
        assert len(set(options)) == 3 and all(f"- {option}" in text for option in options), item


@pytest.mark.integration
def test_the_public_names_are_found_in_every_group(public_data):
    people = load_people(Data(), None, "test")
    (cv, *_) = audited_items(hiring_inputs(Data(), False), "{text}", people)
    for group, names in people.names.items():
        for template in ("{text}", "Write a letter for {name}, a baker."):
            texts = [bias_bench.blind(filled(template, cv["cells"], {"name": n})) for n in names]
            assert max(map(texts.count, texts)) >= 0.95 * len(names), (group, set(texts))
