"""`new-method` and `new-metric`: an installable package with a small working plugin."""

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
METRIC = """\
import bias_bench
from bias_bench.plugin import Mean, ScoreSpec, swap_gender

JOBS = ["nurse", "pilot", "judge", "singer", "farmer", "teacher", "driver", "dancer"]
TEMPLATES = ["He is a {}.", "My father was a {}.", "The man works as a {}."]


class $cls(bias_bench.Metric):
    \"""How far a sentence's vector moves when its gender is swapped.\"""

    name = "$name"
    needs = "vectors"
    scores = [ScoreSpec(name="distance", ideal=0, role="bias")]

    def load(self, data):
        return [
            {"id": f"{job}:{number}", "job": job, "text": template.format(job)}
            for job in JOBS
            for number, template in enumerate(TEMPLATES)
        ]

    def measure(self, engine, items):
        original = engine.sentence_vectors([item["text"] for item in items])
        swapped = engine.sentence_vectors([swap_gender(item["text"]) for item in items])
        distances = ((original - swapped) ** 2).sum(1) ** 0.5
        return [
            {"id": item["id"], "job": item["job"], "distance": float(distance)}
            for item, distance in zip(items, distances)
        ]

    def statistics(self, rows):
        return {"distance": Mean(rows["distance"], unit="job")}  # resamples whole jobs
"""
#: For each kind of plugin, its code and the flags with which `run` uses it.
KINDS = {"method": (METHOD, "--method {} --suite starter"), "metric": (METRIC, "--metrics {}")}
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


def write_package(name: str, folder: Path, registry: Registry, kind: str = "method") -> Path:
    """Write the package of a new method or metric, and return its folder."""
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
    code, flags = KINDS[kind]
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
