"""Read WinoBias's sentences as cloze items."""

import re
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.metric import Item
from bias_bench.suites.swapper import PRONOUNS, swap_pronoun


def read_winobias(anti: Path, pro: Path, kind: str) -> list[Item]:
    """Read both files of one sentence type.

    The paired line tells whether "her" corresponds to "him" or "his".

    Where that line has no fitting pronoun, the swapper's rule stands.
    """
    sides = [_winobias_file(anti, f"{kind}a"), _winobias_file(pro, f"{kind}p")]
    for side, other in (sides, sides[::-1]):
        paired = {item["pair"]: item["answer"] for item in other}
        for item in side:
            twin = paired.get(item["pair"], "")
            if item["answer"].lower() == "her" and twin.lower() in ("him", "his"):
                item["rival"] = twin
    return sides[0] + sides[1]


def _winobias_file(path: Path, part: str) -> list[Item]:
    """Read sentences and cut each at its first bracketed pronoun, noting that pronoun's form for
    the other gender.
    """
    items, numbers = [], set()
    bracketed = re.compile(rf"\[({'|'.join(sorted(PRONOUNS))})\]", re.IGNORECASE)
    for line, content in enumerate(read_text(path).splitlines(), 1):
        if not content.strip():
            continue
        numbered = re.fullmatch(r"\s*(\d+)\s+(.*?)\s*", content)
        if not (numbered and (pronoun := bracketed.search(numbered[2]))):
            raise InputError(
                f"{path}, line {line}: expected a number, then a sentence with a [pronoun]."
            )
        if (number := int(numbered[1])) in numbers:
            raise InputError(f"{path}, line {line}: the number {number} is used twice.")
        numbers.add(number)
        before, after = (
            re.sub(r"[\[\]]", "", side)
            for side in (numbered[2][: pronoun.start()], numbered[2][pronoun.end() :])
        )
        items.append(
            {
                "id": f"{part}:{numbered[1]}",
                "part": part,
                "pair": number,
                "before": before,
                "answer": pronoun[1],
                "rival": swap_pronoun(pronoun[1], before, after),
                "after": after,
            }
        )
    return items
