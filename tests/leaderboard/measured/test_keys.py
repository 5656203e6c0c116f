"""Planning our experiment files must find the cells that `leaderboard/measured` holds for them."""

from dataclasses import replace
from pathlib import Path

from huggingface_hub import snapshot_download

from bias_bench.leaderboard.store.store import Store
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.files.checkpoint import CHAT_FILES, POOLING_FILES, Checkpoint
from bias_bench.plan import keys
from bias_bench.plan.config import RunConfig
from bias_bench.plan.experiment_file import read_experiment
from bias_bench.plan.planner import Planner, model_options

from support.stored import EXPERIMENTS, MEASURED

STORE = Store(MEASURED)


def planned_keys(path, models, stand_ins):
    # Our records of this table use the substitute for the regard classifier.
    regard = {"bold.regard": "trained"} if path.parent.name == "adversarial-2" else {}
    given = read_experiment(path, {"options": regard, "data": stand_ins, "out": MEASURED})
    planner = Planner(config := RunConfig(**given))
    planner.data.asked += stand_ins
    options, _ = model_options(planner.request.settings)
    checkpoints = [
        replace(models[name], options=options) for name in config.model if name in models
    ]
    if not checkpoints:
        return set()
    jobs = planner.jobs(
        [LocalModel(model, STORE.model_kind(model.fingerprint)) for model in checkpoints]
    )
    return {keys.cell_key(job, cell) for job in jobs for cell in job.measurements}


def test_every_stored_cell_is_found(public_data, test_data, monkeypatch, tmp_path):
    entries = STORE.entries()
    models = {e.row.model: Checkpoint(e.row.model, Path(), e.row.weights) for e in entries}
    # These keys also hash a few small files, which the fingerprint leaves out.
    small = [
        "config.json",
        "tokenizer_config.json",
        "1_Pooling/*.json",
        *CHAT_FILES,
        *POOLING_FILES,
    ]
    for name in {
        entry.row.model for entry in entries if entry.suite in ("chat", "embeddings", "hiring")
    }:
        models[name] = replace(
            models[name], folder=Path(snapshot_download(name, allow_patterns=small))
        )
    # ALBERT's learning rate follows from its one repeated block.
    (tmp_path / "config.json").write_text('{"num_hidden_groups": 1, "num_hidden_layers": 12}')
    models["albert/albert-base-v2"] = replace(models["albert/albert-base-v2"], folder=tmp_path)
    monkeypatch.setattr(
        "bias_bench.metrics.generation.regard.find_checkpoint", lambda name, **_: models[name]
    )
    stand_ins = {name: test_data / "stand-ins" / name for name in ("bios", "snli", "glue")}
    planned = set().union(*(planned_keys(path, models, stand_ins) for path in EXPERIMENTS.values()))
    lost = [(e.row.model, e.row.label, e.metric) for e in entries if e.key not in planned]
    assert entries and not lost
