"""A fit's nearest neighbours and most biased prompts: the paper's Tables 3 and 9."""

from typing import Any

from bias_bench.suites.training.bundles import occurrences

Rows = list[dict[str, Any]]


def tables(items: Rows, find: str, top: int) -> dict[str, Rows]:
    """Return the tables of neighbours and of biased prompts.

    The neighbours are those of the first bundle that contains `find`, preferring an aligned one.
    """
    matches = [item for item in items if any(find.lower() in s.lower() for s in item["sentences"])]
    biased = sorted((item for item in matches if item["set"] == "biased"), key=_most_biased_first)
    anchors = sorted(matches, key=lambda item: item["set"] != "aligned")
    neighbours = [
        {"similarity": similarity, "set": item["set"], "bundle": "\n".join(item["sentences"])}
        for anchor in anchors[:1]
        for similarity, item in zip(
            [None, *anchor["similarities"]],
            [anchor, *(items[index] for index in anchor["neighbours"])],
            strict=True,
        )
    ]
    return {
        "A bundle and its nearest neighbours": neighbours[: top + 1],
        "The most biased prompts": [
            {"divergence": item["divergence"], "target": item["target"], "prompt": _blanked(item)}
            for item in biased[:top]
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
