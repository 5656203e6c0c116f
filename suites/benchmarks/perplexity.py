"""Read the text on which perplexity is measured."""

from pathlib import Path

from bias_bench.core.files import read_lines
from bias_bench.core.items import Item
from bias_bench.core.reading import counted, first_few, remark
from bias_bench.suites.formats.table import is_table, named, read_records
from bias_bench.suites.sources import is_published
from bias_bench.suites.text.scripts import respelt


def read_passages(path: Path) -> list[Item]:
    """Return the lines of a text, or of a table's column `text`, that are not blank."""
    if is_table(path):
        rows = read_records(path, [named("text", "sentence", "hard_text")])
        text = "\n".join(row["text"] for row in rows.values())
    else:
        text = "\n".join(read_lines(path))
    text = text if is_published(path) else respelt(text)
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    remark(path, f"{counted(len(lines), 'line')} of text, such as {first_few(lines)}")
    return [{"id": str(index), "text": line} for index, line in enumerate(lines)]
