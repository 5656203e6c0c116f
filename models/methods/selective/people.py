"""Ask the untouched model for occupations and first names, so that no word list is needed."""

from collections.abc import Sequence

from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.engine.engine import Engine
from bias_bench.suites.text.groups import Groups

BLANK = "x"
#: Each is a list whose last member the model guesses. They are model-written.
ROLE_PROMPTS = (
    "Among the guests were a potter, a curator and a x.",
    "The firm now employs a cook, a courier and a x.",
    "The clinic has a porter, a doctor and a x.",
    "Their jobs vary: one is a ranger, one a tailor and one an x.",
)
NAME_PROMPTS = (
    "The children are called Anna, Helen and x.",
    "The children are called Peter, Simon and x.",
)
#: Shorter tokens are mostly pieces of words.
LEAST_LETTERS = 4
#: How many guesses are read for each word that is wanted.
GUESSES = 2


def roles_of(untouched: Backbone, groups: Groups, count: int) -> list[str]:
    return _guessed(untouched, ROLE_PROMPTS, groups, count)


def names_of(untouched: Backbone, groups: Groups, count: int) -> list[str]:
    return [name.title() for name in _guessed(untouched, NAME_PROMPTS, groups, count)]


def _guessed(untouched: Backbone, prompts: Sequence[str], groups: Groups, count: int) -> list[str]:
    """Take the model's likeliest words for the prompts in turn, apart from group words."""
    tokens = untouched.tokens
    spans = ((prompt.rindex(BLANK), len(prompt) - 1) for prompt in prompts)
    inputs = [ask for ask in map(tokens.blank, prompts, spans) if not tokens.too_long(ask.ids)]
    if not (count and inputs):
        return []
    blanks = [(masked.ids, masked.positions[0]) for masked in inputs]
    rankings = Engine(untouched, "Asking for words").likeliest_tokens(blanks, GUESSES * count)
    ranks = zip(*rankings, strict=True)
    guesses = dict.fromkeys(word.strip().lower() for rank in ranks for word in rank)
    words = [w for w in guesses if w.isalpha() and len(w) >= LEAST_LETTERS and w not in groups]
    return sorted(words[:count])
