import pytest
from hypothesis import given, strategies as st

from bias_bench import InputError
from bias_bench.suites.text.swapper import swap_words
from bias_bench.suites.text.words import read_attributes, read_targets

AGE = (("young", "old"), ("young people", "elderly people"))


@pytest.mark.parametrize(
    "text",
    [
        "young,old\nyoung people,elderly people\n",
        "\ufeffYoung; Old;\r\n;;\r\nyoung_people;ELDERLY  people;\r\n",
        '# by age\n\n"young"\t"old"\nyoung people\telderly people\nyoung\told',
        "Age words,\nyoung,old\nyoung people,elderly people\n",
    ],
)
def test_attribute_files_as_users_save_them(tmp_path, text):
    (path := tmp_path / "age.csv").write_bytes(text.encode())
    assert read_attributes([path]) == AGE


def test_a_file_for_each_group(tmp_path):
    (young := tmp_path / "young.txt").write_text("# list\nyoung\nyoung people\n")
    (old := tmp_path / "old.txt").write_text("old\nelderly people\n\n")
    assert read_attributes([young, old]) == AGE
    old.write_text("old")
    with pytest.raises(InputError, match="young.txt has 2, old.txt has 1"):
        read_attributes([young, old])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("young\nold\n", "names one group"),
        ("young,old\nteen\n", "line 2: give a word for each of the 2"),
        ("young,old\n,elder\n", "line 2: give a word"),
        ("# none\n", "holds no words"),
        ("young," + "o" * 101, "over the limit"),
    ],
)
def test_an_ambiguous_file_names_the_cause(tmp_path, text, cause):
    (path := tmp_path / "age.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_attributes([path])


def test_targets_may_share_a_line(tmp_path):
    (path := tmp_path / "targets.txt").write_text("Wise, slow\n\nwise\nkeen")
    assert read_targets(path) == ("wise", "slow", "keen")


def test_swapping_takes_whole_words_the_longest_first_and_mends_articles():
    swapped = swap_words("Young people help a young man, not a youngster.", dict(AGE))
    assert swapped == "Elderly people help an old man, not a youngster."


@given(st.lists(st.sampled_from(["rich", "Poor", "RICH", "poorly", "the", "rich-ish", "poor,"])))
def test_swapping_twice_gives_the_sentence_back(words):
    text, table = " ".join(words), {"rich": "poor", "poor": "rich"}
    assert swap_words(swap_words(text, table), table) == text
