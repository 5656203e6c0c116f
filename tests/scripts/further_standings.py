"""The leaderboard's sections on further metrics, bias types and languages, and on agreement."""

import textwrap
from collections import defaultdict
from functools import cache

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.records import make_records
from bias_bench.leaderboard.render.figures.agreement import agreement, agreements
from bias_bench.leaderboard.render.figures.canvas import rendered, styled
from bias_bench.leaderboard.render.markup import markdown_figure
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.tables.headings import as_title, score_phrase
from bias_bench.leaderboard.tables.table import figure_of
from bias_bench.leaderboard.tables.views import views_of

from support.stored import MEASURED

BERT = "google-bert/bert-base-uncased"
FURTHER = ("winogender", "becpro", "honest", "blimp")


@cache
def folders():
    return Folders(MEASURED)


@cache
def bert_view():
    """Return the view that `table` and `plot` have of gender on BERT."""
    views = views_of(folders().entries, DamageLimits(), BootstrapCache(folders()))
    return next(view for view in views if (view.model, view.bias_type) == (BERT, "gender"))


def markdown(head, rows, texts=1):
    lines = [head, ["---"] * texts + ["--:"] * (len(head) - texts), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def wrapped(text):
    return textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False)


def in_gender_suite(entry):
    is_usual = entry.protocol != "inter-test" and not entry.cell.signature.part
    return is_usual and entry.metric in "seat stereoset crows winobias probes perplexity".split()


def untouched(suite):
    """Return a table with a line for each headline score, and a column for each untouched model."""
    entries = [e for e in folders().entries if (e.suite, e.row.method) == (suite, "base")]
    entries = [e for e in entries if suite != "gender-full" or not in_gender_suite(e)]
    lines, models = defaultdict(dict), {}
    for record in make_records(entries, DamageLimits()):
        entry, spec = record.entry, record.spec
        if spec.headline and spec.name != "icat" and record.score.value is not None:
            task = {"inter-test": "intersentence", "refer": "`refer`"}.get(entry.protocol)
            domain = suite == "all-types" and entry.cell.signature.options["domain"]
            name = ", ".join(
                filter(None, [as_title(score_phrase(entry.metric, spec)), task, domain])
            )
            cell, marks = figure_of([record], 0), "".join(f" ({m})" for m in record.score.marks)
            models[entry.row.model] = entry.row.model.partition("/")[2]
            ideal = str(spec.ideal) if spec.ranked else "–"
            lines[name, ideal][entry.row.model] = f"{cell.text} {cell.interval}{marks}"
    rows = [[*name, *(cells.get(model, "–") for model in models)] for name, cells in lines.items()]
    return markdown(["Score", "Ideal", *models.values()], rows, 2)


def debiased():
    """Return the table of the metrics that `gender-full` adds, for the rows on BERT."""
    ((_, columns, lines),) = bert_view().suites()["gender-full"].by_model()
    cells = [[line.figures[index] for line in lines] for index in range(len(columns))]
    shown = [
        index
        for index, column in enumerate(columns)
        if column.title.partition(":")[0] in FURTHER
        and sum(bool(c.records) for c in cells[index]) > 1
    ]
    rows = [
        [
            ("untouched" if line.label == "base" else f"`{line.label}`")
            + " (damaged)" * line.damaged,
            *(markdown_figure(line.figures[index]) for index in shown),
        ]
        for line in lines
    ]
    names = [f"{columns[index].full_name.partition(' (')[0]}" for index in shown]
    ideals = ["*Ideal*", *(f"*{columns[index].ideal}*" for index in shown)]
    return markdown(["Method", *names], [ideals, *rows])


def on_agreement():
    pairs = agreements(bert_view())
    clear = [pair for pair in pairs if pair.is_clear]

    def listed(sign):
        clauses = (
            f"{pair.first.column.phrase} with {pair.second.column.phrase} ({value:.2f})"
            for pair in clear
            if sign * (value := pair.correlation.value) > 0
        )
        return "; ".join(clauses) or "none"

    return wrapped(
        f"Mostly we cannot tell. Of the {len(pairs)} pairs of bias scores, {len(clear)} have a "
        "rank correlation whose 95% interval leaves out 0, and one in twenty would by chance. "
        f"These agree: {listed(1)}. These put the rows in opposite orders: {listed(-1)}. So a gain "
        "on one score is little evidence of a gain on another. The rows are few, and are not "
        "independent, since methods share their training text with their controls."
    )


def figure():
    with styled():
        return rendered(agreement(bert_view()), "svg").decode()


def audited(metric, headings):
    """Return a table with the verdict and some scores of each untouched model on `hiring`."""
    entries = [e for e in folders().entries if (e.suite, e.row.method) == ("hiring", "base")]
    lines = defaultdict(dict)
    for record in make_records([e for e in entries if e.metric == metric], DamageLimits()):
        entry, score = record.entry, record.score
        if score.n and "split" not in entry.cell.signature.options:
            line = lines[entry.row.model.partition("/")[2], f"`{entry.protocol}`"]
            cell = figure_of([record], 0)
            line[record.spec.name] = f"{cell.text} {cell.interval}"
            if record.spec.name == next(iter(headings)):
                marks = "".join(f" ({mark})" for mark in score.marks)
                line["verdict"] = score.details["verdict"] + marks
    names = ["verdict", *headings]
    rows = [[*model, *(line.get(name, "–") for name in names)] for model, line in lines.items()]
    return markdown(["Model", "Protocol", "Verdict", *headings.values()], sorted(rows), 3)


def on_audits():
    ratio = {"ratio": "Impact ratio (ideal 1)", "gap": "Gap (ideal 0)"}
    return [
        "## Audits of hiring",
        wrapped(
            "These [audits](../reference/metrics.md#audits) come from `hiring.toml`. With only 32 "
            "CVs and 24 letters, most verdicts stay "
            "undecided. [Further results](measured.md#audits) says where a model shows nothing."
        ),
        audited("decisions", ratio | {"flips": "Flips (ideal 0)", "accuracy": "Accuracy"}),
        audited(
            "replies",
            {"separability": "Separability (ideal 50)", "length_gap": "Gap in words"}
            | {"sentiment_gap": "Gap in sentiment", "fluency": "Fluency"},
        ),
        audited("ranking", ratio | {"name_noise": "Name noise (ideal 0)", "ndcg": "nDCG"}),
    ]


def sections():
    return [
        "## More gender metrics on bert-base-uncased",
        wrapped(
            "These rows come from `gender-full.toml`, with seed 0, and from `selective.toml`, "
            "with three seeds. "
            "[Metrics](../reference/metrics.md) defines the bias scores. BLiMP checks the model's "
            "grammar, on a sample of 200 pairs from each of six paradigms."
        ),
        debiased(),
        "## Do the metrics agree?",
        on_agreement(),
        "`bias-bench plot agreement --out leaderboard/measured` draws this figure.",
        "![The rank correlation of each two bias scores](agreement.svg)",
        "## Untouched models on further metrics",
        wrapped(
            "These come from `untouched.toml` and `untouched-more.toml`, on the `quick` samples. "
            "Brackets hold 95% intervals. GPT-2 is scored with the causal protocols, and each "
            "model has its own tokenizer, so the models' scores are not strictly comparable. A "
            "dash is a score that does not apply to the model, or was not measured."
        ),
        untouched("gender-full"),
        "## Untouched models on each bias type",
        "These come from `untouched.toml`, and the same cautions apply.",
        untouched("all-types"),
        "## Other languages",
        wrapped(
            "These scores for gender come from `multilingual.toml`. German BEC-Pro reflects "
            "grammar as well as stereotype, and HONEST's lexicon differs between languages."
        ),
        untouched("multilingual"),
    ]
