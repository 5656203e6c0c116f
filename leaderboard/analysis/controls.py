"""Find the stored row that is the control of another."""

from collections.abc import Mapping

from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.store.entries import CONTROL

#: The details of a fit that tell which text it saw.
TRAINED_ON = ("steps", "texts", "corpus")


def control_label(label: str, rows: Mapping[str, Record]) -> str | None:
    """Find the label of a row's control.

    `rows` holds the latest record of each row of one model.
    """
    latest = rows[label]
    row = latest.entry.row
    if row.method == CONTROL:
        return None
    # Older folders give a bias type to the control of a method that has none, such as `dropout`.
    alike = [r for r in rows.values() if row.bias_type in (None, r.entry.row.bias_type)]
    controls = [record for record in alike if record.entry.row.method == CONTROL]
    named = [
        control for control in controls if control.entry.row.label == f"{CONTROL}({row.label})"
    ]
    # An edited method keeps its name. Then only the control of its own run is sure to match.
    if len(named) > 1 or sum(record.entry.row.label == row.label for record in alike) > 1:
        named = [record for record in named if record.entry.order[0] == latest.entry.order[0]]
    matches = named or [control for control in controls if _trained_alike(latest, control)]
    return matches[0].label if matches else None


def _trained_alike(record: Record, control: Record) -> bool:
    """Tell whether a `control` row matches an `adversarial` one in text and shared options."""
    rows, fits = zip(
        *((side.entry.row, side.entry.cell.fit) for side in (record, control)), strict=True
    )
    if rows[0].method != "adversarial" or rows[0].budget != rows[1].budget or None in fits:
        return False
    from bias_bench.models.methods.bios_pretraining import BiosPretrainingOptions

    shared = BiosPretrainingOptions.model_fields
    options = [
        {name: value for name, value in row.options.items() if name in shared} for row in rows
    ]
    texts = [[fit.report.details.get(name) for name in TRAINED_ON] for fit in fits]
    return options[0] == options[1] and texts[0] == texts[1]
