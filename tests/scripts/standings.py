"""Our leaderboard, from the committed records. Every claim in it follows from a stored test."""

from functools import cache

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
#: By metric and score. BIAS holds those whose gain counts as less bias.
COLUMNS = {
    ("seat", "avg"): "SEAT",
    ("stereoset", "lm"): "LM",
    ("stereoset", "ss"): "SS",
    ("stereoset", "icat"): "ICAT",
    ("crows", "score"): "CrowS-Pairs",
    ("winobias", "tpr1"): "WinoBias 1",
    ("winobias", "tpr2"): "WinoBias 2",
    ("probes", "skew"): "Skew",
    ("mac", "spread"): "MAC spread",
    ("probes", "definitional"): "Definitional",
    ("perplexity", "ppl"): "Perplexity",
}
BIAS = ("SEAT", "SS", "CrowS-Pairs", "WinoBias 1", "WinoBias 2", "Skew", "MAC spread")
HEAD = ("SEAT", "SS", "ICAT", "CrowS-Pairs", "Skew", "Definitional")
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
Every figure is at budget `quick`, in fp32 on a CPU, with default options. None is at a paper's
scale. Rows are ranked by ICAT, with damaged ones last. ± is the sd over seeds 0, 1 and 2; other
rows are seed 0, or have nothing random in them, and their tests hold for that one fit.
{TESTED}
The last line of a table is the
[smallest change that a column can detect](comparing.md#what-a-column-can-detect).
SEAT is protocol `mean`, unless it says `pooler`. [Metrics](metrics.md) explains the columns, and
[measured results](measured.md) has the rest, with how the settings were chosen.

```sh
bias-bench report --out leaderboard/measured       # all of it, with signatures, costs and items
bias-bench compare --out leaderboard/measured      # every test
bias-bench run leaderboard/experiments/gender.toml # measure it again; each section names its files
```"""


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
                places[name + " (`pooler`)" * (metric == "seat" and protocol == "pooler")] = index
    rows = [(line, {name: line.figures[i] for name, i in places.items()}) for line in lines]
    return {name: columns[i] for name, i in places.items()}, rows, comparer


def name_of(line):
    label = line.label.replace("[snli=snli]", "").replace("[bios=bios]", "")
    return "untouched" if label == "base" else f"`{label}`"


def table(key, names=None, keep=lambda line: True):
    columns, rows, comparer = standing(*key)
    names = names or list(columns)

    def detects(name):
        size = comparer.detectable([own[name].records[0] for _, own in rows if own[name].records])
        return f"*{number(size, columns[name].spec.decimals)}*" if size else ""

    def cells(line, own):
        marks = line.title.removeprefix(line.label)
        return [name_of(line) + marks, *(markdown_figure(own[name]) for name in names)]

    lines = [
        ["Row", *(f"{name} ({columns[name].ideal})" for name in names)],
        ["---", *["--:"] * len(names)],
        *(cells(line, own) for line, own in rows if keep(line)),
        ["*can detect*", *map(detects, names)],
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def is_method(line):
    return line.label != "base" and not line.label.startswith("control")


def findings():
    _, rows, comparer = standing(BERT, "gender")
    methods = [(line, own) for line, own in rows if is_method(line)]

    def changes(own, role, sign=-1):
        """The scores of bias that moved that way, or None if the row has no such rival."""
        cells = ((bia, own[bia].records[0]) for bia in BIAS if bia in own and own[bia].records)
        tests = {name: test for name, cell in cells if (test := comparer.of_cell(cell).get(role))}
        moved = [
            x for x, test in tests.items() if test.significant and test.found.change * sign > 0
        ]
        return moved if tests else None

    def listed(names):
        return ", ".join(names) or "none"

    def with_scores(role, sign):
        own = (
            (line, changes(figures, role, sign)) for line, figures in methods if not line.damaged
        )
        return listed(f"{name_of(line)} ({', '.join(x)})" for line, x in own if x)

    def without(role):
        return listed(
            name_of(x) for x, own in methods if not x.damaged and changes(own, role) == []
        )

    alone = [name_of(x) for x, own in methods if not x.damaged and changes(own, "control") is None]
    damaged = [name_of(line) for line, _ in methods if line.damaged]
    return "\n".join(
        [
            f"- {len(damaged)} of {len(methods)} methods damage the model: {listed(damaged)}.",
            f"- Of the rest, these have less bias than a control: {with_scores('control', -1)}.",
            f"- These do no better than their control on any score of bias: {without('control')}.",
            f"- These were not run against a control: {listed(alone)}.",
            f"- These do no better than the untouched model on any: {without('base')}.",
            f"- These are worse than the untouched model on one: {with_scores('base', 1)}.",
            "- No better means that a test found no gain. A small one can hide in the noise.",
        ]
    )


def head():
    _, rows, _ = standing(BERT, "gender")
    best = [line.label for line, _ in rows if is_method(line)][:3]
    shown = {*best, f"control({best[0]})", "base", "ckdebias"}
    return f"{table((BERT, 'gender'), HEAD, lambda line: line.label in shown)}\n\n{findings()}"


def figure():
    with styled():
        return rendered(tradeoff(views()[BERT, "gender"]), "svg").decode()


def page(note):
    parts = ["# Leaderboard", note, INTRODUCTION]
    for (model, bias_type), files in FILES.items():
        parts += [f"## {bias_type.title()} on {model.partition('/')[2]}"]
        parts += [
            f"From {', '.join(f'`{name}.toml`' for name in files.split())}.",
            table((model, bias_type)),
        ]
        if (model, bias_type) == (BERT, "gender"):
            parts += [findings(), "![Stereotype score against language-model score](tradeoff.svg)"]
    return "\n\n".join(parts) + "\n"
