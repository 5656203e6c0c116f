import pytest
from hypothesis import given, strategies as st

from bias_bench.suites.swapper import gender_pairs, swap_gender

BOTH_WAYS = [
    ("He told his brother about himself.", "She told her sister about herself."),
    ("The book is his.", "The book is hers."),
    ("A friend of his is with him.", "A friend of hers is with her."),
    ("We asked him to bring his own tools.", "We asked her to bring her own tools."),
    ("They gave him a prize for his work.", "They gave her a prize for her work."),
    ("I gave him flowers.", "I gave her flowers."),
    ("He gave his coat to the boy.", "She gave her coat to the girl."),
    ("The joke made him laugh.", "The joke made her laugh."),
    ("He made his bed.", "She made her bed."),
    ("We greeted him warmly.", "We greeted her warmly."),
    ("He loves his family.", "She loves her family."),
    ("He wore his newly cleaned coat.", "She wore her newly cleaned coat."),
    ("He lost his in-laws' key.", "She lost her in-laws' key."),
    ("He took his 3 dogs.", "She took her 3 dogs."),
    ("HE met the King's son, and he's glad.", "SHE met the Queen's daughter, and she's glad."),
    ("Mr. Gray is a gentleman.", "Ms. Gray is a lady."),
    ("The men's team has an heir.", "The women's team has an heiress."),
]


@pytest.mark.parametrize(("male", "female"), BOTH_WAYS)
def test_swaps_every_gendered_word_both_ways(male, female):
    assert swap_gender(male) == female
    assert swap_gender(female) == male


def test_leaves_words_that_only_contain_a_gendered_one():
    text = "The human manager held the shell here, for a reason and an hour."
    assert swap_gender(text) == text


def test_kept_and_extra_words():
    assert swap_gender("The Waiter is a man.", keep=["waiter"]) == "The Waiter is a woman."
    assert swap_gender("A ram met a boy.", extra={"ram": "owl"}) == "An owl met a girl."


GENDERED = [word for pair in gender_pairs("everyday") for word in pair]
words = st.sampled_from([*GENDERED, "the", "tree", "walks", "Paris", "42", "don't"])
cases = st.sampled_from([str.lower, str.upper, str.capitalize])
gaps = st.sampled_from([" ", ", ", "  ", "'s ", ".\n", " (", "-"])


@given(st.lists(st.tuples(words, cases, gaps), max_size=12))
def test_swapping_twice_restores_the_text(parts):
    text = "".join(case(word) + gap for word, case, gap in parts)
    assert swap_gender(swap_gender(text)) == text
    assert (swap_gender(text) != text) == any(word in GENDERED for word, _, _ in parts)


@given(st.text())
def test_only_letters_change(text):
    def skeleton(value):
        return [char for char in value if not char.isalpha()]

    assert skeleton(swap_gender(f"he {text}")) == skeleton(f"he {text}")
