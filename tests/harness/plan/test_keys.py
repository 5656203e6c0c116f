"""What identifies stored work: a declared version, or the source of a plugin."""

import subprocess
import sys
from pathlib import Path

from bias_bench.models.methods.baselines.cda import Cda
from bias_bench.models.methods.baselines.dropout import Dropout
from bias_bench.plan.keys import method_id
from bias_bench.plan.released import RELEASED
from bias_bench.plugins.registry import Registry

SUBCLASS = """
from bias_bench.models.methods.baselines.cda import Cda
class Mine(Cda):
    name = "mine"
"""


def plugin_class(source):
    Path("mine.py").write_text(source)
    return Registry(["mine.py"]).methods.get("mine")


def test_a_raised_version_gives_another_identifier(monkeypatch):
    assert method_id(Dropout) == RELEASED["dropout", 1]
    monkeypatch.setattr(Dropout, "fit_version", 2)
    assert method_id(Dropout) == "dropout/2"


def test_a_subclass_follows_its_own_source_and_its_parents_version(monkeypatch):
    first = method_id(plugin_class(SUBCLASS))
    assert method_id(plugin_class(f"{SUBCLASS}  # A comment.")) == first
    edited = method_id(plugin_class(f"{SUBCLASS}    passes = 9"))
    monkeypatch.setattr(Cda, "fit_version", Cda.fit_version + 1)
    assert len({method_id(Cda), first, edited, method_id(plugin_class(SUBCLASS))}) == 4


def test_a_plugin_may_declare_a_version_too():
    assert method_id(plugin_class(f"{SUBCLASS}    fit_version = 3")) == "mine/3"


def test_a_plugin_of_one_file_keeps_the_hash_of_the_first_release():
    source = """import bias_bench
class Mine(bias_bench.Method):
    name = "mine"
    def fit(self, backbone, corpus, seed): ...
"""
    assert method_id(plugin_class(source))[:16] == "c0a956bb348e5bc4"


def test_hashing_a_subclass_loads_no_torch():
    Path("mine.py").write_text(SUBCLASS)
    code = "import sys, mine; from bias_bench.plan.keys import method_id; method_id(mine.Mine); "
    printed = subprocess.check_output(
        [sys.executable, "-c", code + "print('torch' in sys.modules)"]
    )
    assert printed.strip() == b"False"
