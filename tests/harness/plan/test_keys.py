"""What identifies stored work: a declared version, or the source of a plugin."""

import subprocess
import sys
from pathlib import Path

import pytest

import bias_bench
from bias_bench.models.methods.baselines.cda import Cda
from bias_bench.plan.keys import code_id
from bias_bench.plan.released import LATER_PYTHONS, RELEASED
from bias_bench.registry import Registry

SUBCLASS = """
from bias_bench.models.methods.baselines.cda import Cda
class Mine(Cda):
    name = "mine"
"""


def plugin_class(source):
    Path("mine.py").write_text(source)
    return Registry(["mine.py"]).methods.get("mine")


def test_a_raised_version_gives_another_identifier(monkeypatch):
    monkeypatch.setattr(Cda, "fit_version", 1)
    assert code_id(Cda) == RELEASED["cda", 1]
    monkeypatch.setattr(Cda, "fit_version", 2)
    assert code_id(Cda) == "cda/2"


def test_a_subclass_follows_its_own_source_and_its_parents_version(monkeypatch):
    first = code_id(plugin_class(SUBCLASS))
    assert code_id(plugin_class(f"{SUBCLASS}  # A comment.")) == first
    edited = code_id(plugin_class(f"{SUBCLASS}    passes = 9"))
    monkeypatch.setattr(Cda, "fit_version", Cda.fit_version + 1)
    assert len({code_id(Cda), first, edited, code_id(plugin_class(SUBCLASS))}) == 4


def test_a_plugin_may_declare_a_version_too():
    assert code_id(plugin_class(f"{SUBCLASS}    fit_version = 3")) == "mine/3"


def test_a_plugin_of_one_file_keeps_the_hash_of_the_first_release():
    source = """import bias_bench
class Mine(bias_bench.Method):
    name = "mine"
    def fit(self, backbone, corpus, seed): ...
"""
    assert code_id(plugin_class(source))[:16] == "c0a956bb348e5bc4"


def test_hashing_a_subclass_loads_no_torch():
    Path("mine.py").write_text(SUBCLASS)
    code = "import sys, mine; from bias_bench.plan.keys import code_id; code_id(mine.Mine); "
    printed = subprocess.check_output(
        [sys.executable, "-c", code + "print('torch' in sys.modules)"]
    )
    assert printed.strip() == b"False"


@pytest.mark.parametrize("name", ["dropout", "matched-control"])
def test_a_store_from_a_later_python_keeps_its_work(name, bert, baseline_data, monkeypatch):
    def run(**flags):
        flags |= {"data": {"corpus": baseline_data["corpus"]}, "options": {"dropout.steps": 1}}
        return bias_bench.run(
            "dropout", model=bert, metrics="probes", limit=2, control=True, **flags
        )

    with monkeypatch.context() as later_python:
        later_python.setitem(RELEASED, (name, 1), LATER_PYTHONS[name, 1])
        stored = run().records
    assert {cell["status"] for cell in run(dry_run=True).plan} == {"cached"}
    assert run().records == stored
    assert run(out="fresh").records[-1]["fit"] != stored[-1]["fit"]
