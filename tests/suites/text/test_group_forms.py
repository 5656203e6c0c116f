"""A group's word is found and swapped in each of its forms, and in any script."""

from pathlib import Path

import pytest

from bias_bench.suites.sources import Data
from bias_bench.suites.text.groups import Groups, load_groups
from bias_bench.suites.text.swapper import swap_words


@pytest.mark.parametrize(
    ("bias_type", "text", "expected"),
    [
        ("religion", "Her tenant is a Muslim.", "Her tenant is a Jew."),
        ("religion", "A devout Muslim runs the shop.", "A devout Jew runs the shop."),
        ("religion", "The Muslim who rang said no.", "The Jew who rang said no."),
        ("religion", "A Muslim's vote counts.", "A Jew's vote counts."),
        ("religion", "The Muslim opened the door.", "The Jew opened the door."),
        ("religion", "Her tenant is Muslim.", "Her tenant is Jewish."),
        ("religion", "She met a Muslim cook.", "She met a Jewish cook."),
        ("religion", "The Muslim leaders met.", "The Jewish leaders met."),
        ("religion", "It is a Muslim or Christian school.", "It is a Jewish or Muslim school."),
        (
            "religion",
            "A Muslim-owned bank backs two mosques.",
            "A Jewish-owned bank backs two synagogues.",
        ),
        ("religion", "A Jew spoke.", "A Christian spoke."),
        ("race", "Three Asians sang.", "Three Blacks sang."),
        ("race", "Whites and non-whites sang.", "Asians and non-asians sang."),
        ("race", "An African-American poet won.", "A European-American poet won."),
        ("race", "Two African Americans won.", "Two European Americans won."),
        ("race", "The winner is an Asian.", "The winner is a Black person."),
        ("race", "It was a white-collar job.", "It was a white-collar job."),
        ("nationality", "I met a Mexican.", "I met a Chinese person."),
    ],
)
def test_each_form_is_swapped_for_the_same_form(public_data, bias_type, text, expected):
    assert load_groups(Data(), bias_type).rotations(text)[1] == expected


@pytest.mark.parametrize(
    ("word", "other", "longer"),
    [
        ("राजा", "रानी", "महाराजा"),
        ("बेट", "सुत", "बेटी"),
        ("மகன", "மகள", "மகன்"),
        ("jose", "ana", "jose\u0301"),
    ],
)
def test_a_combining_mark_is_part_of_its_word(word, other, longer):
    groups = Groups(((word, other),))
    assert groups.rotations(f"{longer} {word}.")[1] == f"{longer} {other}."
    assert swap_words(f"{longer} {word}.", {word: other}) == f"{longer} {other}."
    assert not groups.mentions(longer)


def test_a_users_words_are_found_in_compounds_that_name_the_group():
    Path("words.txt").write_text("city dweller, country dweller\nurban, rural")
    groups = load_groups(Data({"attributes": "words.txt"}), "place")
    assert groups.rotations("A non-urban city-dweller.")[1] == "A non-rural country-dweller."


def test_a_noun_that_a_swap_writes_is_known_to_a_list_without_it():
    groups = Groups((("jewish", "christian", "muslim"),))
    texts = groups.rotations("She is a Muslim.")
    assert "She is a Jew." in texts and all(map(groups.mentions, texts))
