"""A table as Markdown or LaTeX, and records as CSV. Users' names stay plain text in each."""

import csv
import io
import json
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from bias_bench.leaderboard.table import Table

LEGEND = "Bold is nearest the ideal among undamaged rows."
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}\allowbreak{}",
    # After \\ or a rule, LaTeX would read these as the start of an argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
    "θ": r"$\theta$",
}


def to_markdown(table: Table) -> str:
    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    parts = []
    for model, columns, lines in table.by_model():
        rows = [
            row(
                [
                    markdown_text(model),
                    *(markdown_text(f"{c.title} {c.spec.name}") for c in columns),
                ]
            ),
            row([":--", *["--:"] * len(columns)]),
            row(["*ideal*", *(f"*{column.ideal}*" for column in columns)]),
        ]
        for line in lines:
            figures = (f"**{one.text}**" if one.bold else one.text for one in line.figures)
            rows.append(row([markdown_text(line.title), *figures]))
        parts.append("\n".join(rows))
    parts.append(
        "\n".join(f"- {markdown_text(note)}" for note in [LEGEND, *table.notes, *table.signatures])
    )
    return "\n\n".join(parts) + "\n"


def to_latex(table: Table) -> str:
    """A `table` environment that needs booktabs and graphicx. It shrinks to fit the line."""

    def row(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    titles, rules, start = [], [], 2
    for title, group in groupby(table.columns, lambda column: column.title):
        span = len(list(group))
        titles.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(title)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    body = []
    for model, lines in table.blocks.items():
        body += [
            r"\midrule",
            row([rf"\multicolumn{{{start - 1}}}{{l}}{{\emph{{{_latex(model)}}}}}"]),
        ]
        for line in lines:
            texts = [
                (one.bold, re.sub(r"^-(?=\d)", "$-$", _latex(one.text))) for one in line.figures
            ]
            figures = (rf"\textbf{{{text}}}" if bold else text for bold, text in texts)
            body.append(row([_latex(line.title), *figures]))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            r"\toprule",
            row(["", *titles]),
            " ".join(rules),
            row(["", *(_latex(column.spec.name) for column in table.columns)]),
            row(["ideal", *(column.ideal for column in table.columns)]),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\scriptsize\raggedright",
            *(rf"{_latex(note)}\par" for note in [LEGEND, *table.notes, *table.signatures]),
            r"\end{table}",
            "",
        ]
    )


def to_csv(records: Sequence[dict[str, Any]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([records[0], *(map(_spreadsheet, record.values()) for record in records)])
    return out.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))


def _spreadsheet(value: Any) -> Any:
    """Lists and mappings become JSON. Text that a spreadsheet would run gets an apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) else value
