"""Which stored row is the control of which."""

from collections.abc import Mapping

from bias_bench.leaderboard import legacy
from bias_bench.leaderboard.records import Record

CONTROL = "control"
#: The details of a fit that tell which text it saw.
TRAINED_ON = ("steps", "texts", "corpus")


def control_label(label: str, rows: Mapping[str, Record]) -> str | None:
    """`rows` holds the latest record of each row of one model, by label."""
    own = rows[label]
    row = own.entry.row
    if row.method == CONTROL:
        return None
    alike = [one for one in rows.values() if one.entry.row.bias_type == row.bias_type]
    controls = [one for one in alike if one.entry.row.method == CONTROL]
    named = [one for one in controls if one.entry.row.label == f"{CONTROL}({row.label})"]
    # An edited method keeps its name. Then only the control of its own run is sure to match.
    if len(named) > 1 or sum(one.entry.row.label == row.label for one in alike) > 1:
        named = [one for one in named if one.entry.order[0] == own.entry.order[0]]
    found = named or [one for one in controls if _trained_alike(own, one)]
    return found[0].label if found else None


def _trained_alike(record: Record, control: Record) -> bool:
    """The method `control` matches `adversarial` if their text and shared options are equal."""
    rows, fits = zip(
        *((one.entry.row, one.entry.cell.fit) for one in (record, control)), strict=True
    )
    if rows[0].method != "adversarial" or rows[0].budget != rows[1].budget or None in fits:
        return False
    from bias_bench.models.methods.bios_pretraining import BiosPretrainingOptions

    shared = BiosPretrainingOptions.model_fields
    options = [{name: x for name, x in row.options.items() if name in shared} for row in rows]
    texts = [
        [details.get(name) for name in TRAINED_ON] for details in map(legacy.fit_details, fits)
    ]
    return options[0] == options[1] and texts[0] == texts[1]
