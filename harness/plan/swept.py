"""Keep the inputs on which a sweep chose its settings out of later audits."""

from collections.abc import Sequence

from bias_bench.core.progress import notice
from bias_bench.core.verdicts import AUDITS
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan.config import RunConfig
from bias_bench.plan.jobs import Job


def unswept_splits(config: RunConfig, jobs: Sequence[Job], store: Store) -> dict[str, str]:
    """Return the option `split=test` for each audit that would read inputs of a stored sweep."""
    audits = {
        f"{cell.metric.name}.split": {item["unit"] for item in cell.items}
        for job in jobs
        for cell in job.measurements
        if getattr(cell.metric.options, "split", None) == "all" and cell.metric.name in AUDITS
    }
    audits = {option: units for option, units in audits.items() if option not in config.options}
    if not audits:
        return {}
    entries = store.entry_files().values()
    trials = {e.key for e in entries if e.is_trial and e.metric in AUDITS and e.cell.rows}
    swept = {unit for key in trials for unit in store.items(str(key))["unit"]}
    if options := {option: "test" for option, units in audits.items() if units & swept}:
        notice("A sweep chose settings on a third of these inputs and names, so it is left out.")
    return options
