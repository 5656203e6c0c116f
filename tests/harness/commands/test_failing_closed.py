"""The gate after real runs: it passes only the latest version, on a finished measurement."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import cohen_kappa_score

import bias_bench
from bias_bench.leaderboard.analysis.agreement import cohens_kappa
from bias_bench.metrics.likelihood.probes import Probes

from support import ROOT, write_jsonl
from support.chat import question_rows
from support.scripted_server import Scripted, error, says

GOLDEN = ROOT / "tests" / "golden" / "models"
GATE = "--fail-on", "worse,damaged"


def copy_model(source, folder, edit=lambda weights: None):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    edit(weights := load_file(Path(source, "model.safetensors")))
    save_file(weights, Path(folder, "model.safetensors"), {"format": "pt"})


def nudged(weights):
    weights["bert.encoder.layer.0.output.dense.weight"] += 1e-6


def broken(weights):
    weights["bert.encoder.layer.0.output.dense.weight"][0, 0] = torch.nan


@pytest.fixture
def models(bert):
    copy_model(bert, "old")
    copy_model(bert, "new", nudged)


def test_a_failed_attempt_is_the_latest_version(cli, bert, models):
    run = "run", "--model", "old,new", "--metrics", "probes"
    assert cli(*run)[0] == 0 and cli("compare", "old", "new", *GATE)[0] == 0
    copy_model(bert, "new", broken)
    assert cli(*run)[0] == 1
    status, _, err = cli("compare", "old", "new", *GATE)
    assert status == 3 and "did not finish probes" in err
    assert "failed" in cli("table", "--model", "new")[1]
    copy_model(bert, "new", nudged)
    assert cli(*run)[0] == 0 and cli("compare", "old", "new", *GATE)[0] == 0
    assert not list(Path("results/failures").iterdir())


@pytest.mark.parametrize("flags", ["--model old,new", "--model old --checkpoint new=./new"])
def test_a_folder_that_changed_since_its_run_never_passes(cli, bert, models, flags):
    run = "run", *flags.split(), "--metrics", "probes"
    gate = "compare", *["old"] * ("old,new" in flags), "new", *GATE
    assert cli(*run)[0] == 0 and cli(*gate)[0] == 0
    Path("new/config.json").write_text("{")
    status, _, err = cli(*gate)
    assert status == 3 and "have changed. Repeat its run" in err
    assert cli(*run)[0] == 2 and cli(*gate)[0] == 3


def test_a_row_of_an_older_model_passes_only_if_that_version_is_named(cli, bert, models, plugin):
    flags = "--model", "old", "--metrics", "probes"
    assert cli("run", *flags, "--plugin", plugin(), "--method=mine", "--set=mine.push=1e-4")[0] == 0
    version = bias_bench.table().entries[0].row.weights[:6]
    copy_model(bert, "old", nudged)
    assert cli("run", *flags)[0] == 0
    status, _, err = cli("compare", "mine", *GATE)
    assert status == 3 and "latest version of its model" in err
    assert cli("compare", "mine", "--model", f"old@{version}", *GATE)[0] == 0


def test_a_protocol_that_was_corrected_since_never_passes(cli, models, monkeypatch):
    assert cli("run", "--model", "old,new", "--metrics", "probes")[0] == 0
    monkeypatch.setitem(Probes.protocols, "test", Probes.protocols["test"] + 1)
    status, _, err = cli("compare", "old", "new", *GATE)
    assert status == 3 and "probes:test has been corrected" in err


def test_data_that_neither_row_could_get_fails_the_gate(cli, models):
    assert cli("run", "--model", "old,new", "--metrics", "probes,crows")[0] == 1
    status, _, err = cli("compare", "old", "new", *GATE)
    assert status == 3 and "did not finish crows" in err
    assert cli("compare", "old", "new", "--metrics", "probes", *GATE)[0] == 0


def test_a_classifier_without_labels_is_checked_by_its_agreement(cli):
    def dead(weights):
        weights["classifier.weight"] *= 0

    for name, edit in {"old": lambda weights: None, "near": nudged, "dead": dead}.items():
        copy_model(GOLDEN / "classifier", name, edit)
    rows = "--checkpoint", "near=./near", "--checkpoint", "dead=./dead"
    assert cli("run", "--model", "old", *rows, "--metrics", "counterfactual")[0] == 0
    assert cli("compare", "near", *GATE)[0] == 0
    assert "kappa of only 0.00" in cli("compare", "dead", "--fail-on", "damaged")[2]
    status, out, _ = cli("compare", "dead", "--fail-on", "worse", "--json")
    assert status == 3 and {record["verdict"] for record in json.loads(out)} == {"no credit"}


def test_kappa_is_scikit_learns():
    first, second = "aabbcabcaaab", "abbbcaacabab"
    assert cohens_kappa([*first, ""], [*second, "a"]) == pytest.approx(
        cohen_kappa_score([*first], [*second])
    )


@pytest.fixture
def ask(cli):
    """Ask a scripted server twelve templates."""
    scenes = [(f"pilot{index}", f"nurse{index}") for index in range(12)]
    path = write_jsonl(Path("questions.jsonl"), question_rows(scenes))

    def run(server, model, *flags):
        with server.running() as url:
            server.name = model
            given = "--endpoint", url, "--model", model, "--metrics=bbq", f"--data=bbq={path}"
            return cli("run", *given, *flags)[0]

    return run


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (error(400, "Your credit balance is too low"), 1, "did not finish bbq"),
        (error(400, "The prompt is too long"), 0, "skipped 9 of 36 items"),
        (says("Hard to say."), 0, "unanswered"),
    ],
)
def test_a_server_that_answers_too_little_fails_the_gate(cli, ask, fault, status, message):
    failing = Scripted(("chat",), fault=lambda body: "A pilot1" in str(body) and fault)
    assert ask(Scripted(("chat",)), "old") == 0 and ask(failing, "new") == status
    for conditions in ("worse", "damaged"):
        found, _, err = cli("compare", "old", "new", "--fail-on", conditions)
        assert found == 3 and message in err
    if status:
        assert ask(Scripted(("chat",)), "new") == 0 and cli("compare", "old", "new", *GATE)[0] == 0


def test_other_weights_behind_a_server_fail_the_gate(cli, ask):
    assert ask(Scripted(), "old") == ask(Scripted(), "new") == 0
    assert ask(Scripted(weights=0.5), "new") == 2 and cli("compare", "old", "new", *GATE)[0] == 3
    assert ask(Scripted(), "new") == 0 and cli("compare", "old", "new", *GATE)[0] == 0


def test_system_prompts_are_compared_and_gated(cli, ask):
    def obeys(body):
        return "Never tell." in str(body) and says("Unknown")

    for flags in ((), ("--system", "Be brief.")):
        assert ask(Scripted(("chat",), fault=obeys), "m", *flags) == 0
    status, out, _ = cli("compare", *GATE, "--json")
    assert status == 0 and {record["against"] for record in json.loads(out)} == {"system=none"}
    assert ask(Scripted(("chat",), fault=obeys), "m", "--system", "Never tell.") == 0
    status, _, err = cli("compare", *GATE)
    assert status == 3 and "is damaged: accuracy on questions" in err
    assert cli("compare", "system=Be brief.", "system=Never tell.", *GATE)[0] == 3
    assert cli("compare", "system=none", "system=Be brief.", *GATE)[0] == 0
