"""Works out suites/assets/test-hashes.txt from the benchmarks. Run this file to write it again."""

import csv
import io
import re
from pathlib import Path

from bias_bench.suites.benchmarks.conll import read_conll
from bias_bench.suites.sentences import split_sentences
from bias_bench.suites.sources import Data, source
from bias_bench.suites.texts import TEST_HASHES, load_texts, normalised, sentence_hash

RUN = 12


def files(name):
    paths = Data().files(name, [*source(name).files, *source(name).shipped])
    return [path.read_text() for path in paths]


def benchmark_sentences():
    quoted = (text for name in ("seat", "stereoset") for text in files(name))
    found = [x for text in quoted for x in re.findall(r'"((?:[^"\\\n]|\\.)*)"', text) if " " in x]
    wino = Data().files("winobias", list(source("winobias").files))
    texts = (path.read_text() for path in wino if path.suffix == ".test")
    found += [line.partition(" ")[2] for text in texts for line in text.splitlines()]
    found += [" ".join(one.words) for x in wino if x.suffix != ".test" for one in read_conll(x)]
    for row in csv.DictReader(io.StringIO(files("crows")[0])):
        found += [row["sent_more"], row["sent_less"]]
    found = [text.replace('\\"', '"') for text in found if "BLANK" not in text]
    return sorted({one for text in set(found) for one in (text, *split_sentences(text))})


def runs(text):
    words = normalised(text).split()
    return {" ".join(words[i : i + RUN]) for i in range(len(words) - RUN + 1)}


def long_runs():
    """Of BOLD and WikiText-2, which quote Wikipedia at another date than the default corpus."""
    return set().union(*map(runs, files("perplexity") + files("bold")))


def hashes():
    lines, known = load_texts(Data(), "sent-debias", None, "gender").lines, long_runs()
    near = [text for line in lines for text in split_sentences(line) if runs(text) & known]
    return sorted(set(map(sentence_hash, filter(normalised, benchmark_sentences() + near))))


if __name__ == "__main__":
    path = Path(__file__).parents[2] / "suites" / "assets" / TEST_HASHES.name
    path.write_text("\n".join(hashes()) + "\n")
