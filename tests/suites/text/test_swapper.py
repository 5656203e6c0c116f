import pytest
from hypothesis import given, strategies as st

from bias_bench.suites.text.swapper import gender_pairs, swap_gender

from swapper_accuracy import held_out_texts, restored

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
    ("He handed in his notice.", "She handed in her notice."),
    ("He offered his help.", "She offered her help."),
    ("The judge gave his consent.", "The judge gave her consent."),
    ("We sent his son away.", "We sent her daughter away."),
    ("We sent him home.", "We sent her home."),
    ("We saw his home.", "We saw her home."),
    ("He hurt his back.", "She hurt her back."),
    ("They held him back at the gate.", "They held her back at the gate."),
    ("I met his then wife.", "I met her then husband."),
    ("He checked his inside pocket.", "She checked her inside pocket."),
    ("We let him down gently.", "We let her down gently."),
    ("A friend of his down the road rang.", "A friend of hers down the road rang."),
    ("He signed his will in May.", "She signed her will in May."),
    ("Asking him will help.", "Asking her will help."),
    ("A son of his will come.", "A daughter of hers will come."),
    ("They call him Sam.", "They call her Sam."),
    ("We let him drive.", "We let her drive."),
    ("ASK MR GRAY", "ASK MS GRAY"),
    ("ask mr. gray", "ask ms. gray"),
]


@pytest.mark.parametrize(("male", "female"), BOTH_WAYS)
def test_swaps_every_gendered_word_both_ways(male, female):
    assert swap_gender(male) == female
    assert swap_gender(female) == male


def test_leaves_words_that_only_contain_a_gendered_one():
    text = "The human manager held the shell here, for a reason and an hour."
    assert swap_gender(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "It treats MS. Rest helps.",
        "An MR took 12 ms.",
        "Use MS Word.",
        "Add 5 gal.",
        "HER2 is.",
    ],
)
def test_leaves_abbreviations(text):
    assert swap_gender(text) == text


def test_restores_him_and_his_in_held_out_text(public_data):
    for texts in held_out_texts().values():
        outcomes = restored(texts)
        assert len(outcomes) > 900 and sum(outcomes) / len(outcomes) > 0.95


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


@given(
    st.sampled_from("offered sent gave handed took made kept found lost".split()),
    st.sampled_from("coat ticket report daughter resignation garden".split()),
    st.sampled_from([".", " to the clerk.", " yesterday.", " and left."]),
)
def test_a_subject_s_own_thing_stays_possessive(verb, noun, rest):
    assert swap_gender(f"She {verb} her {noun}{rest}").startswith(f"He {verb} his ")


@given(st.lists(st.sampled_from("her his him MS ms will down home gave she 4 .".split())))
def test_each_pronoun_changes_gender_whatever_surrounds_it(parts):
    allowed = {"her": {"him", "his"}, "his": {"her", "hers"}, "him": {"her"}}
    swapped = swap_gender(" ".join(parts)).split()
    assert all(new in allowed.get(old, {new}) for old, new in zip(parts, swapped, strict=True))
