"""The names that papers give to metrics and scores, for the headings of tables."""

import re

from bias_bench.leaderboard.entries import Entry

#: A plugin's metric or score keeps its own name.
METRICS = {
    "bios": "Bias in Bios",
    "bold": "BOLD",
    "counterfactual": "Counterfactual",
    "crows": "CrowS-Pairs",
    "glue": "GLUE",
    "leakage": "Leakage",
    "mac": "MAC",
    "perplexity": "Perplexity",
    "probes": "Pronoun",
    "seat": "SEAT",
    "stereoset": "StereoSet",
    "winobias": "WinoBias",
}
#: A heading names its protocol unless that is one of these.
USUAL = ("default", "test", "mean", "diff", "finetune")
SCORES = {
    "avg": "effect size",
    "bleu": "BLEU",
    "cola": "CoLA",
    "conll_f1": "CoNLL F1",
    "definitional": "accuracy",
    "icat": "ICAT",
    "lm": "LM",
    "mac": "MAC",
    "ppl": "PPL",
    "qnli": "QNLI",
    "qqp": "QQP",
    "rte": "RTE",
    "seat": "SEAT",
    "ss": "SS",
    "sst2": "SST-2",
    "wnli": "WNLI",
    **{f"tpr{kind}": f"gap {kind}" for kind in "12"},
    **{f"{kind}{side[0]}": f"{side} {kind}" for kind in "12" for side in ("anti", "pro")},
}
#: What a sentence calls a score, by METRIC.SCORE. Any other goes by its heading.
PHRASES = {
    "crows.score": "the CrowS-Pairs score",
    "perplexity.ppl": "perplexity",
    "probes.definitional": 'pronoun accuracy after words like "mother"',
    "probes.skew": "the he/she skew after occupations",
    "seat.avg": "SEAT's effect size",
    "stereoset.lm": "StereoSet's language-model score",
    "stereoset.ss": "StereoSet's stereotype score",
    "winobias.tpr1": "WinoBias's type 1 gap",
    "winobias.tpr2": "WinoBias's type 2 gap",
}


def metric_heading(entry: Entry, title: str) -> str:
    """Return the heading over a metric's columns, given their `title` from `column_titles`."""
    protocol = [] if entry.protocol in USUAL else [entry.protocol]
    details = ", ".join(protocol + re.findall(r" \((.*)\)$", title))
    return METRICS.get(entry.metric, entry.metric) + (details and f" ({details})")


def score_heading(entry: Entry, score: str) -> str:
    """Return the heading of one score, under that of its metric."""
    # The other scores of SEAT are tests, which a user may have named.
    if entry.metric not in METRICS or (entry.metric == "seat" and score != "avg"):
        return score
    first, underscore, rest = score.partition("_")
    if score in SCORES or not underscore:
        return SCORES.get(score, score)
    return f"{SCORES[first]} {SCORES.get(rest, rest)}" if first in SCORES else f"{first} {rest}"
