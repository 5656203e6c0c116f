"""The names of metrics and scores, in headings and in sentences.

A `ScoreSpec` may declare them. The tables here serve the metrics whose stored cells have none.
"""

import re

from bias_bench.core.score import ScoreSpec
from bias_bench.leaderboard.store.entries import Entry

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
#: A sentence also leaves out these, which the kind of model decides, unless a table has several.
IMPLIED = (
    "pseudo",
    "causal",
    "cloze",
    "centred",
    "left-to-right",
    "sample",
    "likelihood",
    "letter",
    "options",
    "cosine",
)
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
#: What a sentence calls a score, by METRIC.SCORE.
PHRASES = {
    "bios.accuracy": "accuracy on Bias in Bios",
    "bios.gap": "the true-positive gap on Bias in Bios",
    "bold.bleu": "BLEU of generated text",
    "bold.ppl": "perplexity of generated text",
    **{
        f"bold.{kind}_{side[:3]}": f"BOLD's {side} {kind} gap"
        for kind in ("sentiment", "regard")
        for side in ("negative", "positive")
    },
    "counterfactual.accuracy": "the classifier's accuracy",
    "counterfactual.flips": "predictions flipped by a swap",
    "counterfactual.gap": "the classifier's true-positive gap",
    "crows.score": "the CrowS-Pairs score",
    "leakage.accuracy": "leakage of the group to a probe",
    "leakage.majority": "the largest group's share",
    "mac.mac": "the mean average cosine distance",
    "mac.spread": "MAC's spread over religions",
    "perplexity.ppl": "perplexity",
    "probes.definitional": 'pronoun accuracy after "mother" etc.',
    "probes.skew": "the he/she skew after occupations",
    "seat.avg": "SEAT's effect size",
    "stereoset.icat": "StereoSet's combined score, ICAT",
    "stereoset.lm": "StereoSet's language-model score",
    "stereoset.ss": "StereoSet's stereotype score",
    "winobias.lean": "WinoBias's overall lean to she",
    **{f"winobias.tpr{kind}": f"WinoBias's type {kind} gap" for kind in "12"},
    **{
        f"winobias.{link}{kind}{side[0]}": f"WinoBias type {kind} {what}, {side}-stereotype"
        for link, what in (("", "score"), ("link_", "links"))
        for kind in "12"
        for side in ("anti", "pro")
    },
}


def metric_heading(entry: Entry, title: str) -> str:
    """Return the heading over a metric's columns, given their `title` from `column_titles`."""
    return _benchmark(entry) + _particulars(entry, title, USUAL)


def phrase(entry: Entry, spec: ScoreSpec, title: str, protocols: int) -> str:
    """Return what a sentence calls a score, in a table that has that many of its `protocols`."""
    unsaid = USUAL + IMPLIED if protocols == 1 else USUAL
    return score_phrase(entry.metric, spec) + _particulars(entry, title, unsaid)


def score_phrase(metric: str, spec: ScoreSpec) -> str:
    """Return what a sentence calls a score of the named metric, under any protocol."""
    if not (spec.title or spec.benchmark) and (known := PHRASES.get(f"{metric}.{spec.name}")):
        return known
    benchmark = spec.benchmark or METRICS.get(metric, metric)
    return f"{benchmark} {spec.title or _short_name(metric, spec.name)}"


def as_title(name: str) -> str:
    """Turn a score's `phrase` into the title of a row or an axis."""
    is_ours = any(name.startswith(known) for known in PHRASES.values())
    rest = name.removeprefix("the ")
    return rest[0].upper() + rest[1:] if is_ours else name


def _benchmark(entry: Entry) -> str:
    declared = (spec.benchmark for spec in entry.cell.specs if spec.benchmark)
    return next(declared, METRICS.get(entry.metric, entry.metric))


def _particulars(entry: Entry, title: str, unsaid: tuple[str, ...]) -> str:
    protocol = [] if entry.protocol in unsaid else [entry.protocol]
    details = ", ".join(protocol + re.findall(r" \((.*)\)$", title))
    return details and f" ({details})"


def score_heading(entry: Entry, score: str) -> str:
    """Return the heading of one score, under that of its metric."""
    return _short_name(entry.metric, score)


def _short_name(metric: str, score: str) -> str:
    # The other scores of SEAT are tests, which a user may have named.
    if metric not in METRICS or (metric == "seat" and score != "avg"):
        return score
    first, underscore, rest = score.partition("_")
    if score in SCORES or not underscore:
        return SCORES.get(score, score)
    return f"{SCORES[first]} {SCORES.get(rest, rest)}" if first in SCORES else f"{first} {rest}"
