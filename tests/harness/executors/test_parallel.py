"""Runs in several processes give what one process gives."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import bias_bench
from bias_bench.executors.options import SlurmOptions
from bias_bench.executors.slots import Resources, divide_machine
from bias_bench.leaderboard.store.store import Store

from support.scale import plan, rounded


@pytest.mark.integration
def test_jobs_give_the_records_of_one_process(
    cli, bert, bundle_file, bios_file, bold_folder, plugin
):
    body = "open('pids', 'a').write(f'{torch.os.getpid()} '); "
    body += "backbone.model.cls.predictions.bias.data[::2] += 1"
    arguments = plan(bert, bundle_file, bios_file, bold_folder, plugin(body))
    (status, parallel, _), (_, alone, _) = (
        cli(*arguments, "--jobs", 2),
        cli(*arguments, "--out", "one"),
    )
    assert status == 0 and rounded(parallel) == rounded(alone)
    assert rounded(cli("table", "--json")[1]) == rounded(alone)
    process, own = map(int, Path("pids").read_text().split())
    assert process != own == os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


@pytest.mark.slow
def test_a_method_that_fails_dies_or_is_edited_leaves_the_other_rows(bert, plugin, tmp_path):
    class Local(bias_bench.Method):
        name = "local"

        def fit(self, backbone, corpus, seed):
            if seed == 1:
                raise ValueError("a bug")
            if seed == 2:
                os.kill(os.getpid(), 9)
            backbone.model.cls.predictions.bias.data[::2] += 1

    # Its file changes after the plan is made, as it would while a job waits in a queue.
    path = plugin()
    edit = "def check_model(self, backbone): open(__file__, 'a').write('\\nEDITED = 1')"
    flags = {"metrics": "probes", "limit": 4, "seeds": "0,1,2", "jobs": 2}
    results = bias_bench.run("local,mine", model=bert, plugins=[Local, plugin(extra=edit)], **flags)
    reasons = {
        (record["label"], record["seed"]): record["reason"]
        for record in results.records
        if record["score"] == "skew"
    }
    assert results.failed and reasons["base", None] is reasons["local", 0] is None
    assert "a bug" in reasons["local", 1] and "was killed" in reasons["local", 2]
    assert "edited after this run began" in reasons["mine", 0] and "EDITED" in path.read_text()


@pytest.mark.slow
def test_two_processes_train_as_one_does(bert, bios_file):
    """The adversary sees the whole batch, and the classifier has a head outside the model."""

    def run(out, **flags):
        options = {"adversarial.steps": 4, "adversarial.lr": 1e-3, "adversarial.task_frozen": 1}
        flags |= {"metrics": "bios", "limit": 24, "data": {"bios": bios_file}, "options": options}
        results = bias_bench.run("adversarial", model=bert, out=out, **flags)
        assert not results.failed
        return results, {x.name: load_file(x) for x in Path(out).glob("fits/*.safetensors")}

    (one, alone), (two, shared) = run("one"), run("two", processes=2)
    assert rounded(two.to_json()) == rounded(one.to_json())
    assert len(alone) == 3 and alone.keys() == shared.keys()
    for file, weights in alone.items():
        # A key's bias has no true gradient, so Adam blows up its rounding.
        for name in (
            name for name in weights.keys() | shared[file].keys() if "key.bias" not in name
        ):
            torch.testing.assert_close(shared[file][name], weights[name], atol=5e-5, rtol=0)
    fit = Store("two").fit(two.records[-1]["fit"])
    assert fit.provenance.device == "cpu in 2 processes"
    losses = Store("one").fit(fit.key).report.details["losses"]
    assert fit.report.details["losses"] == pytest.approx(losses, rel=1e-5)


@pytest.mark.slow
def test_mixed_precision_is_a_row_of_its_own_that_trains_alike(cli, bert, bundle_file):
    flags = (
        f"run --model {bert} --method ckdebias --set ckdebias.steps=3 --metrics probes --limit 4"
    )
    fits = []
    for more in ("", "--mixed-precision bf16"):
        status, out, _ = cli(*f"{flags} --data bundles={bundle_file} --json {more}".split())
        record = json.loads(out)[-1]
        assert status == 0 and ("mixed_precision=bf16" in record["label"]) == bool(more)
        fits.append(Store("results").fit(record["fit"]))
    full, mixed = (fit.report.details["losses"] for fit in fits)
    assert mixed != pytest.approx(full, rel=1e-5) and mixed == pytest.approx(full, rel=0.1)
    weights = load_file(Store("results").weights_path(fits[1].key))
    assert {one.dtype for one in weights.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("lanes", "processes", "expected"),
    [(3, 1, ["4", "5", "6"]), (2, 2, ["4,5", "6,7"]), (5, 1, ["4", "5", "6", "7", "4"])],
)
def test_each_process_gets_a_gpu_and_its_part_of_the_cores(lanes, processes, expected):
    shares = divide_machine(Resources("cuda", list("4567"), 12), lanes, processes)
    found = [share.environment(processes) for share in shares]
    assert [one["CUDA_VISIBLE_DEVICES"] for one in found] == expected
    assert {one["OMP_NUM_THREADS"] for one in found} == {str(12 // lanes // processes)}


def test_more_processes_than_gpus_are_refused():
    with pytest.raises(bias_bench.InputError, match="offers 1"):
        divide_machine(Resources("cuda", ["0"], 4), 1, 2)


@pytest.mark.parametrize(("given", "minutes"), [("90", 90), ("2:30:00", 150), ("1-00:00:01", 1441)])
def test_slurms_forms_of_time(given, minutes):
    assert SlurmOptions(time=given).time == minutes
