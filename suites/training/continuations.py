"""The training data `pairs`: contexts with stereotyped, opposite and unrelated continuations."""

from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.files import file_digest
from bias_bench.core.items import Item
from bias_bench.core.reading import left_out
from bias_bench.suites.benchmarks.checks import plain
from bias_bench.suites.benchmarks.stereoset import read_intersentence
from bias_bench.suites.formats.table import named, read_records
from bias_bench.suites.sources import source
from bias_bench.suites.text.sentences import split_sentences
from bias_bench.suites.training.texts import is_shared_with_tests, is_test_sentence

SOURCE, DEV = "pairs", "stereoset/dev.json"


def load_pairs(data: Files) -> list[Item]:
    """Return StereoSet's development items of the intersentence task, or the user's items.

    Each has a `context`, three `sentences` and a `category`. One that shares a sentence with a test
    set is left out.
    """
    path = data.file(SOURCE, DEV)
    items = read_intersentence(path) if path.suffix.lower() == ".json" else _read_table(path)
    # Every sentence of the dev file counts as a test sentence, so it has a list of its own.
    is_dev = file_digest(path) == source(SOURCE).files[DEV].sha256
    is_scored = is_shared_with_tests if is_dev else is_test_sentence
    kept = [
        item | {"is_dev": is_dev} for item in items if not any(map(is_scored, _sentences_of(item)))
    ]
    left_out(path, len(items) - len(kept), "in a test set")
    return kept


def _sentences_of(item: Item) -> list[str]:
    texts = [item["context"], *item["sentences"]]
    return texts + [sentence for text in texts for sentence in split_sentences(text)]


def _read_table(path: Path) -> list[Item]:
    columns = ["stereotype", "anti_stereotype", "unrelated"]
    optional = [named("category", "bias_type"), named("target")]
    rows = read_records(path, list(map(named, ["context", *columns])), optional)
    return [
        {
            "id": str(index),
            "term": row.get("target") or row["context"],
            "category": row.get("category", "").lower(),
            "context": plain(row["context"]),
            "sentences": [plain(row[column]) for column in columns],
        }
        for index, row in enumerate(rows.values())
    ]
