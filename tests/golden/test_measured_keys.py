"""Planning our experiment files must find the cells that `leaderboard/measured` holds for them."""

from pathlib import Path

from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import DEFAULT_MODEL, Checkpoint
from bias_bench.plan.config import names_in, seeds_in
from bias_bench.plan.experiment_file import read_experiment
from bias_bench.plan.jobs import make_jobs, read_inputs
from bias_bench.plan.selection import Request, Settings, read_variants
from bias_bench.registry import Registry
from bias_bench.suites.sources import Data

from stored import MEASURED

STORE = Store(MEASURED)


def planned_keys(path, models, stand_ins):
    given = read_experiment(path, {})
    # Our records of this table use the substitute for the regard classifier.
    regard = {"bold.regard": "trained"} if path.stem == "adversarial-2" else {}
    names = names_in(given.get("suite", "gender"), ""), names_in(given.get("method", ()), "", False)
    variants, settings = read_variants(given["variants"]), Settings(given["options"] | regard)
    rest = given.get("metrics"), "quick", settings, None, given.get("control", False)
    request = Request(Registry(), *names, variants, *rest)
    data = Data(stand_ins)
    data.asked += stand_ins
    checkpoints = [models[name] for name in names_in(given.get("model", DEFAULT_MODEL), "")]
    kinds = {checkpoint: STORE.model_kind(checkpoint.fingerprint) for checkpoint in checkpoints}
    inputs = {k: read_inputs(request.select(k), data, "quick", k) for k in set(kinds.values())}
    plans = {checkpoint: inputs[kind] for checkpoint, kind in kinds.items()}
    jobs = make_jobs(plans, seeds_in(given.get("seeds", 0)), "quick")
    return {job.cell_key(cell) for job in jobs for cell in job.measurements}


def test_every_stored_cell_is_found_unless_its_version_was_raised(
    public_data, test_data, monkeypatch
):
    entries, registry = STORE.entries(), Registry()
    models = {e.row.model: Checkpoint(e.row.model, Path(), e.row.weights) for e in entries}
    monkeypatch.setattr("bias_bench.metrics.regard.find_checkpoint", lambda name, **_: models[name])
    stand_ins = {name: test_data / "stand-ins" / name for name in ("bios", "snli", "glue")}
    paths = sorted(MEASURED.with_name("experiments").glob("*.toml"))
    planned = set().union(*(planned_keys(path, models, stand_ins) for path in paths))

    def is_current(entry):
        fit_version = getattr(registry.methods.get(entry.row.method), "fit_version", 1)
        version = registry.metrics.get(entry.metric).protocols[entry.protocol]
        return fit_version == 1 and version == entry.cell.signature.version

    current = list(filter(is_current, entries))
    lost = [(e.row.model, e.row.label, e.metric) for e in current if e.key not in planned]
    assert current and not lost
