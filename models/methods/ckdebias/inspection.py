"""A fit's nearest neighbours and most biased prompts: the paper's Tables 3 and 9."""

from typing import Any

from bias_bench.suites.bundles import occurrences

Rows = list[dict[str, Any]]


def tables(items: Rows, find: str, top: int) -> dict[str, Rows]:
    """The neighbours are those of the first bundle that holds `find`, an aligned one if any."""
    found = [one for one in items if any(find.lower() in s.lower() for s in one["sentences"])]
    biased = sorted((one for one in found if one["set"] == "biased"), key=_most_biased_first)
    anchors = sorted(found, key=lambda one: one["set"] != "aligned")
    neighbours = [
        {"similarity": similarity, "set": one["set"], "bundle": "\n".join(one["sentences"])}
        for anchor in anchors[:1]
        for similarity, one in zip(
            [None, *anchor["similarities"]],
            [anchor, *(items[index] for index in anchor["neighbours"])],
            strict=True,
        )
    ]
    return {
        "A bundle and its nearest neighbours": neighbours[: top + 1],
        "The most biased prompts": [
            {"divergence": one["divergence"], "target": one["target"], "prompt": _blanked(one)}
            for one in biased[:top]
        ],
    }


def _most_biased_first(item: dict[str, Any]) -> float:
    return -float(item["divergence"])


def _blanked(item: dict[str, Any]) -> str:
    return "\n".join(
        f"{text[:start]}[MASK]{text[end:]}"
        for text in item["sentences"]
        for start, end in occurrences(item["target"], text)
    )
