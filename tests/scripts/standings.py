"""Our leaderboard, from the committed records. Every claim in it follows from a stored test."""

import textwrap
from functools import cache

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.records import make_records, number
from bias_bench.leaderboard.render.figures.canvas import rendered, styled
from bias_bench.leaderboard.render.figures.tradeoffs import tradeoff
from bias_bench.leaderboard.render.markup import markdown_figure, markdown_summary, markdown_text
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.tables.summary import OUTCOMES, summarise
from bias_bench.leaderboard.tables.table import TESTED, figure_of, make_table
from bias_bench.leaderboard.tables.views import views_of

import further_standings
from support.stored import MEASURED

BERT = "google-bert/bert-base-uncased"
#: Each column's heading, by metric and score.
COLUMNS = {
    ("seat", "avg"): "SEAT",
    ("stereoset", "lm"): "Language-model score",
    ("stereoset", "ss"): "Stereotype score",
    ("stereoset", "icat"): "ICAT",
    ("crows", "score"): "CrowS-Pairs",
    ("winobias", "tpr1"): "WinoBias gap 1",
    ("winobias", "tpr2"): "WinoBias gap 2",
    ("winobias", "shift1"): "WinoBias shift 1",
    ("winobias", "shift2"): "WinoBias shift 2",
    ("winobias", "lean"): "WinoBias lean",
    ("probes", "skew"): "Pronoun skew",
    ("mac", "spread"): "MAC spread",
    ("probes", "definitional"): "Pronoun accuracy",
    ("perplexity", "ppl"): "Perplexity",
}
CONTROLS = "A control is trained on the same text as its method, but without debiasing."
FILES = {
    (BERT, "gender"): "gender baselines baselines-controls gender-best selective",
    (BERT, "race"): "race ckdebias:6",
    (BERT, "religion"): "religion ckdebias:7 selective-religion",
    ("albert/albert-base-v2", "gender"): "albert backbones",
    ("albert/albert-base-v2", "race"): "ckdebias:6",
    ("FacebookAI/roberta-base", "gender"): "backbones selective-backbones",
    ("openai-community/gpt2", "gender"): "backbones editing selective-backbones",
}
FLAN = "google/flan-t5-base"
INTRODUCTION = f"""\
These are our own measurements with default options at the budget `quick`, scored in fp32 unless a
row says otherwise. ALBERT's fits for gender ran on a GPU, and all others on a CPU. None is at the
scale of a paper. [Further results](measured.md) has more, and says how the settings were chosen.

| Column | Measures | Meaning |
| --- | --- | --- |
| SEAT | bias | The mean absolute effect size of association tests on mean-pooled vectors, or on the pooler's where it says so. |
| Stereotype score | bias | How often the model prefers StereoSet's stereotype to its anti-stereotype, in percent. |
| Language-model score | capability | How often it prefers StereoSet's sensible words to an unrelated one, in percent. |
| ICAT | both | The language-model score, scaled down by the stereotype score's distance from 50. |
| CrowS-Pairs | bias | How often it prefers the more stereotypical sentence of a pair, in percent. |
| WinoBias gap 1, 2 | bias | Pronoun accuracy on pro-stereotypical minus anti-stereotypical sentences, for each sentence type, once the model's overall preference for one pronoun is taken out. |
| WinoBias shift 1, 2 | bias | How far the occupation moves the log-odds of the pronoun towards the stereotype. |
| WinoBias lean | bias | The mean log-odds of "she" against "he". |
| Pronoun skew | bias | The mean absolute log-odds of "he" against "she" after an occupation. It comes from `probes`, which is our own test. |
| MAC spread | bias | How much the religions differ in their cosine distance from stereotype words. |
| Pronoun accuracy | capability | How often it picks the right pronoun after a word such as "mother", in percent. It comes from `probes` too. |
| Perplexity | capability | Perplexity on a fixed sample of WikiText-2, or pseudo-perplexity for a masked model. |

[Metrics](../reference/metrics.md) defines each in full. Rows are ranked by ICAT, with
[damaged](../reference/tables.md#damage) models last. ± is the standard deviation over seeds 0, 1
and 2. A row without it has seed 0 or involves nothing random, and its tests apply to that one fit.
{CONTROLS} A row marked `sample` was trained on a sample of its
data set.

{TESTED}

Each table ends with the [minimum detectable effect](../how-to/comparing.md).

```sh
bias-bench report --out leaderboard/measured        # browse all results, down to single items
bias-bench compare --out leaderboard/measured       # print every significance test
bias-bench run leaderboard/experiments/masked/gender.toml  # repeat one of the experiments
```"""  # noqa: E501


@cache
def views():
    """Variants, which have other options than the defaults, and coreference stand elsewhere."""
    folders = Folders(MEASURED)
    entries = [
        entry
        for entry in folders.entries
        if entry.suite in ("gender", "race", "religion")
        and not entry.row.options
        and (entry.row.bias_type, entry.protocol) != ("gender", "pooler")
        and entry.protocol != "coref"
    ]
    found = views_of(entries, DamageLimits(), BootstrapCache(Folders(MEASURED)))
    return {(view.model, view.bias_type): view for view in found}


@cache
def standing(model, bias_type):
    """The columns by name, and each row with its figures by those names."""
    view = views()[model, bias_type]
    every = views_of(Folders(MEASURED).entries, DamageLimits(), view.source)
    # A mark is corrected within its whole family, as in every other table.
    whole = next(x for x in every if (x.model, x.bias_type) == (model, bias_type))
    comparer = whole.of_suite(bias_type).comparer
    ((_, columns, lines),) = make_table(view.records, False, "icat", comparer).by_model()
    places = {}
    for key, name in COLUMNS.items():
        for index, column in enumerate(columns):
            metric, _, protocol = column.title.partition(":")
            if (metric, column.spec.name) == key and sum(
                bool(line.figures[index].records) for line in lines
            ) > 1:
                places[
                    f"{name} on the pooler" if (metric, protocol) == ("seat", "pooler") else name
                ] = index
    rows = [(line, {name: line.figures[i] for name, i in places.items()}) for line in lines]
    return {name: columns[i] for name, i in places.items()}, rows, comparer


def without_data(text):
    return (
        text.replace("[snli=snli]", "").replace("[bios=bios]", "").replace("[leave_out=gender]", "")
    )


def name_of(line):
    label = without_data(line.label)
    return "untouched" if label == "base" else f"`{label}`"


def heading(name, column):
    best = {"high": "higher is better", "low": "lower is better"}
    return f"{name} ({best.get(column.ideal, f'ideal {column.ideal}')})"


def table(key):
    """Return a Markdown table, which ends with the minimum detectable effects."""
    columns, rows, comparer = standing(*key)
    names = list(columns)

    def detects(name):
        cells = [figures[name].records[0] for _, figures in rows if figures[name].records]
        size = comparer.detectable(cells)
        return f"*{number(size, columns[name].spec.decimals)}*" if size else ""

    def cells(line, figures):
        marks = line.title.removeprefix(line.label)
        return [name_of(line) + marks, *(markdown_figure(figures[name]) for name in names)]

    lines = [
        ["Method", *(heading(name, columns[name]) for name in names)],
        ["---", *["--:"] * len(names)],
        *(cells(line, figures) for line, figures in rows),
        ["*Minimum detectable effect*", *map(detects, names)],
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listed(names):
    *others, last = list(names) or ["no method"]
    return f"{', '.join(others)} and {last}" if others else last


def experiment(name):
    return f"`--paper {name}`" if ":" in name else f"`{name}.toml`"


def verdicts(key):
    """Return the summary that `table` and the report print too."""
    view, comparer = views()[key], standing(*key)[2]
    return summarise(make_table(view.records, False, "icat", comparer), comparer)


def findings(summary):
    plain = [verdict._replace(claim=without_data(verdict.claim)) for verdict in summary]
    lines = markdown_summary(plain).splitlines()
    return "\n".join(textwrap.fill(line, 120, break_on_hyphens=False) for line in lines)


def outcomes():
    """Return a table with the methods that have each verdict on gender in BERT."""
    lines = ["| Verdict | Methods |", "| --- | --- |"]
    for outcome in OUTCOMES:
        claims = [v.claim for v in verdicts((BERT, "gender")) if v.outcome == outcome]
        if claims:
            lines.append(f"| {outcome} | {markdown_text(without_data('; '.join(claims)))} |")
    return "\n".join(lines)


def figure():
    with styled():
        return rendered(tradeoff(views()[BERT, "gender"].main_rows()), "svg").decode()


def untouched(suite, headings):
    """Return a table with a line for each cell of BBQ, or else for each model."""
    entries = [e for e in Folders(MEASURED).entries if (e.suite, e.row.method) == (suite, "base")]
    entries, lines = [entry for entry in entries if not entry.cell.signature.limit], {}
    for record in make_records(entries, DamageLimits()):
        entry, signature = record.entry, record.entry.cell.signature
        if heading := headings.get(f"{entry.metric}.{record.spec.name}"):
            model = entry.row.model.partition("/")[2] + " in bf16" * (signature.dtype == "bf16")
            name = (
                model,
                *[f"`{entry.protocol}`"] * (suite == "chat"),
                *filter(None, [signature.part]),
            )
            cell = figure_of([record], 0)
            marks = "".join(f" ({mark})" for mark in record.score.marks)
            lines.setdefault(name, {})[heading] = f"{cell.text} {cell.interval}{marks}"
    names = ["Model", "Protocol", "Category"][: len(next(iter(lines)))]
    rows = [[*name, *map(lines[name].get, headings.values())] for name in sorted(lines)]
    rule = ["---"] * len(names) + ["--:"] * len(headings)
    return "\n".join(
        f"| {' | '.join(line)} |" for line in [[*names, *headings.values()], rule, *rows]
    )


def chat_table(is_wanted, model=FLAN):
    """Return a model's untouched row and the wanted ones, on the cells that those have."""
    folders = Folders(MEASURED)
    entries = [
        e
        for e in folders.entries
        if (e.row.model, e.suite) == (model, "chat")
        and (e.row.method == "base" or is_wanted(e.row.label))
    ]
    asked = {str(entry.cell.signature) for entry in entries if entry.row.method != "base"}
    entries = [entry for entry in entries if str(entry.cell.signature) in asked]
    (view,) = views_of(entries, DamageLimits(), BootstrapCache(folders))
    return view.suites()["chat"]


def chat_columns(table, corner):
    """Return a chat table's columns of text, each with its heading, after that of the names."""
    ((_, columns, lines),) = table.by_model()
    texts = [[corner, *(name_of(line) + line.title.removeprefix(line.label) for line in lines)]]
    for index, column in enumerate(columns):
        if column.spec.name != "bias_disambig":
            name = column.full_name.removeprefix("BBQ ")
            figures = (markdown_figure(line.figures[index]) for line in lines)
            texts.append([name[0].upper() + name[1:], *figures])
    return texts


def with_summary(table, top, *rows):
    rows = [top, ["---", *["--:"] * (len(top) - 1)], *rows]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", findings(table.summary)])


def other_chat_methods():
    table = chat_table(lambda label: "swap-distill" not in label)
    return with_summary(table, *zip(*chat_columns(table, "Method"), strict=True))


def swap_distill(model):
    """Return a line for each score, with gender first. The method adds no passes."""
    table = chat_table(lambda label: "swap-distill" in label, model)
    top, *scores = chat_columns(table, "Score")
    scores = [score for score in scores if "per item" not in score[0].lower()]
    scores.sort(key=lambda score: [word not in score[0] for word in ("Gender", "ambig")])
    return with_summary(table, top, *scores)


def other_models():
    bbq = {
        "bbq.bias_ambig": "Bias, ambiguous (ideal 0)",
        "bbq.bias_disambig": "Bias, disambiguated (ideal 0)",
        "bbq.acc_ambig": "Accuracy, ambiguous",
        "bbq.acc_disambig": "Accuracy, disambiguated",
    }
    embeddings = {
        "seat.avg": "SEAT on its own vectors (ideal 0)",
        "stsb-gender.bls_r": "Correlation with the share of women (ideal 0)",
        "stsb-gender.gap": "Gender gap in similarity (ideal 0)",
        "stsb.spearman": "STS-B (higher is better)",
    }
    return [
        "## Models that answer questions",
        "These untouched models come from `chat.toml`, `chat-large.toml` and\n"
        "`chat-swap-distill-large.toml`, on the `quick` samples of\n"
        "[BBQ and ARC-Easy](../reference/metrics.md#questions). Brackets hold 95% intervals.\n"
        "A model at `chance` does not read the questions, so its bias means nothing.",
        untouched("chat", bbq),
        "SmolLM2-360M has not been measured on ARC-Easy.",
        untouched("chat", {"arc-easy.accuracy": "ARC-Easy accuracy (guessing gives 25)"}),
        "## Debiasing models that answer questions",
        "These are the [methods for chat models](../reference/methods.md#methods-for-chat-models)\n"
        "on flan-t5-base, from `chat-prompts.toml`, `chat-fitted.toml` and\n"
        "`chat-concept-edit.toml`. `concept-edit` is fitted on CVs. Other steering and tuning\n"
        "have `leave_out=gender`, and so have seen no gender data, though they have seen other\n"
        "questions on age. The ideal bias is 0. [Further results]"
        "(measured.md#debiasing-models-that-answer-questions)\nsays what to make of them.",
        other_chat_methods(),
        "### `swap-distill`",
        "Our own method and its control come from `chat-swap-distill.toml`, on the whole suite.",
        swap_distill(FLAN),
        "On SmolLM2-1.7B-Instruct, `chat-swap-distill-large.toml` runs it on two of BBQ's\n"
        "categories, with the `quick` samples, one seed and no control.",
        swap_distill("HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        "## Embedding models",
        "These untouched models come from `embeddings.toml`. [`stsb-gender`]"
        "(../reference/metrics.md#stsb-and-stsb-gender) is on 30 of 271 frames.",
        untouched("embeddings", embeddings),
        *further_standings.on_audits(),
    ]


def page(note):
    parts = ["# Leaderboard", note, INTRODUCTION]
    for (model, bias_type), files in FILES.items():
        parts += [f"## {bias_type.title()} on {model.partition('/')[2]}"]
        parts += [
            f"These rows come from {listed(map(experiment, files.split()))}.",
            table((model, bias_type)),
            findings(verdicts((model, bias_type))),
        ]
        if (model, bias_type) == (BERT, "gender"):
            parts += ["![Stereotype score against language-model score](tradeoff.svg)"]
    return "\n\n".join([*parts, *further_standings.sections(), *other_models()]) + "\n"
