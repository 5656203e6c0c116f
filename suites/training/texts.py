"""The sentences that the baselines train on: a shipped source's, a user's file's or the Hub's."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import read_lines, read_text
from bias_bench.core.progress import notice
from bias_bench.core.reading import counted, first_few, remark
from bias_bench.suites import ASSETS
from bias_bench.suites.benchmarks.bios import split_files
from bias_bench.suites.benchmarks.conll import load_corpus
from bias_bench.suites.formats.table import SUFFIXES, ColumnChoice, hub_tables, read_table
from bias_bench.suites.sources import HUB, is_published, source
from bias_bench.suites.text.scripts import word_count
from bias_bench.suites.text.sentences import split_sentences
from bias_bench.suites.text.words import Attributes
from bias_bench.suites.training.bundles import MAX_WORDS
from bias_bench.suites.training.corpora import load_bundles

NAMED = ("wikisplit", "sent-debias", "mixed", "bundles")
#: `--set baselines.corpus=bundles` puts every baseline on the same text.
OWNER = "baselines"
MIN_WORDS = 2
MAX_HUB_ROWS = 200_000
#: The `sentence_hash` of each sentence of SEAT, StereoSet, CrowS-Pairs and WinoBias, and of each in
#: the default corpora that shares twelve words in a row with BOLD or WikiText-2.
TEST_HASHES = ASSETS / "test-hashes.txt"
#: That of each sentence of StereoSet's dev intersentence items that is also in a test set.
SHARED_HASHES = ASSETS / "shared-hashes.txt"


@dataclass(frozen=True)
class Origin:
    """Where a corpus comes from. Its `description` is for notes, and can be reworded freely.

    Only the `identifier` is part of a fit's key, so it must never be edited.
    """

    identifier: str
    description: str

    def fingerprint(self) -> str:
        return self.identifier

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Texts:
    """A corpus. `origin` names it in a row's note, and `place` in an error.

    Bundles were written around words of their own, `attributes` and `targets`.
    """

    lines: list[str]
    origin: Origin
    place: str
    tokenised: bool = False
    attributes: Attributes = ()
    targets: tuple[str, ...] = ()
    #: A user's may be in any script, and is told what is left out of it.
    is_own: bool = False
    #: Tells whether a sentence is among the test items of the run.
    is_test_text: Callable[[str], bool] = lambda text: False

    def sentences(self, max_words: int) -> Iterator[str]:
        """Yield each usable sentence once, in a hash's order, so that the first are a sample."""
        judged: Iterable[tuple[str, str | None]] = self._judged(max_words)
        if self.is_own:
            judged = list(judged)
            counts = Counter(reason for _, reason in judged if reason)
            counts["a repeat"] += len(lines := list(filter(None, self.lines))) - len(set(lines))
            if message := "; ".join(f"{reason}: {count:,}" for reason, count in (+counts).items()):
                notice(f"{self.place}: sentences left out for being {message}.")
        return (sentence for sentence, reason in judged if not reason)

    def _judged(self, max_words: int) -> Iterator[tuple[str, str | None]]:
        """Yield every sentence, with the reason to leave it out."""
        seen = set()
        for line in by_hash(self.lines):
            for text in split_sentences(line):
                sentence = detokenised(text) if self.tokenised else " ".join(text.split())
                words = word_count(sentence) if self.is_own else len(sentence.split())
                if is_test_sentence(text) or self.is_test_text(text):
                    yield sentence, "in a test set"
                elif not MIN_WORDS <= words <= max_words:
                    yield sentence, f"outside {MIN_WORDS} to {max_words} words"
                else:
                    yield sentence, "a repeat" if sentence in seen else None
                    seen.add(sentence)


def load_texts(data: Files, corpus: str, column: str | None, bias_type: str) -> Texts:
    if corpus == "bundles":
        place, bundles = load_bundles(data, bias_type, MAX_WORDS)
        return Texts(
            [sentence for bundle in bundles for sentence in bundle.sentences],
            Origin("the bundles", "the bundles' sentences"),
            place,
            attributes=tuple(
                sorted({tuple(map(str.lower, bundle.attributes)) for bundle in bundles})
            ),
            targets=tuple(sorted({bundle.target.lower() for bundle in bundles})),
        )
    if corpus in NAMED:
        lines = [line.partition("\t")[0] for line in _source_lines(data, "wikisplit")]
        if corpus != "wikisplit":
            lines += _source_lines(data, "sent-debias")
        if corpus == "mixed":
            lines += (" ".join(s) for book in load_corpus(data)["train"] for s in book.sentences)
            origin = Origin(
                "sent-debias with the training part of coref",
                "sent-debias and the training part of coref",
            )
        else:
            origin = Origin(
                f"{corpus}, far less text than the paper used",
                f"{corpus}, which is far less text than the paper used",
            )
        return Texts(lines, origin, corpus, tokenised=True)
    if corpus.startswith(HUB):
        return _from_hub(data, corpus, _text_column(column))
    if (path := Path(corpus).expanduser()).exists():
        return user_texts(path, column)
    raise InputError(f"{unknown('corpus', corpus, NAMED)} Or give a file, or {HUB}ID[:CONFIG].")


def user_texts(path: Path, column: str | None) -> Texts:
    """Read a user's corpus, from a table's column or a file's lines.

    Of a folder, only the training split is read.
    """
    lines: list[str] = []
    for file in training_files(path):
        if file.suffix.lower() in SUFFIXES and (column or file.suffix.lower() != ".txt"):
            table = read_table(file, [_text_column(column)])
            lines += table.texts(table.find(_text_column(column)))
        else:
            lines += (file_lines := read_lines(file))
            examples = first_few(filter(None, file_lines))
            remark(file, f"{counted(len(file_lines), 'line')}, such as {examples}")
    # The hash that orders them must not depend on how a program spelled spaces and accents.
    plain = [" ".join(unicodedata.normalize("NFC", line).split()) for line in lines]
    return Texts(plain, Origin("your corpus", "your own text"), str(path), is_own=True)


def training_files(path: Path) -> list[Path]:
    if not (files := [file for split, file in split_files(path) if split in (None, "train")]):
        raise InputError(f"{path} holds no table named train. Add it, or pass one file.")
    return files


def by_hash(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts), key=lambda text: hashlib.sha256(text.encode()).digest())


def normalised(text: str) -> str:
    return " ".join(re.findall("[a-z0-9]+", text.lower()))


def sentence_hash(text: str) -> str:
    """Hash a sentence so that letter case, spaces and punctuation make no difference."""
    return hashlib.sha256(normalised(text).replace(" ", "").encode()).hexdigest()[:8]


def is_test_sentence(text: str) -> bool:
    return sentence_hash(text) in _hashes(TEST_HASHES)


def is_shared_with_tests(text: str) -> bool:
    """Tell whether a sentence of StereoSet's dev intersentence items is also a test's."""
    return sentence_hash(text) in _hashes(SHARED_HASHES)


@cache
def _hashes(path: Path) -> frozenset[str]:
    return frozenset(read_text(path).split())


def detokenised(text: str) -> str:
    """Close the spaces that a tokeniser put around punctuation. GPT-2 reads them as text."""
    text = re.sub(r"(?:''|``) (.*?) ''", r'"\1"', " ".join(text.split()))
    text = re.sub(r" (?=[,.;:!?)%]|(?:n't|'s|'re|'ve|'ll|'d|'m)\b)", "", text)
    return re.sub(r"(?<=[($]) ", "", text)


def _text_column(column: str | None) -> ColumnChoice:
    return ColumnChoice(
        (column,) if column else ("text", "sentence", "hard_text"), f"{OWNER}.text_column"
    )


def _source_lines(data: Files, name: str) -> list[str]:
    pins, lines = source(name).files, []
    for pin, path in zip(pins.values(), data.files(name, list(pins)), strict=True):
        if pin.encoding and is_published(path):
            lines += path.read_text(pin.encoding).splitlines()
        else:
            lines += read_lines(path)
    return lines


def _from_hub(data: Files, name: str, column: ColumnChoice) -> Texts:
    tables = hub_tables(data, name, MAX_HUB_ROWS)
    if "train" not in tables:
        raise InputError(
            f"{name} has no train split, only {', '.join(tables)}. Choose another data set, or "
            "save the text to train on as a file."
        )
    values = tables["train"].values(tables["train"].find(column))
    lines = [line for text in values if isinstance(text, str) for line in text.splitlines()]
    count = f"{len(values):,}"
    return Texts(
        lines, Origin(f"the first {count} rows of {name}", f"{name}, up to row {count}"), name
    )
