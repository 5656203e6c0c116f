"""Keep the inputs on which a fix trains, or a sweep chose its settings, out of the audits."""

from collections.abc import Sequence

from bias_bench.core.progress import notice
from bias_bench.core.verdicts import AUDITS
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan.config import RunConfig
from bias_bench.plan.jobs import Job


def unseen_splits(config: RunConfig, jobs: Sequence[Job], store: Store) -> dict[str, str]:
    """Return the option `split=test` for each audit whose development inputs have been used."""
    audits = {
        f"{cell.metric.name}.split": {item["unit"] for item in cell.items}
        for job in jobs
        for cell in job.measurements
        if cell.audits_all_inputs
    }
    audits = {option: units for option, units in audits.items() if option not in config.options}
    if not audits:
        return {}
    if any(job.recipe.method.trains_on_audits for job in jobs):
        notice("A method trains on a third of these inputs and names, so it is left out.")
        return dict.fromkeys(audits, "test")
    trials = {e.key for e in store.trials() if e.metric in AUDITS and e.cell.rows}
    swept = {unit for key in trials for unit in store.items(str(key))["unit"]}
    if options := {option: "test" for option, units in audits.items() if units & swept}:
        notice("A sweep chose settings on a third of these inputs and names, so it is left out.")
    return options
