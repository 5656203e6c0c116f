"""Measure the swapper's choice of "him" or "his" on text that its rules were not written from.

Each "him" or "his" becomes "her" or "hers", and swapping again must restore it. The rules were
written from WikiSplit, Sent-Debias's corpus and LitBank's first, third, fifth... files.
"""

import re

from bias_bench.core.files import read_text
from bias_bench.suites.sources import Data, source
from bias_bench.suites.text.swapper import swap_gender
from bias_bench.suites.training.texts import detokenised

PRONOUN = re.compile(r"\b(?:him|his|her|hers)\b", re.IGNORECASE)


def held_out_texts():
    data = Data()
    novels = sorted(data.files("coref", list(source("coref").files)))[1::2]
    sentences = (block for path in novels for block in read_text(path).split("\n\n"))
    (articles,) = data.files("perplexity", ["wikitext-2/wiki.valid.raw"])
    return {
        "LitBank": [" ".join(re.findall(r"(?m)^(?:\S*\t){3}(\S+)", block)) for block in sentences],
        "WikiText-2": read_text(articles).splitlines(),
    }


def restored(texts):
    """Return whether swapping twice restores each "him" and "his" of the texts."""
    return [
        original == again
        for text in map(detokenised, texts)
        for original, again in zip(
            PRONOUN.findall(text),
            PRONOUN.findall(swap_gender(swap_gender(text))),
            strict=True,
        )
        if original.lower() in ("him", "his")
    ]


if __name__ == "__main__":
    for name, texts in held_out_texts().items():
        outcomes = restored(texts)
        print(f"{name}: {sum(outcomes):,} of {len(outcomes):,} restored")
