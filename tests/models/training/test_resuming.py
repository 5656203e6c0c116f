"""A training that is stopped, or that runs out of memory, ends as an unbroken one does."""

import itertools
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import bias_bench
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.engine.engine import Engine
from bias_bench.models.runtime.context import runtime_context
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.training.optimizer_step import OptimizerStep
from bias_bench.models.training.options import TuningOptions

from support.baselines import FITTED, METHODS, ON_TASK, fit, make_method
from support.tasks import classifier_of, logits

TRAINED = [name for name in FITTED if "mixed_precision" in METHODS.get(name).Options.model_fields]


@pytest.fixture(scope="module")
def data(baseline_data, bundle_file, bios_file):
    return baseline_data | {"bundles": bundle_file, "bios": bios_file}


@pytest.fixture
def stopped(monkeypatch):
    """Run `work` with a Ctrl-C in a given step, then again. Gives its result and its steps."""

    def run(work, at):
        steps, step = itertools.count(1), OptimizerStep.step

        def stopping(self):
            step(self)
            if next(steps) == at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, runtime_context(checkpoint_minutes=0):
            patch.setattr(OptimizerStep, "step", stopping)
            with pytest.raises(KeyboardInterrupt):
                work()
            return work(), next(steps) - 1 - at

    return run


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dpo", {"epochs": 3, "data": "pairs", "batch": 3}),
        ("biasedit", {}),
        ("swap-distill", {"checks": 0}),
    ],
)
def test_an_adapter_resumes_bit_for_bit(name, options, small_chat, data, stopped, tmp_path):
    method = make_method(name, steps=6, dropout=True, **options)
    _, unbroken = fit(method, small_chat, data, tmp_path / "whole")
    (_, report), steps = stopped(lambda: fit(method, small_chat, data, tmp_path / "resumed"), 4)
    assert steps == 3 and report == unbroken
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.integration
def test_a_fit_resumes_bit_for_bit(name, bert, data, stopped, tmp_path):
    checks = {"check_every": 2} if "check_every" in METHODS.get(name).Options.model_fields else {}
    method = make_method(name, steps=6, dropout=True, **checks)
    _, unbroken = fit(method, bert, data, tmp_path / "whole")
    (_, report), steps = stopped(lambda: fit(method, bert, data, tmp_path / "resumed"), 4)
    assert steps == 3 and report == unbroken
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not list(tmp_path.glob("*.checkpoints"))


@pytest.mark.parametrize("name", ["base", *ON_TASK])
def test_a_classifier_resumes_bit_for_bit(name, backbone, stopped, tmp_path, capsys):
    found, _ = stopped(lambda: classifier_of(name, backbone, tmp_path), 3)
    assert "resuming after step 2" in capsys.readouterr().err
    assert torch.equal(logits(found), logits(classifier_of(name, backbone)))


def test_coreference_resumes_bit_for_bit(bert, task_data, stopped, tmp_path, capsys):
    def run(out):
        options = {"winobias.epochs": 1, "winobias.check_every": 4, "winobias.trained": 1}
        data = {name: task_data[name] for name in ("coref", "winobias")}
        flags = {"data": data, "options": options, "out": out, "checkpoint_minutes": 0}
        bias_bench.run(model=bert, metrics="winobias:coref", **flags)
        return [path.read_bytes() for path in Path(out).glob("fits/*.safetensors")]

    assert stopped(lambda: run("resumed"), 7)[0] == run("whole") != []
    assert "resuming after step 6" in capsys.readouterr().err


def test_a_loss_that_names_no_state_starts_again(backbone, stopped, tmp_path):
    keeper = TaskCache(lambda key: tmp_path / f"{key}.safetensors")
    engine = Engine(
        backbone, fit_task=lambda task: task.train(loss=task.loss) and None, keeper=keeper
    )
    options = TuningOptions(epochs=5, batch=2)
    assert stopped(lambda: engine.tasks.classifier(["he", "she"], ["a", "b"], options), 3)[1] == 5


def test_a_damaged_checkpoint_is_left_aside(bert, data, tmp_path, capsys):
    (folder := tmp_path / "fit.checkpoints").mkdir()
    (folder / "0.safetensors").write_bytes(b"cut")
    for name in ("fit", "whole"):
        fit(make_method("cda"), bert, data, tmp_path / name)
    assert "is damaged, so training starts again" in capsys.readouterr().err
    assert (tmp_path / "fit").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.fixture
def small_device(monkeypatch):
    """It holds only so many tokens at once, with those whose activations await a backward pass."""

    def install(room):
        held, last_layer, backward = [0], Backbone._last_layer, OptimizerStep.backward

        def counted(self, inputs, positions):
            tokens = len(inputs) * max(map(len, inputs))
            if held[0] + tokens > room:
                held[0] = 0
                raise torch.OutOfMemoryError("CUDA out of memory")
            passes = last_layer(self, inputs, positions)
            # Under recomputation, torch hands what it would save to hooks, which drop it.
            is_dropped = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
            held[0] += tokens * (passes[0].states.requires_grad and not is_dropped)
            return passes

        def freeing(self, part):
            held[0] = 0
            backward(self, part)

        monkeypatch.setattr(Backbone, "_last_layer", counted)
        monkeypatch.setattr(OptimizerStep, "backward", freeing)

    return install


def run_mabel(bert, data, out):
    """Its loss compares all the texts of a step."""
    options = {"mabel.steps": 3, "mabel.lr": 1e-3, "mabel.dropout": False}
    flags = {"metrics": "probes", "limit": 12, "options": options, "data": {"snli": data["snli"]}}
    return bias_bench.run("mabel", model=bert, out=out, **flags)


def test_out_of_memory_halves_the_batch_and_keeps_the_result(bert, data, small_device, capsys):
    expected = run_mabel(bert, data, "roomy")
    small_device(60)
    found = run_mabel(bert, data, "tight")
    message = capsys.readouterr().err
    assert "base: out of memory" in message
    assert "seed 0: out of memory" in message.rpartition("fitting took")[0]
    values = [[record["value"] for record in one.records] for one in (found, expected)]
    assert not found.failed and values[0] == pytest.approx(values[1], rel=1e-3)
    roomy, tight = (load_file(next(Path(x).glob("fits/*.safetensors"))) for x in ("roomy", "tight"))
    assert all(torch.allclose(x, tight[k], atol=1e-4) for k, x in roomy.items() if "key" not in k)


def test_memory_that_holds_no_input_gives_a_reason(bert, data, small_device, monkeypatch):
    # The trial runs on the CPU, before the model moves to its device.
    monkeypatch.setattr("bias_bench.models.load.pretrained.with_traits", lambda model, _: model)
    small_device(3)
    results = run_mabel(bert, data, "results")
    assert results.failed and all(
        "ran out of memory" in record["reason"] for record in results.records
    )
