"""The items behind the report's values, packed so that the file stays small as results grow."""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

#: If the items do not fit, each list keeps the first of these numbers of them that does.
MOST_ITEMS = 2000
SHORTER_LISTS = (MOST_ITEMS, 500, 100, 20, 0)


class ItemValues(NamedTuple):
    """The `total` items that count towards one score of one cell.

    `texts` is empty if the data is not available. So are the model's `answers` in words, its
    `outcomes` and whether it was `wrong`, if the items have none.
    """

    meaning: str
    total: int
    ids: list[str]
    texts: list[str]
    values: list[float | None]
    outcomes: Sequence[str] = ()
    answers: Sequence[str] = ()
    wrong: Sequence[bool] = ()

    def only(self, ids: Collection[str]) -> "ItemValues":
        places = [place for place, name in enumerate(self.ids) if name in ids]
        lists: list[Any] = [column and [column[place] for place in places] for column in self[2:]]
        return ItemValues(self.meaning, self.total, *lists)

    def ranked(self, base: "ItemValues | None") -> list[str]:
        """Return the ids by their change from `base`, largest first, or without one as they are."""
        before = dict(zip(base.ids, base.values, strict=True)) if base else {}
        changes = {
            name: abs(value - old) if value is not None and old is not None else 0
            for name, value in zip(self.ids, self.values, strict=True)
            for old in [before.get(name)]
        }
        return sorted(changes, key=lambda name: -changes[name])


def packed(content: object) -> str:
    """Return JSON as text that the report's script unpacks when it is first needed."""
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def packed_items(
    lists: Mapping[str, ItemValues], pairs: Iterable[tuple[str, str | None]], room: int
) -> str:
    """Pack the lists into `room` characters, if necessary with only their largest changes.

    `pairs` holds each list's key with that of the untouched model's list, if there is one.
    """
    if len(whole := _packed_lists(lists)) <= room:
        return whole
    ranked = {(key, base): lists[key].ranked(lists.get(base or "")) for key, base in pairs}
    for most in SHORTER_LISTS:
        kept: dict[str | None, set[str]] = defaultdict(set)
        for pair, ids in ranked.items():
            for key in pair:
                kept[key].update(ids[:most])
        shorter = _packed_lists({key: items.only(kept[key]) for key, items in lists.items()})
        if len(shorter) <= room:
            break
    return shorter


def _packed_lists(lists: Mapping[str, ItemValues]) -> str:
    """Pack lists so that each distinct text, and each distinct array, is stored once."""
    texts: dict[Hashable, int] = {}
    arrays: dict[Hashable, int] = {}

    def number(table: dict[Hashable, int], content: Hashable) -> int:
        return table.setdefault(content, len(table))

    described = {
        key: {
            "meaning": items.meaning,
            "total": items.total,
            "ids": number(arrays, tuple(number(texts, name) for name in items.ids)),
            "texts": number(arrays, tuple(number(texts, text) for text in items.texts)),
            "answers": number(arrays, tuple(number(texts, text) for text in items.answers)),
            "values": number(arrays, tuple(items.values)),
            "outcomes": number(arrays, tuple(items.outcomes)),
            "wrong": number(arrays, tuple(map(int, items.wrong))),
        }
        for key, items in lists.items()
    }
    return packed({"lists": described, "arrays": list(arrays), "texts": list(texts)})
