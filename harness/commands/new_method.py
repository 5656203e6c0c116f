"""`new-method`: an installable package that holds a small working method and its test."""

import re
from pathlib import Path
from string import Template

from bias_bench.core.errors import InputError
from bias_bench.core.files import require_writable, write_text
from bias_bench.registry import Registry

NAME = r"[a-z][a-z0-9]*([-_][a-z0-9]+)*"
LONGEST_NAME = 60
METHOD = """\
import bias_bench


class $cls(bias_bench.Method):
    \"""Pull the embeddings of "he" and "she" towards their mean.\"""

    name = "$name"
    random = False  # True if `fit` draws random numbers

    class Options(bias_bench.Options):
        strength: float = 0.5  # --set $name.strength=0.8

    def fit(self, backbone, corpus, seed):
        ids = list(backbone.tokens.word_pieces("he she"))
        table = backbone.model.get_input_embeddings().weight.data
        table[ids] = table[ids].lerp(table[ids].mean(0), self.options.strength)
"""
PROJECT = """\
[build-system]
requires = ["setuptools>=77"]
build-backend = "setuptools.build_meta"

# Install it where bias-bench is. That is not listed as a dependency: another project has its name.
[project]
name = "$distribution"
version = "0.1.0"

[project.entry-points."bias_bench.methods"]
$name = "$module.method:$cls"

[tool.setuptools]
packages = ["$module"]
"""
TEST = """\
import bias_bench


def test_the_method_keeps_its_promises():
    assert [check for check in bias_bench.check_method("$name") if check.problem] == []
"""
README = """\
# $name

A method for bias-bench. Write your idea in `$module/method.py`.

```sh
pip install -e .
bias-bench check-method $name
bias-bench run --method $name --suite starter
```
"""


def write_package(name: str, folder: Path, registry: Registry) -> Path:
    if not re.fullmatch(NAME, name) or len(name) > LONGEST_NAME:
        raise InputError(
            f"'{name[:LONGEST_NAME]}' cannot be a method's name. Use at most {LONGEST_NAME} small "
            "letters, digits and -, starting with a letter, as in my-idea."
        )
    if name in (*registry.data_names(), "damage", "slurm", "baselines"):
        raise InputError(f"The name '{name}' is in use. Choose another.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder with --folder.")
    require_writable(folder, "Name another with --folder.")
    words = re.split("[-_]", name)
    module = "_".join(["bias_bench", *words])
    names = {"name": name, "module": module, "distribution": module.replace("_", "-")}
    files = {
        "pyproject.toml": PROJECT,
        "README.md": README,
        f"{module}/__init__.py": "",
        f"{module}/method.py": METHOD,
        "tests/test_method.py": TEST,
    }
    cls = "".join(map(str.capitalize, words)) + "Method"
    for path, text in files.items():
        write_text(folder / path, Template(text).substitute(names, cls=cls))
    return folder
