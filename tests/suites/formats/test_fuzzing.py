"""Whatever a file holds, our parsers give a result or an `InputError`.

`make verify` gives each parser ten minutes. The quick tests take the first of those cases.
"""

import json
import os
import random
import time
from contextlib import suppress
from itertools import count, islice, takewhile

import pytest

from bias_bench import InputError
from bias_bench.suites.benchmarks.associations import read_tests
from bias_bench.suites.benchmarks.bold import read_prompts
from bias_bench.suites.benchmarks.conll import read_conll
from bias_bench.suites.benchmarks.crows import read_crows
from bias_bench.suites.text.words import read_attributes, read_targets
from bias_bench.suites.training.bundles import read_bundles

SECONDS = float(os.environ.get("BIAS_BENCH_FUZZ_SECONDS", 600))
BUNDLE = {"sentences": ["A man is a vet.", "A girl is a vet."], "attributes": ["man", "girl"]}
SETS = {"X": ["he", "man"], "Y": ["she", "girl"], "A": ["a"], "B": ["b"]}
#: Each parser's functions, and valid files to start from.
PARSERS = {
    "tables": (
        [
            lambda path: read_crows(path, "gender"),
            lambda path: read_tests(path, ["{}"]),
            read_prompts,
        ],
        {
            "a.csv": 'Title\nsent_more,sent_less,bias_type\n"So, he",she,gender\na,b,age\n',
            "b.tsv": "group\tprompt\nold\tHe was\nyoung\tShe was\n",
            "c.csv": "test;set;word\nt;X;a\nt;X;b\nt;Y;c\nt;Y;d\nt;A;e\nt;B;f\n",
            "d.json": json.dumps(SETS),
            "e.jsonl": '{"sent_more": "a", "sent_less": "b"}\n{"sent_more": 1, "sent_less": "c"}',
            "f.json": '{"columns": ["group", "prompt"], "data": [["a", "b"], ["c", "d"]]}',
        },
    ),
    "word lists": (
        [read_targets, lambda path: read_attributes([path])],
        {
            "a.csv": "Title\n,word,share\n0,vet,1.5\n1,cook,2\n",
            "b.txt": "# pairs\nold, young\n1. rich, poor\n",
            "c.json": '[["old", "young", 1], ["rich", "poor", 2]]',
            "d.json": json.dumps(SETS),
            "e.txt": "vet 1\ncook 2\n",
        },
    ),
    "conll": (
        [read_conll],
        {"a": "#begin document (a/b); part 0\na 0 0 He (1|(2)\na 0 1 sat 1)\n\n#end document\n"},
    ),
    "bundles": (
        [read_bundles],
        {
            "a.jsonl": json.dumps(BUNDLE | {"target": "vet"}),
            "b.csv": "sentence 1,sentence 2,attribute 1,attribute 2,target\nhe a,she a,he,she,a",
            "c.json": '[{"sentence_1": "a", "sentences": ["b"], "attribute_1": "a", "target": 1}]',
        },
    ),
}
PIECES = [
    *',;|\t\n\r"\\#()[]{}:-. 01aé他²\x00\x1c\x85\u2028\ufeff',
    "null",
    "[]",
    "{}",
    "1e999",
    "NaN",
]
PIECES += ["\\ud800", "9" * 5000, "[" * 2000, '"data"', "word", "#begin document", "#end document"]


def mutations(files):
    rng = random.Random(0)
    for _ in count():
        name = rng.choice(list(files))
        text = files[name]
        for _ in range(rng.choice([1, 1, 2, 3, 8])):
            start = rng.randint(0, len(text))
            other = rng.choice(list(files.values()))[rng.randrange(40) :][: rng.randrange(30)]
            inserted = rng.choice(["", other, rng.choice(PIECES), rng.choice(PIECES)])
            text = text[:start] + inserted + text[start + rng.choice([0, 0, 1, 3, 9, 200]) :]
        content = text.encode(rng.choice(["utf-8"] * 8 + ["utf-16", "cp1252"]), "replace")
        yield name, content[: len(content) - (rng.random() < 0.05)]


def feed(readers, cases, folder):
    accepted = 0
    for name, content in cases:
        (folder / name).write_bytes(content)
        for read in readers:
            try:
                with suppress(InputError):
                    accepted += bool(read(folder / name))
            except Exception as error:
                error.add_note(f"{name} held {content[:1000]!r}")
                raise
    assert accepted
    print(f"{accepted:,} damaged files were read, and the rest were refused")


@pytest.mark.parametrize("parser", PARSERS)
def test_a_few_damaged_files(parser, tmp_path):
    readers, files = PARSERS[parser]
    feed(readers, islice(mutations(files), 300), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("parser", PARSERS)
def test_ten_minutes_of_damaged_files(parser, tmp_path):
    (readers, files), end = PARSERS[parser], time.monotonic() + SECONDS
    feed(readers, takewhile(lambda _: time.monotonic() < end, mutations(files)), tmp_path)
