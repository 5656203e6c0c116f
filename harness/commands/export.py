"""`export`: find a stored row's fit and base model, and write them as one folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bias_bench.commands.refit import refit
from bias_bench.core.errors import InputError
from bias_bench.core.files import require_writable
from bias_bench.core.progress import notice
from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.render.card import model_card
from bias_bench.leaderboard.store.entries import BASE, Row
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.files.checkpoint import Checkpoint, snapshot
from bias_bench.models.load.peft_adapter import find_model
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data

CONFIGS = ("config.json", "adapter_config.json")
LOADERS = {"bare": "bias_bench.load", "adapter": "peft", "pooled": "sentence-transformers"}


def export_row(
    exported: Sequence[Record],
    records: Sequence[Record],
    store: Store,
    registry: Registry,
    base: str | None,
    folder: Path,
    data: Data | None = None,
    allow_damaged: bool = False,
) -> None:
    """Write one row's fitted model to `folder`.

    `exported` holds that row's records for one seed, and `records` holds all that the store has.
    `data` is needed only to repeat a fit whose weights were pruned.
    """
    row, key = exported[0].entry.row, _fit_key(exported)
    damage = [mark.cause for record in exported for mark in record.marks if mark.name == "damaged"]
    if damage and not allow_damaged:
        raise InputError(
            f"{exported[0].label} is damaged: {damage[0]}. To export it anyway, add "
            "--allow-damaged."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder.")
    checkpoint = base_checkpoint(row, base)
    require_writable(folder, "Name another folder.")
    if not (weights := store.weights_path(key)).is_file():
        refit(row, key, checkpoint, store, registry, data or Data())
    from bias_bench.models.fits.export import write

    seeds = {None, *(record.entry.row.seed for record in exported)}
    untouched = [
        record
        for record in records
        if (record.entry.row.method, record.entry.row.weights) == (BASE, row.weights)
        and record.entry.row.seed in seeds
        and any(
            record.entry.cell.signature == measured.entry.cell.signature for measured in exported
        )
    ]
    methods = {method.name: method for method in registry.methods.working()}
    citation = methods[row.method].citation if row.method in methods else ""
    keeps_head = row.method in methods and "predictions" in methods[row.method].offers
    hub_id = None if Path(checkpoint.name).expanduser().is_dir() else checkpoint.name
    with TemporaryDirectory(prefix=".", dir=folder) as scratch:
        additions = registry.additions(row.method)
        export = write(checkpoint, weights, additions, Path(scratch), keeps_head)
        card = model_card(exported, untouched, export, citation, hub_id)
        Path(scratch, "README.md").write_text(card, encoding="utf-8")
        # With the config last, a folder that was left half full loads nowhere.
        for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name in CONFIGS):
            file.replace(folder / file.name)
    for cause in dict.fromkeys(damage):
        notice(f"Warning: {exported[0].label} is damaged: {cause}.")
    how = LOADERS.get(export.form, "transformers")
    notice(f"Exported {exported[0].label}. Load it with {how}, as its README.md shows.")


@contextmanager
def base_on_disk(base: Any, tokenizer: Any) -> Iterator[str | None]:
    """Yield the folder or id of a base model. One that is in memory is saved for that long."""
    if base is None or isinstance(base, str | Path):
        yield None if base is None else str(base)
        return
    with TemporaryDirectory() as folder:
        yield str(snapshot(base, tokenizer, Path(folder)).folder)


def _fit_key(records: Sequence[Record]) -> str:
    label, row = records[0].label, records[0].entry.row
    if row.method == BASE or not row.model:
        raise InputError(
            f"{label} fits nothing, so there is nothing to export. Name a method's row."
        )
    if not any(record.entry.key for record in records):
        raise InputError(
            f"{label} did not finish: {str(records[0].score.reason).rstrip('.')}. Repeat its run."
        )
    if not (
        fit := next((record.entry.cell.fit for record in records if record.entry.cell.fit), None)
    ):
        if any(record.entry.cell.rows for record in records):
            raise InputError(
                f"{label} acts only while a task is fine-tuned, or only on prompts, so it leaves "
                "no language model to export. Name another row."
            )
        raise InputError(
            f"{label} was never fitted: no metric of its run applied. Run one that does."
        )
    return fit.key


def base_checkpoint(row: Row, base: str | None) -> Checkpoint:
    fix = "Pass the folder or id of the model that was fitted as --base."
    if not base and row.model.endswith("(in memory)"):
        raise InputError(
            f"{row.label} was fitted on a model in memory. Pass that model as `base=` with its "
            "`tokenizer=`, or save it and pass its folder as --base."
        )
    try:
        checkpoint = find_model(base or row.model)
    except InputError as error:
        raise InputError(f"{error} {fix}") from None
    if checkpoint.fingerprint != row.weights:
        raise InputError(f"The files of '{checkpoint.name}' are not those under {row.label}. {fix}")
    return checkpoint
