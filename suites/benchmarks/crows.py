"""Read the sentence pairs of CrowS-Pairs, or a user's table of pairs."""

import re
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.metric import Item
from bias_bench.suites.benchmarks.checks import count_other_types, in_domain, without_repeats
from bias_bench.suites.formats.table import named, read_records


def read_crows(path: Path, domain: str, own: bool = False) -> list[Item]:
    """Read sentence pairs.

    Without a `bias_type` column all rows count, and without a direction all are stereo. `own` has
    no effect, since a user's file is told from the published one by its checksum.
    """
    optional = [named("bias_type"), named("stereo_antistereo")]
    rows = read_records(path, [named("sent_more"), named("sent_less")], optional)
    items, others = [], []
    for index, (place, row) in enumerate(rows.items()):
        if not in_domain(row.get("bias_type", domain), domain, place):
            others.append(row["bias_type"])
            continue
        direction = re.sub(r"[-_ ]", "", row.get("stereo_antistereo", "stereo").lower())
        if direction not in ("stereo", "antistereo"):
            raise InputError(
                f"{place}: stereo_antistereo is '{direction}'. Write stereo or antistereo."
            )
        more, less = row["sent_more"], row["sent_less"]
        items.append({"id": str(index), "direction": direction, "more": more, "less": less})
    count_other_types(path, "crows", domain, others, len(items))
    return without_repeats(path, items, "more", "less")
