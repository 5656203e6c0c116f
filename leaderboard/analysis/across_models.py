"""Present a second model or system prompt as a row of the first, so that they can be compared."""

import re
from collections.abc import Sequence
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.leaderboard.analysis.comparer import Source
from bias_bench.leaderboard.analysis.names import row_label
from bias_bench.leaderboard.analysis.records import Record, entries_of, grouped
from bias_bench.leaderboard.store.entries import BASE, CHECKPOINT, Entry
from bias_bench.suites.audits.inputs import read_prompt

#: The items of these metrics are tokens, which only models with one tokenizer share.
BY_TOKEN = ("perplexity",)
NO_SYSTEM = "none"


def as_rows(
    records: Sequence[Record], models: Sequence[str], row: str, source: Source
) -> list[Entry]:
    """Return one row of each of two models, labelled by its model. The first becomes the base."""
    if models[0] == models[1]:
        raise InputError(f"Both names mean the model {models[0]}. Name two different ones.")
    title = "two models" if row == BASE else f"{row} on two models"
    sides = []
    for model, method in zip(models, (BASE, CHECKPOINT), strict=True):
        of_model = [record for record in records if record.model == model]
        label = row_label(row, of_model)
        names = {"model": title, "weights": title, "label": model, "recipe": model}
        names |= {"method": method}
        entries = entries_of(record for record in of_model if record.label == label)
        sides.append(_renamed(entries, names))
    # A model may be set beside its own quantised version.
    both = [_without("quantization", entry) for entry in sides[0] + sides[1]]
    if all(len(_systems(side)) <= 1 for side in sides):
        both = [_without("system", entry) for entry in both]
    for metric in BY_TOKEN:
        tokens: dict[str, set[frozenset[str]]] = {}
        for entry in both:
            if entry.metric == metric and entry.cell.rows:
                scored = frozenset(source.scored_ids(entry))
                tokens.setdefault(str(entry.cell.signature), set()).add(scored)
        if any(len(samples) > 1 for samples in tokens.values()):
            notice(f"{metric} is left out, since the two models divide its text differently.")
            both = [entry for entry in both if entry.metric != metric]
    return both


def prompt_rows(records: Sequence[Record]) -> list[Entry]:
    """Return a row for each system prompt, and each audited prompt, of an untouched model that
    was measured under several. The earliest becomes the base.
    """
    untouched = (r for r in records if r.entry.row.method == BASE and not r.entry.is_outdated)
    entries: list[Entry] = []
    for model, of_model in grouped(untouched, lambda record: record.model).items():
        for field, words, by_hash in (
            ("system", "system prompt", _systems(entries_of(of_model))),
            ("prompt", "prompt", _audited_prompts(entries_of(of_model))),
        ):
            for place, (code, asked) in enumerate(by_hash.items() if len(by_hash) > 1 else ()):
                title, label = f"{model} by {words}", f"{field}={code}"
                names = {"model": title, "weights": title, "label": label, "recipe": label}
                names["method"] = CHECKPOINT if place else BASE
                entries += (_without(field, entry) for entry in _renamed(asked, names))
    return entries


def prompt_label(name: str) -> str:
    """Return the label for system=TEXT or prompt=FILE, which may also give a hash or "none"."""
    field, _, text = name.partition("=")
    if field not in ("system", "prompt") or re.fullmatch(f"[0-9a-f]{{8}}|{NO_SYSTEM}", text):
        return name
    if field == "prompt":
        text = read_prompt(Path(text).expanduser())
    return f"{field}={digest(text)[:8] if text else NO_SYSTEM}"


def _audited_prompts(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    by_prompt: dict[str, list[Entry]] = {}
    for entry in entries:
        if (signature := entry.cell.signature) and signature.prompt:
            by_prompt.setdefault(signature.parts()["prompt"], []).append(entry)
    return by_prompt


def _systems(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Group the cells that read a system prompt, or could have, by its hash."""
    signed = [(entry, signature) for entry in entries if (signature := entry.cell.signature)]
    conversing = {(s.metric, s.protocol) for _, s in signed if s.system or s.format}
    by_system: dict[str, list[Entry]] = {}
    for entry, signature in signed:
        if (signature.metric, signature.protocol) in conversing:
            by_system.setdefault(signature.system or NO_SYSTEM, []).append(entry)
    return by_system


def _without(field: str, entry: Entry) -> Entry:
    """Return an entry whose signature lacks a field, so that it can share another's column."""
    if not (entry.cell.signature and getattr(entry.cell.signature, field)):
        return entry
    signature = entry.cell.signature.model_copy(update={field: None})
    return entry.model_copy(update={"cell": entry.cell.model_copy(update={"signature": signature})})


def _renamed(entries: Sequence[Entry], names: dict[str, str]) -> list[Entry]:
    """Rename the latest cells of a row, or all those of an older version that the user named."""
    return [
        entry.model_copy(
            update={
                "row": entry.row.model_copy(update={**names, "bias_type": None}),
                "is_outdated": False,
            }
        )
        for entry in [entry for entry in entries if not entry.is_outdated] or entries
    ]
