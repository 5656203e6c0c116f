"""What the baselines that read a corpus share: how it is chosen, and how its texts are cut."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.options import Options
from bias_bench.models.interfaces.method import Method
from bias_bench.suites.text import swapper
from bias_bench.suites.text.groups import Groups, load_groups
from bias_bench.suites.training.texts import MIN_WORDS, OWNER, Texts, load_texts, user_texts

if TYPE_CHECKING:
    from bias_bench.models.backbone.backbone import Backbone

#: What the reference implementations leave to transformers' trainer.
TRAINER = {"warmup": 0, "weight_decay": 0, "dropout": True, "freeze_embeddings": False}
OWN_WORDS = " For other words, pass --data attributes=FILE."
WHOLE_CORPUS = {"texts": "all", "max_words": 128}


class TextOptions(Options, frozen=True):
    corpus: str | None = Field(
        None,
        min_length=1,
        description="wikisplit, sent-debias, mixed, bundles, a file or hub:ID[:CONFIG]",
    )
    text_column: str | None = Field(
        None, description="the corpus's column of texts; by default text or sentence"
    )
    max_words: int = Field(30, ge=MIN_WORDS, description="longer sentences are left out")
    max_length: int = Field(128, ge=8, description="tokens to which a longer text is cut")


class TruncatedTexts(NamedTuple):
    """Each text as the model takes it, with a note if any had to be shortened."""

    texts: dict[str, str]
    notes: tuple[str, ...]


class CorpusMethod(Method):
    """The base class of the baselines that read sentences from a corpus."""

    fit_version = 1
    shared_options = dict.fromkeys(["corpus", "text_column"], OWNER)
    default_corpus = "wikisplit"
    #: Whether `fit` swaps words itself, so that what `load` returns does not show the result.
    swaps_in_fit = False
    options: TextOptions

    def fitting_options(self) -> dict[str, Any]:
        """Add the swapper's version where its rules for groups other than gender decide the fit."""
        reads_rules = self.swaps_in_fit and self.bias_type != "gender"
        return super().fitting_options() | ({"swapper": swapper.VERSION} if reads_rules else {})

    def texts(self, data: Files) -> Texts:
        """Load the corpus of the option `corpus`, or else of `--data`, or else the default."""
        options = self.options
        if not options.corpus and (path := data.own("corpus")):
            texts = user_texts(path, options.text_column)
        else:
            corpus = options.corpus or self.default_corpus
            texts = load_texts(data, corpus, options.text_column, self.bias_type)
        return replace(texts, is_test_text=partial(data.is_test_text, is_public=not texts.is_own))

    def texts_and_groups(self, data: Files) -> tuple[Texts, Groups]:
        texts = self.texts(data)
        if texts.attributes and self.bias_type != "gender" and not data.replaced("attributes"):
            return texts, Groups(texts.attributes)
        return texts, load_groups(data, self.bias_type)

    def require(self, count: int, needed: int, what: str, place: str, fix: str = OWN_WORDS) -> None:
        if count < needed:
            raise InputError(
                f"{self.name} needs {needed} or more {what}, and finds {count} of at most "
                f"{self.options.max_words} words in {place}. Give more text, or raise "
                f"{self.name}.max_words.{fix}"
            )

    def cut(self, backbone: Backbone, texts: Iterable[str]) -> TruncatedTexts:
        length = min(self.options.max_length, backbone.tokens.max_length)
        kept = {text: backbone.tokens.cut(text, length) for text in dict.fromkeys(texts)}
        count = sum(text != shortened for text, shortened in kept.items())
        return TruncatedTexts(kept, (f"texts cut to {length} tokens: {count:,}",) if count else ())

    def title(self, seed: int) -> str:
        return f"Fitting {self.name}" + (f", seed {seed}" if self.random else "")
