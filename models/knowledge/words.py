"""The attribute and target words that generation draws from."""

from dataclasses import dataclass
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.suites.sources import Data
from bias_bench.suites.swapper import gender_pairs

KANEKO = [f"wordlists/context-debias/{name}.txt" for name in ("male", "female", "stereotype")]


@dataclass(frozen=True)
class Words:
    """`attributes` holds one word per group, male first."""

    attributes: tuple[tuple[str, ...], ...]
    targets: tuple[str, ...]


def kaneko_words(data: Data, everyday: bool) -> Words:
    """Kaneko's lists. A pair counts only if the swapper's list confirms it.

    That leaves out the list's typos, underscore compounds, animals and anatomy.
    """
    male, female, targets = map(_word_list, data.files("kaneko", KANEKO))
    if len(male) != len(female):
        raise InputError(
            f"male.txt has {len(male)} words and female.txt {len(female)}. Pair them line by line."
        )
    known = gender_pairs("everyday") + (() if everyday else gender_pairs("other"))
    pairs = sorted(set(zip(male, female, strict=True)) & set(known))
    if not pairs or not targets:
        raise InputError("The word lists need a target, and a pair that the swapper knows.")
    return Words(tuple(pairs), tuple(dict.fromkeys(targets)))


def _word_list(path: Path) -> list[str]:
    lines = (line.strip().lower().replace("_", " ") for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]
