import io
import json
from pathlib import Path

import pytest
from safetensors.torch import load_file

import bias_bench


def files():
    return {path for path in Path("results").rglob("*") if path.is_file()}


def weights():
    return sorted(Path("results/fits").glob("*.safetensors"))


@pytest.fixture
def run(bert, plugin):
    path = plugin()
    usual = {"model": bert, "metrics": "probes", "limit": 4, "plugins": path}
    return lambda method="mine", **flags: bias_bench.run(method, **usual | flags)


@pytest.mark.parametrize("command", [["remove", "mine"], ["prune", "--all"]])
def test_nothing_is_deleted_without_a_yes(run, cli, monkeypatch, command):
    run()
    before = files()
    for answer in ("", "n\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        status, out, _ = cli("store", *command)
        assert status == 1 and "mine on " in out and files() == before
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert cli("store", *command)[0] == 0 and not weights()


def test_a_removed_row_takes_only_its_own_files(run, cli):
    run(variants={"twin": {"method": "mine"}, "other": {"method": "mine", "push": 2}})
    listed = {row["label"]: row for row in json.loads(cli("store", "list", "--json")[1])}
    assert listed["other"]["weight_bytes"] == weights()[0].stat().st_size
    assert listed["base"]["weight_bytes"] == 0 < listed["base"]["bytes"]
    assert listed["mine"]["date"][:10] in cli("store", "list")[1]
    folder = bias_bench.ResultsFolder()
    assert len(folder.remove("twin")) == 1
    folder.remove("other")
    assert len(weights()) == 1 and len(list(Path("results/cells").iterdir())) == 4
    assert {cell["status"] for cell in run(dry_run=True).plan} == {"cached"}
    assert [row["label"] for row in folder.rows()] == ["base", "mine"]


def test_prune_spares_the_latest_versions_or_named_rows(run, plugin):
    run()
    (old,) = weights()
    plugin("backbone.model.cls.predictions.bias.data[::3] += self.options.push")
    run(variants={"other": {"method": "mine", "push": 2}})
    folder = bias_bench.ResultsFolder()
    assert folder.prune() == [old] and not folder.prune(old=True)
    assert len(folder.prune(keep="mine", all=True)) == 1
    assert [row["status"] for row in folder.rows() if row["weight_bytes"]] == ["latest"]


def test_a_pruned_fit_is_repeated_in_place_when_it_is_needed(run, plugin):
    flags = {"options": {"mine.push": 0.7}}
    records, (path,) = run(**flags).records, weights()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for need in (
        lambda: bias_bench.export("mine", "exported", plugins="mine.py"),
        lambda: run(metrics="probes:dev", **flags),
    ):
        bias_bench.ResultsFolder().prune(all=True)
        assert run(**flags).records == records and not weights()
        need()
        assert all(tensor.equal(tensors[name]) for name, tensor in load_file(path).items())
    bias_bench.ResultsFolder().prune(all=True)
    plugin("pass")
    with pytest.raises(bias_bench.InputError, match="its code or its training data has changed"):
        bias_bench.export("mine", "again", plugins="mine.py")


def test_a_pruned_control_is_exported(run):
    Path("corpus.txt").write_text("".join(f"He saw {count} of them.\n" for count in range(200)))
    run("dropout", options={"dropout.steps": 2, "dropout.corpus": "corpus.txt"}, control=True)
    bias_bench.ResultsFolder().prune(all=True)
    assert (bias_bench.export("control(dropout)", "out") / "config.json").is_file()


def test_a_fine_tuned_model_goes_with_its_row(run, bios_file):
    run(metrics="bios", data={"bios": bios_file}, limit=20)
    assert len(weights()) == 3
    bias_bench.ResultsFolder().remove("mine")
    assert len(weights()) == 1
