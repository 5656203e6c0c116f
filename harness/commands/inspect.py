"""`inspect`: find rows in the store, and join their per-item numbers with the items' text."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from bias_bench.core.errors import InputError, NotApplicable, unknown
from bias_bench.core.items import Item
from bias_bench.core.progress import notice
from bias_bench.core.score import Signature
from bias_bench.leaderboard.analysis.names import model_name, row_label
from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.render.inspection import ANSWERS, Inspection
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.shared.evidence import Evidence
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.shared.rebuilding import scored_items, signed_metric
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data

if TYPE_CHECKING:
    from pandas import DataFrame, Series

FILTERS = ("changed", "wrong")


def find_rows(
    records: Sequence[Record], labels: list[str], model: str | None, seed: int | None
) -> list[list[Record]]:
    """Return each label's records, on one model and for one seed: by default the row's lowest."""
    if model is not None:
        model = model_name(model, records)
        records = [record for record in records if record.model in (model, "")]
    labels = [row_label(label, records) for label in labels]
    # A reference row has no model, and stands beside any.
    models_by_row = [{r.model for r in records if r.label == label} for label in labels]
    on_all = set.intersection(
        *([row_models for row_models in models_by_row if row_models != {""}] or models_by_row)
    )
    if not on_all:
        raise InputError(f"No model has both {' and '.join(labels)}. Name two rows of one model.")
    on_all = on_all & {r.model for r in records if not r.entry.is_outdated} or on_all
    if len(on_all) > 1:
        raise InputError(f"Name one model with --model: {', '.join(sorted(on_all))}.")
    return [
        _one_seed([r for r in records if r.label == label and r.model in {*on_all, ""}], seed)
        for label in labels
    ]


def _one_seed(row: list[Record], seed: int | None) -> list[Record]:
    seeds = sorted({row_seed for record in row if (row_seed := record.entry.row.seed) is not None})
    if not seeds:
        return row
    if seed is not None and not any(record.entry.row.seed in (seed, None) for record in row):
        stored = ", ".join(map(str, seeds))
        raise InputError(f"{row[0].label} has no seed {seed}. Choose from: {stored}.")
    wanted = seeds[0] if seed is None else seed
    return [record for record in row if record.entry.row.seed in (wanted, None)]


def fit_tables(
    row: list[Record], store: Store, registry: Registry, find: str, top: int
) -> Inspection:
    fit = next((record.entry.cell.fit for record in row if record.entry.cell.fit), None)
    if not (fit and (items := store.fit_items(fit.key))):
        raise InputError(
            f"{store.folder} holds no training items of {row[0].label}. To compare its scored "
            "items with the base's, add --metric."
        )
    method = registry.methods.get(row[0].entry.row.method)
    return Inspection(f"{_title(row[0])} on {row[0].model}", method.inspect(items, find, top))


def item_differences(
    first: list[Record],
    second: list[Record],
    name: str | None,
    store: Store,
    registry: Registry,
    data: Data,
    find: str,
    top: int,
    is_alone: bool = False,
    only: str | None = None,
) -> Inspection:
    """Show the items on which two rows differ most, of all or `only` of one of the `FILTERS`.

    If the user named the second `is_alone`, a metric may show that row's notable items instead.
    """
    from bias_bench.metrics.shared.scoring import scored_rows

    # A metric that was run on several files shows the one that --data names, or else the first.
    columns = _shared_columns(first, second, name)
    for column in [*columns, columns[0]]:
        a, b, signature = column
        bias_type = a.entry.row.bias_type or b.entry.row.bias_type or "gender"
        metric = signed_metric(registry.metrics.get(signature.metric), signature, bias_type)
        items, cause = scored_items(metric, signature, data)
        if items:
            break
    else:
        notice(f"The items are shown without their text: {cause}.")
    frames = [store.items(str(record.entry.key)).set_index("id", drop=False) for record in (a, b)]
    if is_alone and not only and (notable := metric.notable_items(scored_rows(frames[1]), items)):
        tables = {
            title: [row for row in table if find.lower() in str(row.get("text")).lower()][:top]
            for title, table in notable.items()
        }
        return Inspection(f"{_title(b)} on {b.model}.", tables)
    try:
        changes = _value_changes(*(metric.item_values(scored_rows(frame)) for frame in frames))
        meaning = f"Each number is {metric.item_value}."
    except NotApplicable as error:
        changes, meaning = (
            _field_changes(*frames),
            f"The fields that differ are shown, since {error}.",
        )
    if only:
        before, after = (
            Evidence(metric, scored_rows(frame), record.entry.cell.scores)
            for frame, record in zip(frames, (a, b), strict=True)
        )
        changes = _filtered(changes, only, metric, before, after)
    rows: list[Item] = []
    for key, change in changes:
        sides = zip(ANSWERS, frames, strict=True) if items else ()
        both = {side: frame.loc[key].to_dict() for side, frame in sides}
        # Generated texts differ between the rows.
        text = " → ".join(dict.fromkeys(metric.item_text(row, items) for row in both.values()))
        answers = {side: metric.item_answer(row, items) for side, row in both.items()}
        if find.lower() in text.lower():
            row = {"id": str(key), **change, "text": text}
            rows.append(row | answers if any(answers.values()) else row)
        if len(rows) == top:
            break
    about = f"{a.model or b.model}. First: {_title(a)}. Second: {_title(b)}. {meaning}"
    title = ":".join(filter(None, [metric.name, signature.protocol, signature.part]))
    return Inspection(about, {title: rows})


def _filtered(
    changes: Iterable[tuple[Hashable, Item]],
    only: str,
    metric: Metric,
    before: Evidence,
    after: Evidence,
) -> Iterator[tuple[Hashable, Item]]:
    """Keep the items that the second row gets wrong, or those that changed.

    An item that has an outcome has changed only if that has.
    """
    if only == "wrong" and after.wrong is None:
        raise InputError(f"No item of {metric.name} is right or wrong. Use --only changed.")
    for key, change in changes:
        if only == "wrong":
            is_kept = key in (after.wrong or ())
        elif key in after.outcomes:
            is_kept = before.outcomes.get(key) != after.outcomes[key]
        else:
            is_kept = change["first"] != change["second"]
        if is_kept:
            yield key, change


def _value_changes(before: "Series", after: "Series") -> Iterator[tuple[Hashable, Item]]:
    """Yield each item's id and values, from the largest difference on."""
    change = (after - before).dropna()
    for key in change.abs().sort_values(ascending=False, kind="stable").index:
        numbers = {"first": before[key], "second": after[key], "difference": change[key]}
        yield key, {name: float(number) for name, number in numbers.items()}


def _field_changes(before: "DataFrame", after: "DataFrame") -> Iterator[tuple[Hashable, Item]]:
    """Yield the id of each item whose rows differ, with the fields in which they do."""
    firsts, seconds = ({row["id"]: row for row in f.to_dict("records")} for f in (before, after))
    for key in (key for key in firsts if key in seconds):
        sides = {"first": firsts[key], "second": seconds[key]}
        if names := [n for n in firsts[key] if str(firsts[key][n]) != str(seconds[key].get(n))]:
            yield (
                key,
                {s: ", ".join(f"{n}={row.get(n)}" for n in names) for s, row in sides.items()},
            )


def _shared_columns(
    first: list[Record], second: list[Record], name: str | None
) -> list[tuple[Record, Record, Signature]]:
    """Return the two rows' cells under each signature that fits the name.

    Latest versions come first, then whole measurements before samples, and then earlier runs.
    """
    others = {str(record.entry.cell.signature): record for record in second}
    columns: dict[str, dict[str, tuple[Record, Record, Signature]]] = {}
    for record in first:
        signature = record.entry.cell.signature
        other = others.get(str(signature))
        if signature and other and record.entry.cell.rows and other.entry.cell.rows:
            part = f":{signature.part}" if signature.part else ""
            keys = [signature.metric + part, f"{signature.metric}:{signature.protocol}{part}"]
            if domain := signature.options.get("domain"):
                keys += [f"{key}:{domain}" for key in keys if domain != signature.part]
            for key in keys:
                columns.setdefault(key, {}).setdefault(str(signature), (record, other, signature))
    if name is None:
        raise InputError(f"Name a metric that both rows have, with --metric: {_listed(columns)}.")
    # The name of a metric stands for its only part.
    parts = [key for key in columns if key.startswith(f"{name}:")]
    if name not in columns and len({tuple(columns[key]) for key in parts}) == 1:
        name = parts[0]
    if name not in columns:
        raise unknown("metric of both rows", name, columns)
    return sorted(
        columns[name].values(), key=lambda cells: (cells[0].entry.is_outdated, bool(cells[2].limit))
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(name for name in names if ":" in name) or "there is none"


def _title(record: Record) -> str:
    seed = record.entry.row.seed
    return record.label + ("" if seed is None else f", seed {seed}")
