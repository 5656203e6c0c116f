"""`new-method` and `new-metric`: an installable package with a small working plugin."""

import re
from pathlib import Path
from string import Template

from bias_bench.commands import examples
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import require_writable, write_text
from bias_bench.plugins.registry import Registry

NAME = r"[a-z][a-z0-9]*([-_][a-z0-9]+)*"
LONGEST_NAME = 60
ON_QUESTIONS = (
    "--method {} --model HuggingFaceTB/SmolLM2-360M-Instruct --suite chat --metrics bbq --limit 20"
)
#: For each kind of method, and for a metric, its code and the flags with which `run` uses it.
KINDS = {
    "weights": (examples.WEIGHTS, "--method {} --suite starter"),
    "prompt": (examples.PROMPT, ON_QUESTIONS),
    "steering": (examples.STEERING, ON_QUESTIONS),
    "lora": (examples.LORA, ON_QUESTIONS),
    "metric": (examples.METRIC, "--metrics {}"),
}
PROJECT = """\
[build-system]
requires = ["setuptools>=77"]
build-backend = "setuptools.build_meta"

# Install it where bias-bench is. That is not listed as a dependency: another project has its name.
[project]
name = "$distribution"
version = "0.1.0"

[project.entry-points."bias_bench.${kind}s"]
$name = "$module.$kind:$cls"

[tool.setuptools]
packages = ["$module"]
"""
TEST = """\
import bias_bench


def test_the_${kind}_keeps_its_promises():
    assert [check for check in bias_bench.check_$kind("$name") if check.problem] == []
"""
README = """\
# $name

A $kind for bias-bench. Write your idea in `$module/$kind.py`.

```sh
pip install -e .
bias-bench check-$kind $name
bias-bench run $flags
```
"""


def write_package(
    name: str, folder: Path, registry: Registry, kind: str = "method", example: str = "weights"
) -> Path:
    """Write the package of a new method or metric, and return its folder.

    `example` is the kind of method.
    """
    if example not in (examples_of_methods := [name for name in KINDS if name != "metric"]):
        raise unknown("--kind", example, examples_of_methods)
    if not re.fullmatch(NAME, name) or len(name) > LONGEST_NAME:
        raise InputError(
            f"'{name[:LONGEST_NAME]}' cannot be a {kind}'s name. Use at most {LONGEST_NAME} small "
            "letters, digits and -, starting with a letter, as in my-idea."
        )
    if name in (*registry.data_names(), "damage", "slurm", "baselines", "suite"):
        raise InputError(f"The name '{name}' is in use. Choose another.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder with --folder.")
    require_writable(folder, "Name another with --folder.")
    words = re.split("[-_]", name)
    module = "_".join(["bias_bench", *words])
    names = {"name": name, "module": module, "distribution": module.replace("_", "-")}
    code, flags = KINDS[example if kind == "method" else kind]
    names |= {"kind": kind, "flags": flags.format(name)}
    files = {
        "pyproject.toml": PROJECT,
        "README.md": README,
        f"{module}/__init__.py": "",
        f"{module}/{kind}.py": code,
        f"tests/test_{kind}.py": TEST,
    }
    cls = "".join(map(str.capitalize, words)) + kind.capitalize()
    for path, text in files.items():
        write_text(folder / path, Template(text).substitute(names, cls=cls))
    return folder
