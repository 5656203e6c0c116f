"""What is hashed is what runs: a plugin's helpers, its data files and what its `load` returns."""

import importlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import bias_bench
from bias_bench.core.content_hash import content_hash
from bias_bench.plan.keys import method_id
from bias_bench.plugins.registry import Registry

METHOD = """import importlib, pathlib, sys
import bias_bench
{opening}
class Mine(bias_bench.Method):
    name = "{name}"
    random = False
    def push(self):
        {inside}
        return PUSH
    def fit(self, backbone, corpus, seed):
        backbone.model.cls.predictions.bias.data[::2] += self.push()
        backbone.model.bert.embeddings.LayerNorm.bias.data[0] += 1
"""
BESIDE = "pathlib.Path(__file__).with_name"
#: The plugin's opening lines, a line inside a function, and its files. `{}` stands for the value.
LAYOUTS = {
    "module": ("from settings import PUSH", "", {"settings.py": "PUSH = {}"}),
    "lazy": ("", "from settings import PUSH", {"settings.py": "PUSH = {}"}),
    "dynamic": ("PUSH = importlib.import_module('knobs').PUSH", "", {"knobs.py": "PUSH = {}"}),
    "init": (
        "import lib.core\nPUSH = lib.PUSH",
        "",
        {"lib/__init__.py": "PUSH = {}", "lib/core.py": ""},
    ),
    "nested": (
        "import lib.core as core\nPUSH = core.PUSH",
        "",
        {"lib/core.py": "from config import PUSH", "config.py": "PUSH = {}"},
    ),
    "relative": (
        "from lib import PUSH",
        "",
        {"lib/__init__.py": "from .core import PUSH", "lib/core.py": "PUSH = {}"},
    ),
    "data": (f"PUSH = int({BESIDE}('push.txt').read_text())", "", {"push.txt": "{}"}),
    "helper's data": (
        "from settings import PUSH",
        "",
        {"settings.py": f"import pathlib\nPUSH = int({BESIDE}('n').read_text())", "n": "{}"},
    ),
}


def write_plugin(folder, layout, push, name="mine"):
    opening, inside, files = LAYOUTS[layout]
    texts = {file: text.format(push) for file, text in files.items()}
    texts["mine.py"] = METHOD.format(opening=opening, inside=inside, name=name)
    for file, text in texts.items():
        (path := Path(folder, file)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(folder, "mine.py")


def push_of(method):
    return method(method.Options(), "gender").push()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_plugin_has_its_own_helpers_and_an_edit_runs_under_a_new_key(layout):
    files = [write_plugin(name, layout, push, name) for name, push in (("a", 1), ("b", 2))]
    methods = Registry(files).methods
    assert [push_of(methods.get(name)) for name in "ab"] == [1, 2]
    before = method_id(methods.get("a"))
    edited = Registry([write_plugin("a", layout, 3, "a")]).methods.get("a")
    assert push_of(edited) == 3 and method_id(edited) != before == method_id(methods.get("a"))
    assert method_id(Registry([write_plugin("moved", layout, 1, "a")]).methods.get("a")) == before


def test_an_import_inside_a_function_runs_the_text_that_was_hashed():
    method = Registry([write_plugin("a", "lazy", 1)]).methods.get("mine")
    write_plugin("a", "lazy", 2)
    assert push_of(method) == 1


def test_a_file_or_folder_beside_a_plugin_hides_no_library():
    Path("numpy").mkdir()
    Path("json.py").write_text("1 / 0")
    opening = "import json, numpy\nPUSH = numpy.sum(json.loads('[1, 2]'))"
    Path("mine.py").write_text(METHOD.format(opening=opening, inside="", name="mine"))
    assert push_of(Registry(["mine.py"]).methods.get("mine")) == 3


@pytest.mark.slow
def test_other_processes_run_each_plugin_with_its_helpers(bert):
    files = [write_plugin(name, "lazy", push, name) for name, push in (("a", 1), ("b", 5))]
    flags = {"model": bert, "metrics": "probes", "limit": 4, "plugins": files}
    here, apart = (
        [record["value"] for record in bias_bench.run("a,b", **flags, **where).records]
        for where in ({}, {"jobs": 2, "out": "apart"})
    )
    assert apart == pytest.approx(here, abs=1e-4) and here[2] != here[4]


def test_a_module_that_python_imported_is_refused_once_it_is_edited(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("imported_rate.py").write_text("PUSH = 1")
    source = METHOD.format(opening="from imported_rate import PUSH", inside="", name="mine")
    Path("imported_method.py").write_text(source)
    before = method_id(method := importlib.import_module("imported_method").Mine)
    Path("imported_rate.py").write_text("PUSH = 22")
    with pytest.raises(bias_bench.InputError, match="imported_rate.py was edited after"):
        method_id(method)
    importlib.reload(sys.modules["imported_rate"])
    method = importlib.reload(sys.modules["imported_method"]).Mine
    assert push_of(method) == 22 and method_id(method) != before


@dataclass
class Corpus:
    files: list


@pytest.mark.parametrize("path", ["data", "data/words.txt"])
def test_a_path_is_hashed_by_its_content(path):
    Path("data").mkdir()
    hashes = []
    for text in ("nurse", "pilot", "nurse"):
        Path("data/words.txt").write_text(text)
        hashes.append(content_hash({"train": Corpus([Path(path)])}, "mine"))
    assert hashes[0] == hashes[2] != hashes[1]


def test_a_set_has_one_hash_in_every_process():
    code = "from bias_bench.plan.keys import content_hash; "
    code += "print(content_hash([set('abcdefgh'), {frozenset('xyz'), frozenset('uv')}], ''))"
    hashes = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(hashes) == 1


@pytest.mark.slow
def test_check_method_reports_a_file_that_only_the_fit_reads():
    Path("push.txt").write_text("1")
    inside = f"PUSH = int({BESIDE}('push.txt').read_text())"
    Path("mine.py").write_text(METHOD.format(opening="", inside=inside, name="mine"))
    findings = bias_bench.check_method("mine", plugins=["mine.py"])
    (problem,) = [finding.problem for finding in findings if finding.problem]
    assert "push.txt outside `load`" in problem
