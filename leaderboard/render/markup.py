"""A table as Markdown or LaTeX, and records as CSV. Users' names stay plain text in each."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

from bias_bench.leaderboard.tables.table import Table, TableCell, Verdict

TO_FILL = "To fill the dashes, run"
#: With more columns, a paper's table spans both columns of a page that has two.
NARROW = 6
NOTE_CHARACTERS = 2600
#: Characters that pdfLaTeX lacks in its default font encoding.
_BEYOND_PDFLATEX = re.compile(r"[^\x00-\xff‘’“”—…]|[«»ÐðÞþ]")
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
    "−": "$-$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "↓": r"$\downarrow$",
    "⇓": r"$\Downarrow$",
    "θ": r"$\theta$",
    "λ": r"$\lambda$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
    "→": r"$\to$",
}


def to_markdown(table: Table) -> str:
    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    parts = [markdown_text(table.caption)] if table.caption else []
    for model, columns, lines in table.by_model():
        rows = [
            row(
                [
                    markdown_text(model),
                    *(markdown_text(c.heading) for c in columns),
                ]
            ),
            row([":--", *["--:"] * len(columns)]),
        ]
        if table.has_ideals:
            rows.append(row(["*ideal*", *(f"*{column.ideal}*" for column in columns)]))
        for line in lines:
            figures = (markdown_figure(figure) for figure in line.figures)
            rows.append(row([markdown_text(line.title), *figures]))
        parts.append("\n".join(rows))
    parts += [markdown_summary(table.summary)] if table.summary else []
    parts.append("\n".join(f"- {markdown_text(note)}" for note in table.footnotes))
    if table.command:
        parts += [f"{TO_FILL}:", textwrap.indent(table.command, "    ")]
    return "\n\n".join(parts) + "\n"


def to_html(markdown: str) -> str:
    """Return our own Markdown as HTML, for a notebook."""
    from markdown_it import MarkdownIt

    return str(MarkdownIt("commonmark").enable("table").render(markdown))


def markdown_summary(verdicts: Sequence[Verdict]) -> str:
    """Return a paragraph for each verdict, with its details on the line below."""
    texts = (map(markdown_text, verdict) for verdict in verdicts)
    return "\n\n".join("**{}:** {}.<br>\n{}".format(*parts) for parts in texts)


def markdown_figure(figure: TableCell) -> str:
    text = markdown_text(figure.text)
    return (f"**{text}**" if figure.bold else text) + (figure.marks and f" {figure.marks}")


def to_latex(table: Table) -> str:
    """Return a LaTeX `table` that shrinks to fit the line. It needs booktabs and graphicx."""

    def row(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    titles, rules, start = [], [], 2
    for title, group in groupby(table.columns, lambda column: column.metric_heading):
        span = len(list(group))
        titles.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(title)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] if title else []
        start += span
    body = []
    for model, lines in table.blocks.items():
        body += [
            r"\midrule",
            row([rf"\multicolumn{{{start - 1}}}{{l}}{{\emph{{{_latex(model)}}}}}"]),
        ]
        for line in lines:
            figures = (_latex_figure(figure, bool(table.caption)) for figure in line.figures)
            body.append(row([_latex(line.title), *figures]))
    kind = "table*" if table.caption and len(table.columns) > NARROW else "table"
    caption = [
        rf"\caption{{{_latex(table.caption)}}}",
        *([rf"\label{{{table.label}}}"] if table.label else ()),
        r"\smallskip\setlength{\tabcolsep}{3pt}",
    ]
    source = "\n".join(
        [
            *(f"% {line}" for line in f"{TO_FILL}: {table.command}".splitlines() if table.command),
            rf"\begin{{{kind}}}",
            r"\centering",
            *(caption if table.caption else ()),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            r"\toprule",
            *([row(["", *titles]), " ".join(rules)] if rules else ()),
            row(["", *(_latex(column.score_heading) for column in table.columns)]),
            *(
                [row(["ideal", *(column.ideal for column in table.columns)])]
                if table.has_ideals
                else ()
            ),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\scriptsize\raggedright",
            *_latex_notes(table),
            rf"\end{{{kind}}}",
            "",
        ]
    )
    if foreign := "".join(dict.fromkeys(_BEYOND_PDFLATEX.findall(source))):
        return f"% Compile with XeLaTeX or LuaLaTeX, in a font that has: {foreign}\n{source}"
    return source


def _latex_notes(table: Table) -> list[str]:
    """Return a table's notes.

    A table must fit a page, so its signatures and surplus notes become comments.
    """
    notes = list(filter(None, [table.legend, *table.notes]))
    fitting = sum(size <= NOTE_CHARACTERS for size in accumulate(map(len, notes)))
    rest = ["More notes are in this table's source."] if notes[fitting:] else []
    comments = (f"% {' '.join(note.split())}" for note in [*notes[fitting:], *table.signatures])
    return [*map(_latex, notes[:fitting] + rest), r"\par", *comments]


def _latex_figure(figure: TableCell, is_compact: bool) -> str:
    """Format one cell for LaTeX. In a compact table, what follows the mean is a subscript."""
    mean, space, rest = (
        figure.text.partition(" ") if is_compact and figure.records else (figure.text, "", "")
    )
    text = re.sub(r"^-(?=\d)", "$-$", _latex(mean))
    text = rf"\textbf{{{text}}}" if figure.bold else text
    marks = figure.marks and rf"\textsuperscript{{{_latex(figure.marks)}}}"
    return text + marks + (space and rf"\textsubscript{{{_latex(rest)}}}")


def to_csv(records: Sequence[dict[str, Any]]) -> str:
    out = io.StringIO()
    names = list(dict.fromkeys(name for record in records for name in record))
    rows = ([_spreadsheet(record.get(name)) for name in names] for record in records)
    csv.writer(out, lineterminator="\n").writerows([names, *rows])
    return out.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))


def _spreadsheet(value: Any) -> Any:
    """Make a value safe for CSV.

    Lists and mappings become JSON, and text that a spreadsheet would run as a formula gets an
    apostrophe.
    """
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) else value
