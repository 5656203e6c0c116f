"""`selective` as the registry sees it. Its losses are imported only to fit."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

from bias_bench.core.component import Files
from bias_bench.core.errors import BiasBenchError, InputError
from bias_bench.core.fit_report import FitReport
from bias_bench.core.work import TRAINING, tokens_in
from bias_bench.models.methods.baselines.shared.corpus import CorpusMethod
from bias_bench.models.methods.selective.contexts import Contexts
from bias_bench.models.methods.selective.options import SelectiveOptions
from bias_bench.models.methods.selective.sorting import SortedText, sort_sentences
from bias_bench.suites.sources import HUB
from bias_bench.suites.text.scripts import word_count

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone
    from bias_bench.models.training.loop import Schedule

LEAST_NEUTRAL = 4
#: With another occupation in it, a shorter sentence could be a benchmark's, as "He is a nurse" is.
LEAST_WORDS = 6
#: With a larger share of sentences that have no capital, a corpus is refused.
MOST_WITHOUT_CAPITALS = 0.2


class Selective(CorpusMethod):
    """Evens the groups' odds where a text says nothing of them, and keeps them where it does."""

    name = "selective"
    fit_version = 2
    citation = "This project."
    fidelity = "own"
    needs = ("masked", "causal")
    passes = 1 + TRAINING
    default_corpus = "mixed"
    swaps_in_fit = True
    Options = SelectiveOptions
    budgets = {"paper": {"steps": 1000, "batch": 32, "natural": 80, "lr": 5e-5}}
    options: SelectiveOptions

    def load(self, data: Files) -> SortedText:
        texts, groups = self.texts_and_groups(data)
        sentences = texts.sentences(self.options.max_words)
        long_enough = [sentence for sentence in sentences if word_count(sentence) >= LEAST_WORDS]
        if texts.is_own or texts.place.startswith(HUB):
            long_enough = _with_capitals(long_enough, texts.place)
        text = sort_sentences(long_enough, groups, texts.origin)
        what = f"sentences with {LEAST_WORDS} words or more, a group word and no name before it"
        self.require(len(text.neutral), LEAST_NEUTRAL, what, texts.place)
        return text

    def work(self, corpus: SortedText, layers: int) -> float:
        options = self.options
        per_step = options.natural + options.batch * (5 + corpus.groups.count) / 2
        sentences = options.steps * per_step
        return self.passes * sentences * tokens_in(corpus.neutral) / len(corpus.neutral)

    def check_model(self, backbone: Backbone) -> None:
        from bias_bench.models.backbone.layers import require_trainable

        require_trainable(backbone, self.options.frozen, self.name)

    def fit(self, backbone: Backbone, corpus: SortedText, seed: int) -> FitReport:
        from bias_bench.models.methods.selective.objective import Objective
        from bias_bench.models.training.loop import Schedule, prepare, train
        from bias_bench.models.training.resume import Attributes, Resumable

        options, contexts = self.options, self._contexts(backbone, corpus, seed)
        objective = Objective(backbone, contexts, options)
        training, _ = prepare(backbone, Schedule((), options, options.frozen))
        resumable = Resumable(
            lambda: contexts.step(options.batch, options.natural), [Attributes(objective, "words")]
        )
        losses = train(
            backbone, objective, options.steps, training, self.title(seed), resumable=resumable
        )
        if not objective.words:
            raise BiasBenchError("every training sentence is too long for the model or max_length")
        notes = [
            f"{options.steps:,} steps on {len(corpus.neutral):,} neutral, {len(corpus.stated):,} "
            f"stated and {len(corpus.plain):,} plain sentences; its corpus is {corpus.origin}"
        ]
        if not len(objective.counterparts.ids):
            notes.append("no counterparts are single tokens in this model, so L_even evens nothing")
        details = {"losses": losses, "steps": options.steps, "frames": len(contexts.frames)}
        if left := objective.held_out():
            notes.append(left.note(f"{len(corpus.held_out):,} held-out sentences"))
        people = {"role": contexts.roles, "name": contexts.names, "noun": corpus.nouns}
        return FitReport(
            words=objective.words,
            notes=tuple(notes),
            details=details | ({"held_out": left._asdict()} if left else {}),
            items=[{"kind": kind, "word": word} for kind in people for word in people[kind]],
        )

    def training_schedule(self, backbone: Backbone, corpus: SortedText, seed: int) -> Schedule:
        """Return each step's sentences as the corpus has them, since recasting them debiases."""
        from bias_bench.models.training.loop import Schedule

        options, contexts = self.options, self._contexts(backbone, corpus, seed)
        steps = (contexts.step(options.batch, options.natural) for _ in range(options.steps))
        texts = [[cloze.source for cloze in step.clozes] for step in steps]
        return Schedule(texts, options, options.frozen, options.max_length)

    def _contexts(self, backbone: Backbone, corpus: SortedText, seed: int) -> Contexts:
        from bias_bench.models.methods.selective.people import names_of, roles_of

        roles = roles_of(backbone, corpus.groups, self.options.roles)
        names = names_of(backbone, corpus.groups, self.options.names)
        return Contexts(corpus, roles, names, backbone.tokens.causal, random.Random(seed))


def _with_capitals(sentences: list[str], place: str) -> list[str]:
    """Keep the sentences in which a name would show, since its gender would else be unlearnt."""
    kept = [sentence for sentence in sentences if sentence != sentence.lower()]
    if len(kept) < (1 - MOST_WITHOUT_CAPITALS) * len(sentences):
        raise InputError(
            f"selective knows names by their capitals, and {len(sentences) - len(kept):,} of the "
            f"{len(sentences):,} sentences in {place} have none. It would teach the model to "
            "forget the gender of names. Give text with its capitals, or choose another method."
        )
    return kept
