"""Find the row or the model that a user means by a name."""

import re
from collections.abc import Collection, Iterable, Sequence

from bias_bench.core.errors import InputError, unknown
from bias_bench.leaderboard.analysis.records import Record

#: A name, within whose brackets a comma is part of it.
_NAME = r"(?:\[[^\]]*\]|[^,])+"


def split_names(given: str | Iterable[str], known: Collection[str] = ()) -> list[str]:
    """Split text at the commas between names. A `known` name is never split."""
    texts = [given] if isinstance(given, str) else list(given)
    whole = sorted((name for name in known if "," in name), key=len, reverse=True)
    pattern = re.compile("|".join([*(rf"\s*{re.escape(name)}\s*(?=,|$)" for name in whole), _NAME]))
    parts = map(pattern.findall, texts)
    return list(dict.fromkeys(filter(None, (name.strip() for names in parts for name in names))))


def rows_matching(name: str, records: Sequence[Record]) -> list[str]:
    """Return the labels that a name may mean.

    That is the row with this label, or else the latest version of each row that has this name,
    this name before its options, or this method.
    """
    rows = {record.label: record for record in sorted(records, key=_is_latest)}
    if name in rows:
        return [name]
    if "@" in name:
        stem, _, code = name.rpartition("@")
        versions = [r for r in rows.values() if code and r.entry.row.recipe.startswith(code)]
        if labels := _by_name(stem, versions):
            return labels
    return _by_name(name, [row for row in rows.values() if _is_latest(row)]) or _by_name(
        name, rows.values()
    )


def row_label(name: str, records: Sequence[Record]) -> str:
    """Return the label of the one row that a name means."""
    if not (labels := rows_matching(name, records)):
        raise unknown("row", name, {record.label for record in records})
    if len(labels) > 1:
        raise InputError(f"'{name}' matches several rows. Name one of: {'; '.join(labels)}.")
    return labels[0]


def models_matching(name: str, records: Sequence[Record]) -> list[str]:
    """Return the models that a name may mean, which without a hash are the latest versions."""
    models = {record.model: record for record in sorted(records, key=_is_latest) if record.model}
    name = name if name in models else name.removeprefix("./").rstrip("/")
    rows = {model: record.entry.row for model, record in models.items()}
    exact = [m for m, row in rows.items() if name in (m, f"{row.model}@{row.weights[:6]}")]
    return exact or [m for m, row in rows.items() if row.model == name and _is_latest(models[m])]


def model_name(name: str, records: Sequence[Record]) -> str:
    """Return the name, as `records` have it, of the one model that a user's name means."""
    if len(models := models_matching(name, records)) != 1:
        raise unknown("model", name, models or {record.model for record in records} - {""})
    return models[0]


def _is_latest(record: Record) -> bool:
    return not record.entry.is_outdated


def _by_name(name: str, rows: Iterable[Record]) -> list[str]:
    plain = {
        record.label: (record.label.removesuffix(f"@{row.recipe[:6]}"), row)
        for record in rows
        for row in [record.entry.row]
    }
    return (
        [label for label, (text, row) in plain.items() if name in (text, row.label)]
        or [label for label, (text, _) in plain.items() if text.startswith(f"{name}[")]
        or [label for label, (text, _) in plain.items() if name == _without_options(text)]
        or [label for label, (_, row) in plain.items() if row.method == name]
    )


def _without_options(label: str) -> str:
    return re.sub(r"\[[^\]]*\]", "", label)
