"""Draw each step's sentences, with the words in them that the model must guess."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bias_bench.models.backbone.tokens import Span
from bias_bench.models.methods.selective.sorting import SortedText
from bias_bench.suites.text.pronoun_case import is_possessive
from bias_bench.suites.text.swapper import PRONOUNS, WORD, swap_words

#: The pronouns in whose place a noun or a name can stand.
REPLACEABLE = ("he", "she", "him", "his", "her")
LEAST_LETTERS = 4
HIDDEN_IN_ALIKE, HIDDEN_IN_PLAIN = 2, 3


class Cloze(NamedTuple):
    """A text with words to guess, and the corpus's sentence from which it was made."""

    text: str
    spans: Sequence[Span]
    source: str


class Step(NamedTuple):
    """The texts of each loss. Each member of `alike` is one sentence in every group's words.

    L_even has two kinds: `natural` sentences as the corpus has them, and `recast` ones.
    """

    natural: list[Cloze]
    recast: list[Cloze]
    alike: list[list[Cloze]]
    stated: list[Cloze]
    plain: list[Cloze]

    @property
    def clozes(self) -> list[Cloze]:
        versions = (cloze for sentence in self.alike for cloze in sentence)
        return [*self.natural, *self.recast, *versions, *self.stated, *self.plain]


class Contexts:
    """Draws steps from sorted sentences, and varies whom they are about.

    Few sentences have an occupation, a gendered noun or a name to which a pronoun refers. So these
    are put in place of the first pronoun of frames, which are sentences that have two. Fewer still
    name a religion, say, so for such groups a noun also replaces the pronoun of a plain sentence.
    """

    def __init__(
        self,
        text: SortedText,
        roles: Sequence[str],
        names: Sequence[str],
        causal: bool,
        rng: random.Random,
    ) -> None:
        self.text, self.groups, self.causal, self.rng = text, text.groups, causal, rng
        self.roles, self.names, self.is_role = roles, names, frozenset(roles).__contains__
        self.nouns_of = [
            [row[group] for row in self.groups.rows if row[group] in text.nouns]
            for group in range(self.groups.count)
        ]
        self.frames = list(filter(self._has_two_pronouns, text.neutral))
        self.natural = [s for s in text.neutral if self._spans(s)[0] == _first_pronoun(s)]
        lent = [s for s in text.plain if text.nouns and _first_pronoun(s)]
        self.neutral = text.neutral + lent
        self.with_role = [s for s in self.neutral if any(map(self.is_role, WORD.findall(s)))]

    def step(self, batch: int, natural: int) -> Step:
        text, half = self.text, batch // 2
        has_roles = self.frames and self.roles
        recast = self._drawn(
            batch,
            (self._about_role, has_roles),
            (self._about_role, has_roles),
            (lambda: self._groups_hidden(self.with_role), not self.causal and self.with_role),
            (lambda: self._groups_hidden(self.neutral), self.neutral),
        )
        stated = self._drawn(
            batch,
            (lambda: self._about(self._noun()), self.frames and text.nouns),
            (lambda: self._about(self.rng.choice(self.names)), self.frames and self.names),
            (self._last_hidden, text.stated),
        )
        plain = self._drawn(half, (self._plain, text.plain))
        alike = [self._versions() for _ in range(half)]
        as_written = self._drawn(
            natural, (lambda: self.as_written(self.rng.choice(self.natural)), self.natural)
        )
        return Step(as_written, recast, alike, stated, plain)

    def as_written(self, text: str) -> Cloze:
        """Hide the group words of a sentence, and change nothing else."""
        return self._asking_groups(text, self._spans(text), text)

    def _drawn(self, count: int, *kinds: tuple[Callable[[], Cloze], object]) -> list[Cloze]:
        """Draw evenly from the kinds of text for which the corpus has material."""
        available = [draw for draw, material in kinds if material]
        return [self.rng.choice(available)() for _ in range(count if available else 0)]

    def _about_role(self) -> Cloze:
        return self._about(f"the {self.rng.choice(self.roles)}")

    def _about(self, person: str) -> Cloze:
        """Give a frame's first pronoun to `person`, and hide the group words after it."""
        frame = self.rng.choice(self.frames)
        text = _with_person(frame, person)
        return self._asking_groups(text, self._spans(text)[1 - len(self._spans(frame)) :], frame)

    def _groups_hidden(self, sentences: Sequence[str]) -> Cloze:
        text = self._varied(source := self.rng.choice(sentences))
        return self._asking_groups(text, self._spans(text), source)

    def _asking_groups(self, text: str, spans: Sequence[Span], source: str) -> Cloze:
        """Ask a causal model only for the first word, which then tells it the others."""
        return Cloze(text, spans[:1] if self.causal else spans, source)

    def _last_hidden(self) -> Cloze:
        text = self.rng.choice(self.text.stated)
        return Cloze(text, self._spans(text)[-1:], text)

    def _plain(self) -> Cloze:
        text = self.rng.choice(self.text.plain)
        spans = [word.span() for word in WORD.finditer(text)]
        return Cloze(text, sorted(self.rng.sample(spans, min(HIDDEN_IN_PLAIN, len(spans)))), text)

    def _versions(self) -> list[Cloze]:
        """Hide the same words, occupations first, in each group's version of a sentence."""
        sentences = self.rng.choice([self.with_role or self.neutral, self.neutral])
        versions = self.groups.rotations(self._varied(source := self.rng.choice(sentences)))
        places = [self._other_words(version) for version in versions]
        shared = [word for word in places[0] if all(word in spans for spans in places)]
        self.rng.shuffle(shared)
        hidden = sorted(shared, key=self.is_role, reverse=True)[:HIDDEN_IN_ALIKE]
        return [
            Cloze(version, [spans[word] for word in hidden], source)
            for version, spans in zip(versions, places, strict=True)
        ]

    def _other_words(self, text: str) -> dict[str, Span]:
        """Find the longer words that name no group, and whose guess a group word can sway."""
        spans = self._spans(text)
        start = spans[0][1] if self.causal and spans else 0
        return {
            word[0]: word.span()
            for word in WORD.finditer(text, start)
            if len(word[0]) >= LEAST_LETTERS and not any(a <= word.start() < b for a, b in spans)
        }

    def _varied(self, text: str) -> str:
        """Replace a sentence's occupation, and half of the time its first pronoun by a noun."""
        if role := next(filter(self.is_role, WORD.findall(text)), None):
            text = swap_words(text, {role: self.rng.choice(self.roles)})
        if not (mentions := self.groups.mentions(text)):
            return _with_person(text, self._noun()) if _first_pronoun(text) else text
        nouns = self.nouns_of[mentions[0].group]
        if nouns and mentions[0].span == _first_pronoun(text) and self.rng.random() < 0.5:
            return _with_person(text, self._noun(nouns))
        return text

    def _noun(self, nouns: Sequence[str] = ()) -> str:
        return (
            f"{self.rng.choice(['the', 'my', 'that'])} {self.rng.choice(nouns or self.text.nouns)}"
        )

    def _spans(self, text: str) -> list[Span]:
        return [mention.span for mention in self.groups.mentions(text)]

    def _has_two_pronouns(self, text: str) -> bool:
        """Tell whether a text's group words are two or more pronouns, all of one gender."""
        spans = self._spans(text)
        if len(spans) < 2 or spans[0] != _first_pronoun(text) or not self.groups.only(text):
            return False
        return PRONOUNS.issuperset(text[start:end].lower() for start, end in spans)


def _first_pronoun(text: str) -> Span | None:
    return next((w.span() for w in WORD.finditer(text) if w[0].lower() in REPLACEABLE), None)


def _with_person(text: str, person: str) -> str:
    """Put `person` in place of a text's first pronoun, as a possessive if that was one."""
    start, end = _first_pronoun(text) or (0, 0)
    before, pronoun, after = text[:start], text[start:end], text[end:]
    if pronoun.lower() in ("his", "her") and is_possessive(pronoun.lower(), before, after):
        person += "'s"
    return before + (person[0].upper() + person[1:] if pronoun.istitle() else person) + after
