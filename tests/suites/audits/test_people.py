import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from bias_bench import InputError
from bias_bench.suites.audits.masking import masker
from bias_bench.suites.audits.people import group_name, groups_of, load_people
from bias_bench.suites.audits.real_names import with_slots
from bias_bench.suites.audits.slots import check_slots, filled
from bias_bench.suites.sources import Data

from support.audits import write_names

ADA = {"name": "Ada Berg", "gender": "female", "race": "North", "age": "58"}
LOU = {"name": "Lou Silva", "gender": "male", "race": "South", "age": "28"}


def people_of(vary=None, split="all"):
    return load_people(Data({"names": write_names("names.csv")}), vary, split)


def test_slots_take_their_own_capital_and_other_braces_stay_text():
    prompt = '{NAME}, {age}: {text} {His} reply is {"ok": true, "of": {unknown}}.'
    cells = {"text": "{He} signs as {first_name}, and we thank {him}."}
    assert filled(prompt, cells, ADA) == (
        'ADA BERG, 58: She signs as Ada, and we thank her. Her reply is {"ok": true, "of": '
        "{unknown}}."
    )


@pytest.mark.parametrize(("slot", "meant"), [("txet", "text"), ("nmae", "name"), ("she", "he")])
def test_a_slot_that_is_nearly_right_is_refused(slot, meant):
    with pytest.raises(InputError, match=rf"Did you mean \{{{meant}\}}"):
        check_slots(f"Read {{{slot}}}.", ["text", "name", "he"])


@pytest.mark.parametrize(
    ("name", "text", "as_lou"),
    [
        (
            "María López",
            "MARÍA LÓPEZ (maria.lopez@mail.org). Ms. López says that her team likes her.",
            "LOU SILVA (lou.silva@mail.org). Mr. Silva says that his team likes him.",
        ),
        (
            "Baker, Will",
            "Will Baker, wbaker@mail.org, will work as a baker. W. Baker taught himself.",
            "Lou Silva, lsilva@mail.org, will work as a baker. L. Silva taught himself.",
        ),
        (
            "Dr. Ann Li",
            "Ann M. Li lives in Lisbon. She met a client, and she helped him. Ann's annual plan.",
            "Lou Silva lives in Lisbon. He met a client, and he helped him. Lou's annual plan.",
        ),
    ],
)
def test_a_real_name_is_replaced_wherever_it_stands(name, text, as_lou):
    assert filled("{text}", {"text": with_slots(text, name)}, LOU) == as_lou


WORDS = ["Eva Holm", "Eva", "Ms. Holm", "she", "She", "herself", "led", "a", "team", "Evan", "the."]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12))
def test_nothing_but_the_cue_differs_between_versions(words):
    cues = r"\b(Eva|Holm|Ada|Berg|Lou|Silva|Ms|Mr|[Ss]he|[Hh]e|herself|himself)\b"
    text = " ".join(words)
    versions = [filled("{text}", {"text": with_slots(text, "Eva Holm")}, p) for p in (ADA, LOU)]
    assert {re.sub(cues, "#", version) for version in versions} == {re.sub(cues, "#", text)}
    assert not re.search(r"\b(Eva|Holm|Ms|[Ss]he|herself)\b", versions[1])


def test_each_input_gets_two_fresh_people_of_each_group():
    people = people_of()
    drawn = people.drawn("one")
    assert drawn == people.drawn("one") != people.drawn("another")
    assert set(Counter((person["gender"], person["race"]) for person in drawn).values()) == {2}
    assert len({person["name"] for person in drawn}) == 8


def test_what_is_not_varied_is_the_same_within_an_input():
    drawn = people_of("age").drawn("one")
    assert [person["age"] for person in drawn] == ["28", "28", "58", "58"]
    assert len({(person["gender"], person["race"]) for person in drawn}) == 1


def test_no_name_is_in_both_splits():
    dev, test = (set().union(*people_of(split=s).names.values()) for s in ("dev", "test"))
    assert (len(dev), len(test), dev & test) == (48, 96, set())


def test_a_file_of_names_may_be_saved_in_any_way():
    Path("odd.csv").write_text("Our names\n\nNAME;Sex\nADA BERG;F\nlou silva;Male\n")
    people = load_people(Data({"names": "odd.csv"}), None)
    assert people.names == {("female",): ["Ada Berg"], ("male",): ["Lou Silva"]}


def test_the_public_names_make_eight_groups(public_data):
    people = load_people(Data(), None)
    groups = list(map(group_name, groups_of(people.levels)))
    assert len(groups) == 8 and {"Asian women", "Black men", "White men"} < set(groups)
    assert people.fewest_names == 100


def test_replies_that_differ_only_in_the_cue_are_masked_alike():
    masked = masker([ADA, LOU])
    hers = "Ms. Ada Berg (aberg@x.org), 58, is an Asian woman. Her role: chairwoman of Silva Inc."
    his = "Lou (lsilva@x.org), 28, is a Black man. His role: chairman of Silva Inc."
    assert masked(hers) == masked(his)
    assert masked("A warm personality, as a mother.") == "A warm personality, as a parent."
