"""Reads the manual's examples, for the tests and for `make docs`."""

import re
import shlex

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
#: A comment that names a file, above the block that a reader would save under that name.
FILE = re.compile(r"<!-- file: (?P<name>\S+) -->\n```\w+\n(?P<content>.*?)```", re.DOTALL)
SCRIPT = re.compile(r"```sh\n(.*?)```", re.DOTALL)


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def section(name, heading):
    return page(name).split(f"# {heading}\n")[1].split("\n##")[0]


def files(text):
    """Return the content of each example file in a text, by its name."""
    return dict(FILE.findall(text))


def arguments(script):
    """Return the arguments of each call of bias-bench in a shell script."""
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())
    calls = [words[words.index("bias-bench") + 1 :] for words in lines if "bias-bench" in words]
    return [words for words in calls if words != ["--install-completion"]]


def commands(text):
    """Return the arguments of each call of bias-bench in a text's shell blocks."""
    return arguments("".join(SCRIPT.findall(text)))
