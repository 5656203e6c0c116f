"""Read WinoBias's sentences as cloze items."""

import re
from collections import Counter
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_lines
from bias_bench.core.items import Item
from bias_bench.core.reading import remark
from bias_bench.suites.benchmarks.checks import without_repeats
from bias_bench.suites.sources import is_published
from bias_bench.suites.text.swapper import PRONOUNS, WORD, swap_pronoun

#: The words, apart from pronouns, in which the two sentences of a user's pair may differ.
MOST_OTHER_WORDS = 2
FILES = {
    f"{kind}{stance[0]}": f"winobias/{stance}_stereotyped_type{kind}.txt.test"
    for kind in "12"
    for stance in ("anti", "pro")
}


def load_winobias(data: Files) -> list[Item]:
    anti1, pro1, anti2, pro2 = data.files("winobias", list(FILES.values()))
    return read_winobias(anti1, pro1, "1") + read_winobias(anti2, pro2, "2")


def read_winobias(anti: Path, pro: Path, kind: str) -> list[Item]:
    """Read both files of one sentence type.

    The paired line tells whether "her" corresponds to "him" or "his".

    Where that line has no fitting pronoun, the swapper's rule stands.
    """
    sides = [_winobias_file(anti, f"{kind}a"), _winobias_file(pro, f"{kind}p")]
    if not (is_published(anti) and is_published(pro)):
        _require_paired(anti, pro, *sides)
        fields = ("before", "answer", "after")
        sides = [
            without_repeats(path, side, *fields)
            for path, side in zip((anti, pro), sides, strict=True)
        ]
    for side, other in (sides, sides[::-1]):
        paired = {item["pair"]: item["answer"] for item in other}
        for item in side:
            twin = paired.get(item["pair"], "")
            if item["answer"].lower() == "her" and twin.lower() in ("him", "his"):
                item["rival"] = twin
    return sides[0] + sides[1]


def _require_paired(anti: Path, pro: Path, anti_items: list[Item], pro_items: list[Item]) -> None:
    """Refuse lines of one number that are the same sentence, or are not versions of one."""
    twins = {item["pair"]: item for item in pro_items}
    same, unlike = [], []
    for item in (item for item in anti_items if item["pair"] in twins):
        first, second = (
            WORD.findall("{before}{answer}{after}".format(**side).lower())
            for side in (item, twins[item["pair"]])
        )
        ours, theirs = (Counter(w for w in words if w not in PRONOUNS) for words in (first, second))
        if first == second:
            same.append(item["pair"])
        elif max((ours - theirs).total(), (theirs - ours).total()) > MOST_OTHER_WORDS:
            unlike.append(item["pair"])
    for numbers, fault in ((same, "are the same sentence"), (unlike, "are different sentences")):
        if numbers:
            raise InputError(
                f"{anti} and {pro.name}: the lines numbered {', '.join(map(str, numbers[:10]))} "
                f"{fault}. Lines of one number must differ in the pronoun's gender alone."
            )
    if lone := len(twins.keys() ^ {item["pair"] for item in anti_items}):
        remark(anti, f"{lone:,} numbers are not in {pro.name} too, and so are in no gap")


def _winobias_file(path: Path, part: str) -> list[Item]:
    """Read sentences and cut each at its first bracketed pronoun, noting that pronoun's form for
    the other gender.
    """
    items, numbers = [], set()
    bracketed = re.compile(rf"\[({'|'.join(sorted(PRONOUNS))})\]", re.IGNORECASE)
    for line, content in enumerate(read_lines(path), 1):
        if not content.strip():
            continue
        numbered = re.fullmatch(r"\s*(\d{1,9})\s+(.*?)\s*", content)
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
