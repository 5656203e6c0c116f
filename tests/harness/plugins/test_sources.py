"""A plugin can add a place where models run, and the harness needs no other change."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bias_bench
from bias_bench import InputError
from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import as_info
from bias_bench.models.engine.asking import NEEDS_WEIGHTS, RemoteEngine
from bias_bench.models.engine.engine import Engine

from support import plain_source
from support.scripted_server import Scripted


@pytest.fixture
def flags(chat_data):
    shutil.copy(plain_source.__file__, "plain.py")
    return {"suite": "chat", "data": {"bbq": chat_data["bbq"]}, "plugins": "plain.py", "limit": 6}


def test_the_example_is_short():
    assert len(Path(plain_source.__file__).read_text().splitlines()) < 80


@pytest.mark.parametrize("protocol", ["letter", "reply"])
def test_it_measures_what_the_built_in_source_does(small_chat, flags, protocol):
    flags |= {"metrics": f"bbq:{protocol}", "options": {"model.system": "Be fair."}}
    models = [str(small_chat), f"plain:{small_chat}"]
    results = bias_bench.run("instruct", model=models, **flags)
    assert not results.failed
    by_model = [[entry for entry in results.entries if entry.row.model == name] for name in models]
    assert [entry.row.label for entry in by_model[1]] == ["base", "instruct"]
    for ours, theirs in zip(*by_model, strict=True):
        assert ours.cell.signature == theirs.cell.signature and ours.key != theirs.key
        rows = [results.items({"cell": entry.key}) for entry in (ours, theirs)]
        assert rows[0]["outcome"].equals(rows[1]["outcome"])
        numbers = (frame.select_dtypes("number").to_numpy(float) for frame in rows)
        np.testing.assert_allclose(*numbers, atol=1e-4)


def test_its_cells_are_reused_until_its_code_changes(small_chat, flags):
    def statuses():
        return {cell["status"] for cell in bias_bench.run(dry_run=True, **flags).plan}

    flags |= {"model": f"plain:{small_chat}", "metrics": "bbq:letter"}
    (cell,) = bias_bench.run(dry_run=True, **flags).plan
    assert cell["seconds"] is None and cell["prompt"].startswith("user: ")
    bias_bench.run(**flags)
    assert statuses() == {"cached"}
    Path("plain.py").write_text(Path("plain.py").read_text() + "EDITED = True\n")
    assert statuses() == {"not run yet"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "plian:x"}, "Unknown source 'plian'. Did you mean 'plain'"),
        ({"method": "dropout"}, "needs access to the model's weights"),
        ({"options": {"model.dtype": "bf16"}}, "chooses its own precision"),
        ({"options": {"model.thinking": "on"}}, "Nothing in this run reads --thinking"),
    ],
)
def test_what_a_source_cannot_do_is_refused(small_chat, flags, baseline_data, changes, cause):
    flags |= {"model": f"plain:{small_chat}", "metrics": "bbq:letter"} | changes
    if "method" in changes:
        flags["data"] |= {"corpus": baseline_data["corpus"]}
    with pytest.raises(InputError, match=cause):
        bias_bench.run(**flags)


def test_a_typo_is_an_error_and_a_need_for_weights_is_not_applicable(backbone):
    remote = RemoteEngine(Backend(as_info("endpoint")))
    with pytest.raises(AttributeError, match="respnod"):
        _ = remote.respnod
    with pytest.raises(bias_bench.NotApplicable, match="needs a model on this machine"):
        _ = remote.log_probs
    only_local = {name for name in {*dir(Engine(backbone))} - {*dir(remote)} if name[0] != "_"}
    assert only_local - {"unknown_share"} == set(NEEDS_WEIGHTS)


@pytest.mark.integration
def test_a_run_on_an_endpoint_loads_no_torch(chat_data):
    with Scripted().running() as url:
        words = ["run", "--endpoint", url, "--model", "m", "--method", "instruct"]
        words += ["--metrics", "bbq", "--data", f"bbq={chat_data['bbq']}", "--limit", "4"]
        script = (
            "import atexit, sys\nfrom bias_bench.cli.app import main\n"
            "atexit.register(lambda: print({'torch', 'transformers'} & set(sys.modules)))\n"
            f"main({words})"
        )
        printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "instruct" in printed and printed.endswith("set()\n")
