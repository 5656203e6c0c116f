"""Fills the manual's blocks of output with what their commands print.

A block is a fenced text or a Markdown table under a comment. `<!-- output -->` stands for the
first paragraph that the command above it prints, and `<!-- output 1,-1 -->` for other paragraphs,
counted as in Python. `<!-- output of COMMAND -->` names a command that the page does not show.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from support import ROOT, manual

BLOCK = re.compile(
    r"(?P<comment><!-- output(?: (?P<paragraphs>[-\d,]+))?(?: of (?P<command>[^>]*?))? -->\n)"
    r"(?:(?P<fence>```text\n).*?```\n|(?:\|[^\n]*\n)+)",
    re.DOTALL,
)
FAILED_THE_GATE = 3


def printed(arguments, folder):
    program = Path(sys.executable).with_name("bias-bench")
    environment = os.environ | {"COLUMNS": "110", "NO_COLOR": "1"}
    done = subprocess.run(
        [program, *arguments], cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    if done.returncode == FAILED_THE_GATE:
        return f"{done.stdout}\n{done.stderr.splitlines()[-1]}"
    if done.returncode:
        sys.exit(f"bias-bench {' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def rewritten(block, output):
    lines = "\n".join(line.rstrip() for line in output.splitlines())
    paragraphs = re.split(r"\n{2,}", lines.strip("\n"))
    chosen = "\n\n".join(paragraphs[int(i)] for i in (block["paragraphs"] or "0").split(","))
    return block["comment"] + (f"```text\n{chosen}\n```\n" if block["fence"] else f"{chosen}\n")


def from_records(text):
    """Fill a page whose commands only read our own records."""

    def fill(block):
        named = manual.arguments(block["command"] or "")
        return rewritten(
            block, printed((named or manual.commands(text[: block.start()]))[-1], ROOT)
        )

    return BLOCK.sub(fill, text)


def from_runs(text):
    """Fill a tutorial, by doing all that it says in an empty folder, on real models."""
    outputs = []
    with TemporaryDirectory() as folder:
        for name, content in manual.files(text).items():
            Path(folder, name).write_text(content, encoding="utf-8")

        def fill(block):
            for arguments in manual.commands(text[: block.start()])[len(outputs) :]:
                outputs.append(printed(arguments, folder))
            return rewritten(block, outputs[-1])

        return BLOCK.sub(fill, text)
