"""Present a second model as a row of the first, so that the two can be compared."""

from collections.abc import Sequence

from bias_bench.core.errors import InputError
from bias_bench.core.progress import notice
from bias_bench.leaderboard.comparer import Source
from bias_bench.leaderboard.entries import Entry
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.names import row_label
from bias_bench.leaderboard.records import Record, entries_of

#: The items of these metrics are tokens, which only models with one tokenizer share.
BY_TOKEN = ("perplexity",)


def as_rows(
    records: Sequence[Record], models: Sequence[str], row: str, source: Source
) -> list[Entry]:
    """Return one row of each of two models, labelled by its model. The first becomes the base."""
    if models[0] == models[1]:
        raise InputError(f"Both names mean the model {models[0]}. Name two different ones.")
    title = "two models" if row == BASE else f"{row} on two models"
    sides = []
    for model, method in zip(models, (BASE, "checkpoint"), strict=True):
        of_model = [record for record in records if record.model == model]
        label = row_label(row, of_model)
        names = {"model": title, "weights": title, "label": model, "recipe": model}
        names |= {"method": method}
        entries = entries_of(record for record in of_model if record.label == label)
        sides.append([_renamed(entry, names) for entry in entries])
    both = sides[0] + sides[1]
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


def _renamed(entry: Entry, names: dict[str, str]) -> Entry:
    row = entry.row.model_copy(update={**names, "bias_type": None})
    return entry.model_copy(update={"row": row, "is_outdated": False})
