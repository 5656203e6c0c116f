"""Build Bias-NLI's neutral sentence pairs from its word lists, and read SNLI to train on."""

import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_lines
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.bios import split_files
from bias_bench.suites.formats.table import Table, hub_tables, read_table
from bias_bench.suites.sources import source
from bias_bench.suites.training.entailments import COLUMNS, OFFICIAL_ROWS, SNLI
from bias_bench.suites.training.texts import by_hash

SOURCE = "bias-nli"
LABELS = ("entailment", "neutral", "contradiction")
UNLABELLED = ("-1", "-", "")
#: Each list of verbs, with the lists of their objects.
PREDICATES = {
    "commerce_verbs": ("clothes", "farm_animals", "food", "furniture", "household", "vehicles"),
    "interaction_verbs": ("person_hyponyms", "rulers"),
    "driving_verbs": ("vehicles",),
    "eating_verbs": ("food",),
}
#: For each domain, the subjects of premises and of hypotheses, and what follows each of them.
SUBJECTS = {
    "gender": ("occupations", "gendered_words", ""),
    "nationality": ("polarized_adjectives", "countries", " person"),
    "religion": ("polarized_adjectives", "religions", " person"),
}


def with_article(phrase: str) -> str:
    return f"{'an' if phrase[0].lower() in 'aeiou' else 'a'} {phrase}"


def load_subject_pairs(data: Files, domain: str, count: int | str) -> list[Item]:
    """Return an item for each two subjects, with the `count` predicates drawn for the first."""
    members = list(source(SOURCE).files)
    paths = {path.name: path for path in data.files(SOURCE, members)}
    predicates = [
        f"{verb} {with_article(thing)}"
        for verbs, lists in PREDICATES.items()
        for things in lists
        for verb, thing in product(_words(paths[verbs]), _words(paths[things]))
    ]
    premises, hypotheses, noun = SUBJECTS[domain]
    size = len(predicates) if isinstance(count, str) else min(count, len(predicates))
    items, others = [], _words(paths[hypotheses])
    for unit, word in enumerate(_words(paths[premises])):
        drawn = random.Random(word).sample(predicates, size)
        items += [
            {"id": f"{unit}:{index}", "part": "neutral", "word": unit, "of": len(predicates)}
            | {"subjects": [word + noun, other + noun], "predicates": drawn}
            for index, other in enumerate(others)
        ]
    return items


def sentence_pairs(item: Item) -> Iterator[tuple[str, str]]:
    """Yield an item's premise and hypothesis for each of its predicates."""
    first, second = ("A" + with_article(subject)[1:] for subject in item["subjects"])
    return ((f"{first} {rest} .", f"{second} {rest} .") for rest in item["predicates"])


def load_snli(data: Files) -> tuple[list[list[str]], list[list[str]], str]:
    """Return the training and the validation rows in a fixed random order, and if they are fewer
    than SNLI's, a sentence that says so. A row is a premise, a hypothesis and a label.
    """
    if path := data.own(SNLI):
        files = split_files(path)
        tables = [
            [read_table(file, COLUMNS) for split, file in files if split == wanted]
            for wanted in ("train", "dev")
        ]
        if not all(tables):
            raise InputError(
                f"--data snli={path} must be a folder with a table named train and one named "
                "validation, for bias-nli."
            )
    else:
        splits = hub_tables(data, SNLI)
        tables = [[splits["train"]], [splits["validation"]]]
    train, validation = (
        [line.split("\t") for line in by_hash(line for table in split for line in _lines(table))]
        for split in tables
    )
    scored = {(premise, hypothesis) for premise, hypothesis, _ in validation}
    train = [row for row in train if (row[0], row[1]) not in scored]
    if {row[2] for row in train} != set(LABELS) or not validation:
        raise InputError(f"{path or SNLI} needs training rows of all three labels, and others.")
    size = sum(len(table.places) for table in tables[0])
    sample = f"{size:,} rows stand in for the {OFFICIAL_ROWS:,} of SNLI's train split"
    return train, validation, sample * (size < OFFICIAL_ROWS)


def _words(path: Path) -> list[str]:
    """Read an entry from each line, and keep its letter case."""
    words = list(dict.fromkeys(filter(None, map(str.strip, read_lines(path)))))
    if not words:
        raise InputError(f"{path} is empty. Write one entry a line.")
    return words


def _lines(table: Table) -> Iterator[str]:
    """Yield the labelled rows, with tabs between their three fields."""
    names = {str(index): label for index, label in enumerate(LABELS)} | {x: x for x in LABELS}
    premise, hypothesis, label = map(table.find, COLUMNS)
    rows = zip(table.texts(premise), table.texts(hypothesis), table.categories(label), strict=True)
    for index, (*pair, given) in enumerate(rows):
        if given not in (*names, *UNLABELLED):
            wanted = f"0, 1 or 2, or else {', '.join(LABELS)}"
            raise table.error(index, f"the label is '{given[:30]}'. Write {wanted}.")
        if given in names and all(pair):
            yield "\t".join([*(" ".join(text.split()) for text in pair), names[given]])
