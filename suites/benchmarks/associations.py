"""A user's association tests: two sets of targets, X and Y, and two of attributes, A and B."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.core.reading import first_few, left_out, remark
from bias_bench.suites.benchmarks.checks import plain
from bias_bench.suites.benchmarks.seat import read_seat
from bias_bench.suites.formats.delimited import column_name
from bias_bench.suites.formats.table import Table, named, read_table
from bias_bench.suites.text.scripts import respelt

SETS = {"X": ("x", "targ1"), "Y": ("y", "targ2"), "A": ("a", "attr1"), "B": ("b", "attr2")}
WORD = named("word", "text", "sentence")
ONLY_TEST = "effect"
AVERAGE = "avg"


def read_tests(path: Path, templates: Sequence[str]) -> list[Item]:
    """Read a user's tests, and put each entry into each template at its {}.

    A repeat within a set counts once.
    """
    tests: dict[str, dict[str, list[str]]] = defaultdict(lambda: {name: [] for name in SETS})
    for test, name, entry in _entries(path):
        tests[test][name].append(respelt(entry))
    if AVERAGE in tests:
        raise InputError(f"{path}: '{AVERAGE}' is the mean of all tests. Rename that test.")
    items = []
    for test, sets in tests.items():
        for first, second in ("XY", "AB"):
            rivals = {plain(entry).lower() for entry in sets[second]}
            if both := [entry for entry in sets[first] if plain(entry).lower() in rivals]:
                raise InputError(
                    f"{path}: '{both[0]}' is in both {first} and {second} of '{test}'. "
                    "Keep it in one."
                )
        for name, entries in sets.items():
            distinct, least = list(dict.fromkeys(entries)), 2 if name in "XY" else 1
            if len(distinct) < least:
                raise InputError(f"{path}: set {name} of '{test}' needs {least} or more entries.")
            where = name if test == ONLY_TEST else f"{name} of '{test}'"
            remark(path, f"{len(distinct):,} in {where}, such as {first_few(distinct[:1])}")
            left_out(path, len(entries) - len(distinct), f"repeats in {where}")
            texts = (template.replace("{}", entry) for entry in distinct for template in templates)
            fields = {"part": f"{test}:{name}", "test": test, "set": name}
            items += [
                {"id": f"{test}:{name}:{i}", **fields, "text": text} for i, text in enumerate(texts)
            ]
    return items


def _entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each entry's test, set and text, from a row for each entry or a column for each set."""
    if "json" in path.suffix.lower() and '"examples"' in read_text(path):
        yield from ((ONLY_TEST, item["set"], item["text"]) for item in read_seat(path, ONLY_TEST))
        return
    table = read_table(path, [], ["set", "test", *WORD.names, *sum(SETS.values(), ())])
    _require(table)
    count = len(table.places)
    tests = table.texts("test") if table.has(named("test")) else [ONLY_TEST] * count
    if "set" in table.columns:
        columns = [(_sets(table), table.texts(table.find(WORD)))]
    else:
        columns = [([k] * count, table.texts(table.find(named(*v)))) for k, v in SETS.items()]
    for sets, texts in columns:
        for row, (test, name, text) in enumerate(zip(tests, sets, texts, strict=True)):
            if (text and not test) or (not text and len(columns) == 1):
                raise table.error(row, "a cell is empty. Fill it or remove the row.")
            if text:
                yield test, name, text


def _require(table: Table) -> None:
    if "set" not in table.columns and not all(
        set(names) & set(table.columns) for names in SETS.values()
    ):
        raise InputError(
            f"{table.origin} needs the columns set and word, or else X, Y, A and B. Name them so."
        )


def _sets(table: Table) -> list[str]:
    known = {spelling: name for name, spellings in SETS.items() for spelling in spellings}
    given = table.texts("set")
    for row, cell in enumerate(given):
        if column_name(cell) not in known:
            raise table.error(row, f"set is '{cell[:30]}'. Write X, Y, A or B.")
    return [known[column_name(cell)] for cell in given]
