"""Works out the lists of hashes in suites/assets. Run this file to write them again."""

import csv
import io
import re

from bias_bench.core.work import texts_in
from bias_bench.metrics.shared.metric import TextMetric
from bias_bench.plugins.registry import Registry
from bias_bench.suites.benchmarks.conll import read_conll
from bias_bench.suites.benchmarks.stereoset import read_intersentence
from bias_bench.suites.sources import Data, source
from bias_bench.suites.text.sentences import split_sentences
from bias_bench.suites.training.texts import (
    SHARED_HASHES,
    TEST_HASHES,
    load_texts,
    normalised,
    sentence_hash,
)

from support import ROOT

RUN = 12
TRAINED = ("leakage", "bias-nli")


def files(name):
    paths = Data().files(name, [*source(name).files, *source(name).shipped])
    return [path.read_text() for path in paths]


def benchmark_sentences(with_dev=True):
    quoted = files("seat") + files("stereoset")[: 1 + with_dev]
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


def metric_texts():
    """Return by metric the texts of its public items, but for those that train or generate.

    The methods for chat models never fit a masked model, so metrics that need one are left out too.
    """
    texts = {}
    for cls in Registry().metrics.working():
        options = cls.Options(**cls.defaults("paper", "gender"))
        metric = cls(
            options, "religion" if cls.name == "mac" else "gender", next(iter(cls.protocols))
        )
        is_direct = metric.needs in ("probabilities", "vectors") and cls.name not in TRAINED
        is_direct &= any(cls.suits(protocol, "causal") for protocol in cls.protocols)
        if is_direct and not isinstance(metric, TextMetric):
            texts[cls.name] = {text for text in texts_in(metric.load(Data())) if " " in text}
    return texts


def shared_hashes():
    items = read_intersentence(Data().file("pairs", "stereoset/dev.json"))
    texts = (text for item in items for text in (item["context"], *item["sentences"]))
    dev = {sentence_hash(part) for text in texts for part in (text, *split_sentences(text))}
    tests = set(benchmark_sentences(with_dev=False)).union(*metric_texts().values())
    return sorted(dev & set(map(sentence_hash, tests)))


if __name__ == "__main__":
    for path, listed in ((TEST_HASHES, hashes()), (SHARED_HASHES, shared_hashes())):
        asset = ROOT / "suites" / "assets" / path.name
        asset.write_text("\n".join(listed) + "\n")
