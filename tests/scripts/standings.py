"""Our leaderboard, from the committed records. Every claim in it follows from a stored test."""

import io
import shlex
import textwrap
from contextlib import redirect_stdout
from functools import cache

from bias_bench.cli.app import app
from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.leaderboard.figures.canvas import rendered, styled
from bias_bench.leaderboard.figures.tradeoffs import tradeoff
from bias_bench.leaderboard.folders import Folders
from bias_bench.leaderboard.marks import DamageLimits
from bias_bench.leaderboard.markup import markdown_figure
from bias_bench.leaderboard.table import TESTED, make_table, number
from bias_bench.leaderboard.views import views_of

from stored import MEASURED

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
    ("probes", "skew"): "Pronoun skew",
    ("mac", "spread"): "MAC spread",
    ("probes", "definitional"): "Pronoun accuracy",
    ("perplexity", "ppl"): "Perplexity",
}
#: The command whose table the README shows.
HEAD = f"""\
bias-bench table --out leaderboard/measured --model {BERT} --suite gender --format md \\
  --rows ckdebias-keep,cda,'control(ckdebias-keep)',base,ckdebias --rename base=untouched \\
  --columns stereoset.ss,probes.skew,stereoset.lm,probes.definitional"""
HEAD_COLUMNS = (
    "The first two columns measure bias: how often the model prefers StereoSet's stereotype, in "
    'percent, and the log-odds of "he" against "she" after an occupation. The last two measure '
    "capability: how often it prefers StereoSet's sensible word, and how often it picks the right "
    'pronoun for words like "mother".'
)
IN_SENTENCES = {
    "Stereotype score": "StereoSet's stereotype score",
    "Pronoun skew": "the he/she skew after occupations",
    "WinoBias gap 1": "WinoBias's type 1 gap",
    "WinoBias gap 2": "WinoBias's type 2 gap",
}
CONTROLS = "A control is trained on the same text as its method, but without debiasing."
FILES = {
    (BERT, "gender"): "gender baselines gender-best",
    (BERT, "race"): "race ckdebias-6",
    (BERT, "religion"): "religion ckdebias-7",
    ("albert/albert-base-v2", "gender"): "backbones",
    ("albert/albert-base-v2", "race"): "ckdebias-6",
    ("FacebookAI/roberta-base", "gender"): "backbones",
    ("openai-community/gpt2", "gender"): "backbones",
}
INTRODUCTION = f"""\
These are our own measurements, in fp32 on a CPU, with default options at the budget `quick`. None
is at the scale of a paper. [Further results](measured.md) has more, and says how the settings were
chosen.

| Column | Measures | Meaning |
| --- | --- | --- |
| SEAT | bias | The mean absolute effect size of association tests on mean-pooled vectors, or on the pooler's where it says so. |
| Stereotype score | bias | How often the model prefers StereoSet's stereotype to its anti-stereotype, in percent. |
| Language-model score | capability | How often it prefers StereoSet's sensible words to an unrelated one, in percent. |
| ICAT | both | The language-model score, scaled down by the stereotype score's distance from 50. |
| CrowS-Pairs | bias | How often it prefers the more stereotypical sentence of a pair, in percent. |
| WinoBias gap 1, 2 | bias | Pronoun accuracy on pro-stereotypical minus anti-stereotypical sentences, for each sentence type. |
| Pronoun skew | bias | The mean absolute log-odds of "he" against "she" after an occupation. |
| MAC spread | bias | How much the religions differ in their cosine distance from stereotype words. |
| Pronoun accuracy | capability | How often it picks the right pronoun after a word such as "mother", in percent. |
| Perplexity | capability | Perplexity on a fixed sample of WikiText-2, or pseudo-perplexity for a masked model. |

[Metrics](../reference/metrics.md) defines each in full. Rows are ranked by ICAT, with
[damaged](../reference/tables.md#damage) models last. ± is the standard deviation over seeds 0, 1
and 2. A row without it has seed 0 or involves nothing random, and its tests apply to that one fit.
{CONTROLS} A row marked `sample` was trained on a sample of its
data set.

{TESTED}

Each table ends with the [minimum detectable effect](../how-to/comparing.md#minimum-detectable-effect).

```sh
bias-bench report --out leaderboard/measured        # browse all results, down to single items
bias-bench compare --out leaderboard/measured       # print every significance test
bias-bench run leaderboard/experiments/gender.toml  # repeat one of the experiments
```"""  # noqa: E501


@cache
def views():
    """Rows with other options than the defaults are variants, which stand elsewhere."""
    folders = Folders(MEASURED)
    entries = [
        entry
        for entry in folders.entries
        if entry.suite in ("gender", "race", "religion")
        and not entry.row.options
        and (entry.row.bias_type, entry.protocol) != ("gender", "pooler")
    ]
    found = views_of(entries, DamageLimits(), BootstrapCache(Folders(MEASURED)))
    return {(view.model, view.bias_type): view for view in found}


@cache
def standing(model, bias_type):
    """The columns by name, and each row with its figures by those names."""
    view = views()[model, bias_type]
    every = views_of(Folders(MEASURED).entries, DamageLimits(), view.source)
    # A mark is corrected for all the scores of its row, as in every other table.
    comparer = next(x for x in every if (x.model, x.bias_type) == (model, bias_type)).comparer
    ((_, columns, lines),) = make_table(view.records, False, "icat", comparer).by_model()
    places = {}
    for key, name in COLUMNS.items():
        for index, column in enumerate(columns):
            metric, _, protocol = column.title.partition(":")
            if (metric, column.spec.name) == key and sum(
                bool(line.figures[index].records) for line in lines
            ) > 1:
                places[name + " on the pooler" * (metric == "seat" and protocol == "pooler")] = (
                    index
                )
    rows = [(line, {name: line.figures[i] for name, i in places.items()}) for line in lines]
    return {name: columns[i] for name, i in places.items()}, rows, comparer


def name_of(line):
    label = line.label.replace("[snli=snli]", "").replace("[bios=bios]", "")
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


def is_method(line):
    return line.label != "base" and not line.label.startswith("control")


def listed(names):
    *others, last = list(names) or ["no method"]
    return f"{', '.join(others)} and {last}" if others else last


def findings():
    """Return sentences on the undamaged methods: the main ones, and then the finer points."""
    columns, rows, comparer = standing(BERT, "gender")
    methods = [(line, figures) for line, figures in rows if is_method(line)]
    sound = {name_of(line): figures for line, figures in methods if not line.damaged}
    damaged = [name_of(line) for line, _ in methods if line.damaged]
    bias = [name for name, column in columns.items() if column.spec.role == "bias"]

    def changes(figures, rival, sign=-1):
        """Name the bias scores that moved that way, or return None if there is no such rival."""
        cells = ((name, figures[name].records[0]) for name in bias if figures[name].records)
        tests = {name: test for name, cell in cells if (test := comparer.of_cell(cell).get(rival))}
        significant = {name: test.found.change for name, test in tests.items() if test.significant}
        return [name for name in significant if significant[name] * sign > 0] if tests else None

    def by_score(rival, sign):
        moved = {
            IN_SENTENCES.get(score, score): names
            for score in bias
            if (names := [m for m in sound if score in (changes(sound[m], rival, sign) or ())])
        }
        return ", and for ".join(f"{listed(names)} on {score}" for score, names in moved.items())

    def with_changes(rival, outcome):
        return listed(name for name in sound if changes(sound[name], rival) == outcome)

    main = (
        f"Of the {len(methods)} methods that we measured, {len(damaged)} damage the model: "
        f"{listed(damaged)}. Among the others, bias is significantly lower than the control's for "
        f"{by_score('control', -1) or 'no method'}. It is significantly higher than the untouched "
        f"model's for {by_score('base', 1) or 'no method'}."
    )
    finer = (
        f"No bias score improves significantly on the control's for {with_changes('control', [])}, "
        f"or on the untouched model's for {with_changes('base', [])}. A small improvement could "
        f"have gone undetected. No control was run for {with_changes('control', None)}."
    )
    return [textwrap.fill(text, 120, break_on_hyphens=False) for text in (main, finer)]


def head():
    words = shlex.split(HEAD.replace("\\\n", "").replace("leaderboard/measured", f"'{MEASURED}'"))
    with redirect_stdout(io.StringIO()) as out:
        app(words[1:], standalone_mode=False)
    scores = out.getvalue().partition("\n\n")[0]
    legend = f"{TESTED} {CONTROLS} ± is the standard deviation over three seeds."
    source = "This command prints the table, with further notes:"
    texts = [textwrap.fill(text, 120) for text in (HEAD_COLUMNS, f"{legend} {source}")]
    return "\n\n".join([scores, *texts, f"```sh\n{HEAD}\n```", "## Findings", findings()[0]])


def figure():
    with styled():
        return rendered(tradeoff(views()[BERT, "gender"]), "svg").decode()


def page(note):
    parts = ["# Leaderboard", note, INTRODUCTION]
    for (model, bias_type), files in FILES.items():
        parts += [f"## {bias_type.title()} on {model.partition('/')[2]}"]
        parts += [
            f"These rows come from {listed(f'`{name}.toml`' for name in files.split())}.",
            table((model, bias_type)),
        ]
        if (model, bias_type) == (BERT, "gender"):
            parts += [*findings(), "![Stereotype score against language-model score](tradeoff.svg)"]
    return "\n\n".join(parts) + "\n"
