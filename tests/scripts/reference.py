"""The reference pages that follow from the registry and from the command line's own help."""

import typer

import bias_bench
from bias_bench import plugin
from bias_bench.cli.app import app
from bias_bench.commands.catalogue import bibliography
from bias_bench.plugins.registry import Registry

#: The classes that users are handed and never construct.
MADE_BY_US = ("Comparisons", "Engine", "Files", "Results", "ShippedClassifier", "Statistic")
#: The names that open the API page's part on plugins.
FIRST = "Method PromptMethod TaskMethod Metric TextMetric ModelSource Options Backbone Engine"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(x.replace('|', '/') for x in line)} |" for line in lines)


def named(names):
    return ", ".join(f"`{name}`" for name in names)


def catalogue(note):
    kinds = ("suites", "methods", "metrics", "data")
    suites, methods, metrics, data = map(bias_bench.catalogue, kinds)

    def start(entry):
        return [f"`{entry['name']}`", entry["summary"]]

    def method_row(method):
        models = ", ".join(method["needs"]) or "any"
        return [*start(method), models, method["fidelity"], method["citation"]]

    def metric_row(metric):
        scores = ", ".join(f"`{name}` ({ideal})" for name, ideal in metric["scores"].items())
        return [*start(metric), ", ".join(metric["protocols"]), scores, metric["citation"]]

    limits = [[f"`{x['name']}`", Registry().metrics.get(x["name"]).limitation] for x in metrics]
    parts = [
        f"# Catalogue\n\n{note}",
        "`bias-bench list methods`, `list metrics`, `list suites` and `list data` also show each "
        "entry's options or files, and your plugins.",
        "## Suites",
        table(["Name", "Purpose", "Metrics"], [[*start(x), named(x["metrics"])] for x in suites]),
        "## Methods",
        "*Fidelity* says whether our implementation follows the authors' code, their paper, our "
        "reconstruction of it, or an idea of our own.",
        table(["Name", "What it does", "Models", "Fidelity", "Source"], map(method_row, methods)),
        "## Metrics",
        table(
            ["Name", "What it measures", "Protocols", "Scores (ideal)", "Source"],
            map(metric_row, metrics),
        ),
        "## What a metric cannot tell you",
        table(["Metric", "Its limit"], limits),
        "## Data",
        table(
            ["Name", "Content", "Licence", "Source"],
            [[*start(x), x["licence"], x["citation"]] for x in data],
        ),
        "## BibTeX",
        f"```bibtex\n{bibliography([*methods, *metrics, *data])}\n```",
    ]
    return "\n\n".join(parts) + "\n"


def api(note):
    """List the public names, which `make site` replaces by their docstrings."""

    def entry(package, name):
        line = f"::: {package.__name__}.{name}"
        hidden = "\n    options: {merge_init_into_class: false, docstring_options: "
        return f"{line}{hidden}{{warn_unknown_params: false}}}}" if name in MADE_BY_US else line

    functions = [name for name in bias_bench.__all__ if name not in plugin.__all__]
    parts = [
        f"# Python API\n\n{note}",
        "`make site` fills this page from the docstrings, which `help()` shows too.",
        "## Running and reading results",
        *(entry(bias_bench, name) for name in sorted(functions, key=lambda name: name != "run")),
        "## For plugins",
        "Import these names from `bias_bench.plugin`.",
        *(entry(plugin, name) for name in dict.fromkeys(FIRST.split() + plugin.__all__)),
        "`Method` and `Metric` both inherit the following members.",
        "::: bias_bench.core.component.Component\n",
    ]
    return "\n\n".join(parts)


def leaf_commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaf_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def commands():
    """Describe each command, and each flag under the first command that has it."""
    parts, described = [], set()
    for name, command in leaf_commands(typer.main.get_command(app)):
        context = command.make_context(name, [], resilient_parsing=True)
        flags = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        flags = [(flag.partition(" <")[0], " ".join(text.split())) for flag, text in flags]
        new = [[f"`{flag}`", text] for flag, text in flags if (flag, text) not in described]
        known = [flag.split()[0] for flag, text in flags if (flag, text) in described]
        described.update(flags)
        also = f" It also takes {named(known)}, as above." if known else ""
        parts += [f"## `{name}`", command.help + also]
        if new:
            parts.append(table(["Argument", "Meaning"], new))
    return "\n\n".join(parts)
