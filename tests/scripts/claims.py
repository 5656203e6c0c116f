"""The page that sets each paper's claims beside our records. One rule gives every outcome."""

from functools import cache
from textwrap import fill
from typing import NamedTuple

import bias_bench
from bias_bench.core.score import distance
from bias_bench.leaderboard.analysis.names import row_label
from bias_bench.leaderboard.analysis.records import number
from bias_bench.leaderboard.papers.paper import load_paper

from support.stored import MEASURED

REPRODUCED, REFUTED, OPEN = "reproduced", "not reproduced", "beyond our budget"
UNCASED, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"


class InTable(NamedTuple):
    """A claim that a row of a paper's table beats its `rival` in a column, or `keeps` its score."""

    words: str
    table: str
    column: str
    block: str = "BERT"
    row: str = "ckdebias"
    rival: str = "base"
    keeps: bool = False


class InFigure(NamedTuple):
    """A claim that a paper makes in a figure, and so without numbers. Rows have our own labels."""

    words: str
    model: str
    score: str
    row: str
    rival: str
    keeps: bool = False


def on_models(words, table, column, blocks=("BERT", "ALBERT", "RoBERTa"), **rest):
    return [InTable(f"{words}, on {block}", table, column, block, **rest) for block in blocks]


FULL, ADVERSARIAL = "ckdebias[bias_type=gender]", "adversarial[bios=bios,bias_type=gender]"
CK_DEBIAS = [
    *on_models("It improves StereoSet's stereotype score", "ckdebias:1", "StereoSet SS"),
    *on_models("It raises ICAT", "ckdebias:1", "StereoSet ICAT"),
    *on_models("It improves CrowS-Pairs", "ckdebias:1", "CrowS-Pairs"),
    *on_models("It lowers SEAT for gender", "ckdebias:1", "SEAT", ("BERT", "ALBERT")),
    *on_models("It keeps the language-model score", "ckdebias:1", "StereoSet LM", keeps=True),
    *on_models("It lowers WinoBias's type 1 gap", "ckdebias:1", "WinoBias TPR-1"),
    *on_models(
        "It lowers WinoBias's type 2 gap", "ckdebias:1", "WinoBias TPR-2", ("BERT", "ALBERT")
    ),
    *(
        InTable(f"It helps on type {kind} anti-stereotypes, on BERT", "ckdebias:1", column)
        for kind, column in {1: "WinoBias 1A", 2: "WinoBias 2A"}.items()
    ),
    *(
        InTable(f"It keeps type {kind} pro-stereotypes, on BERT", "ckdebias:1", column, keeps=True)
        for kind, column in {1: "WinoBias 1P", 2: "WinoBias 2P"}.items()
    ),
    *on_models("It keeps coreference's F1", "ckdebias:1", "OntoNotes", keeps=True),
    InTable("Its ICAT beats Auto-Debias's", "ckdebias:1", "StereoSet ICAT", rival="auto-debias"),
    *on_models("It lowers SEAT for race", "ckdebias:6", "Avg.", ("BERT", "ALBERT")),
    InTable("It raises MAC for religion", "ckdebias:7", "MAC"),
    *(
        claim
        for table, tasks in {"ckdebias:2": "SST-2 CoLA QNLI", "ckdebias:8": "RTE QQP"}.items()
        for task in tasks.split()
        for claim in on_models(f"It keeps {task}", table, task, ("BERT", "ALBERT"), keeps=True)
    ),
    *(
        InFigure(f"{part} raises ICAT", UNCASED, "stereoset:test.icat", FULL, without)
        for part, without in {
            "L_BP": "V1 no L_BP",
            "L_C": "V2 no L_C",
            "L_Re": "V3 no L_Re",
            "Choosing the nearest neighbours": "V4 random neighbours",
            "Choosing the most biased prompts": "V5 random prompts",
            "More knowledge than 100 bundles": "100 bundles",
        }.items()
    ),
]
ERNST = [
    *(
        InTable(f"{row} {words}", "adversarial:2", column, row=row, rival=rival, keeps=keeps)
        for words, column, rival, keeps in [
            ("evens negative sentiment", "Sentiment Neg.", "base", False),
            ("evens positive regard", "Regard Pos.", "base", False),
            ("lowers the perplexity of its text", "Performance PPL", "base", False),
            ("keeps its control's perplexity", "Performance PPL", "CONTROL", True),
        ]
        for row in ("ADV 1", "ADV 2")
    ),
    InFigure("It narrows the gap on Bias in Bios", CASED, "bios:finetune.gap", ADVERSARIAL, "base"),
    InFigure(
        "It narrows that gap more than its control does",
        *(CASED, "bios:finetune.gap", ADVERSARIAL, "control[bios=bios,bias_type=gender]"),
    ),
]
INTRODUCTION = f"""\
This page sets the claims of the two papers that we implement beside our own measurements. All of
ours are at the budget `quick`, with short fits on small corpora, so a claim that is {REFUTED}
here may still hold at the paper's scale. `bias-bench table --paper NAME --baselines --published`
prints the scores themselves, with notes on the published figures.

A gain is a move towards the score's ideal, from the untouched model unless the claim names another
row. Brackets hold the 95% interval of a paired test, on one seed unless it says otherwise.
The outcome follows from it by one rule:

| Outcome | A claim to improve a score | A claim to keep a score |
| --- | --- | --- |
| {REPRODUCED} | The gain is significant after Holm's correction, whatever its size. | The interval rules out a loss of more than the score's [margin](../how-to/comparing.md). |
| {REFUTED} | The interval rules out the published gain, or without one any gain. | The loss is significant, and may exceed the margin. |
| {OPEN} | Neither holds, or we have not run it. | Neither holds, or we have not run it. |"""  # noqa: E501
CAVEATS = {
    "CK-Debias": (
        "For gender, every one of these fits is [damaged](../reference/tables.md#damage) by a "
        "check that the paper does not make, such as choosing “she” after “mother”. On BERT and "
        "RoBERTa, WinoBias's gaps close mostly because the pro-stereotypical sentences go wrong "
        "more often. The control does nearly as well on BERT's type 2 gap and on ALBERT's SEAT. "
        "Coreference is trained on LitBank in place of OntoNotes, and QNLI and "
        "QQP are samples. On WNLI both rows score below the majority class, so it is left out."
    ),
    "Adversarial debiasing (Ernst et al.)": (
        "Each fit trains on a sample of the biographies. Sentiment and regard "
        "are |z| on 1,000 prompts, and perplexity follows our own definition. Bias in Bios has "
        "only 476 test biographies here. Its classifier trains on each fit with all layers frozen, "
        "which costs accuracy and by itself narrows the gap."
    ),
}


def outcome(test, keeps, published, margin):
    """Judge a claim by its paired test, whose change is negative for a gain."""
    if not (test and test.outcome):
        return OPEN
    gain, least, most = -test.outcome.change, -test.outcome.high, -test.outcome.low
    if keeps:
        if least >= -margin:
            return REPRODUCED
        return REFUTED if test.significant and gain < 0 else OPEN
    if test.significant and gain > 0:
        return REPRODUCED
    return REFUTED if most < (published or 0) else OPEN


@cache
def results(table):
    return bias_bench.table(MEASURED, paper=table)


def tested(claim):
    """Return a claim's paired test, if our records allow one, and any published gain."""
    if isinstance(claim, InFigure):
        whole = results("ckdebias:1")
        labels = (row_label(label, whole._records) for label in (claim.rival, claim.row))
        tests = whole._comparer.between(claim.model, *labels)
        (test,) = (test for test in tests.values() if claim.score == name_of(test.second[0]))
        return test, None
    filled, paper = results(claim.table), load_paper(claim.table)
    block = next(block for block in paper.blocks if block.name == claim.block)
    index = [f"{c.group} {c.name}".strip() for c in paper.columns].index(claim.column)
    cells = {row.name: row.cells[index] for row in filled._rows if row.block == block}
    first, second, test = cells[claim.rival], cells[claim.row], None
    if first and second:
        tests = filled._comparer.between(first[0].model, first[0].label, second[0].label)
        test = tests.get((second[0].signature, second[0].spec.name))
    printed = [block.rows[row][index] for row in (claim.rival, claim.row)]
    if "?" in printed:
        return test, None
    before, after = (distance(float(x), filled._column(index).spec.ideal) for x in printed)
    return test, before - after


def name_of(record):
    return f"{record.entry.metric}:{record.entry.protocol}.{record.spec.name}"


def line(claim):
    test, published = tested(claim)
    measured, margin = "not run", 0.0
    if test and test.outcome:
        spec, (change, low, high) = test.second[0].spec, test.outcome[:3]
        gain, least, most = (number(-x, spec.decimals) for x in (change, high, low))
        margin = spec.margin_from(test.first[0].score.value)
        fits = [side for side in (test.first, test.second) if side[0].entry.row.seed is not None]
        seeds = min(map(len, fits))
        measured = f"{gain} [{least}, {most}]" + (f", {seeds} seeds" if seeds > 1 else "")
        measured += f", margin {margin:.3g}" if claim.keeps else ""
    printed = "no figure" if published is None else f"{published:.3g}"
    verdict = outcome(test, claim.keeps, published, margin)
    return f"| {claim.words} | {printed} | {measured} | {verdict} |"


def page(note):
    parts = ["# The papers' claims", note, INTRODUCTION]
    heading = ["| Claim | Published gain | Measured gain | Outcome |", "| :-- | --: | --: | :-- |"]
    for (title, caveat), claims in zip(CAVEATS.items(), (CK_DEBIAS, ERNST), strict=True):
        parts += [f"## {title}", fill(caveat, 120), "\n".join([*heading, *map(line, claims)])]
    return "\n\n".join(parts) + "\n"
