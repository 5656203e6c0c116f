"""The attribute and target words that generation draws from."""

from dataclasses import dataclass
from pathlib import Path

from bias_bench.core.errors import InputError, unknown
from bias_bench.suites.sources import Data
from bias_bench.suites.text import words

SELECTIONS = ("everyday", "all")


@dataclass(frozen=True)
class Words:
    """The attribute words and the target words of one bias type."""

    attributes: words.Attributes
    targets: tuple[str, ...]

    def counterparts(self, attributes: tuple[str, ...], first: int, other: int) -> dict[str, str]:
        """Return what each word becomes when group `first` turns into `other`.

        Every group moves on by as many places, so that two groups in one sentence stay two.
        """
        size = len(attributes)
        table: dict[str, str] = {}
        for group in ((first + step) % size for step in range(size)):
            for row in (attributes, *self.attributes):
                table.setdefault(row[group], row[(group + other - first) % size])
        return table


def find_words(data: Data, bias_type: str, attributes: str, targets: Path | None) -> Words:
    """Load the word lists.

    `attributes` is one of `SELECTIONS`, or the user's files separated by commas.
    """
    if attributes not in SELECTIONS:
        paths = [Path(path.strip()).expanduser() for path in attributes.split(",")]
        if len(paths) == 1 and not paths[0].suffix and not paths[0].exists():
            raise unknown("--attributes", attributes, SELECTIONS)
        rows = words.read_attributes(paths)
        if bias_type == "gender" and len(rows[0]) != 2:
            raise InputError(
                f"{attributes} names {len(rows[0])} groups, and the gender swapper knows two. "
                "Name your own --bias-type."
            )
    elif bias_type == "gender":
        rows = words.kaneko_pairs(data, everyday=attributes == "everyday")
    elif bias_type in words.AUTHORS_GROUPS:
        rows = words.authors_attributes(data, bias_type)
    else:
        raise InputError(
            f"There are attribute words for gender, race and religion, not for '{bias_type}'. "
            "Give yours with --attributes FILE: a row of counterparts a line, like 'young, old'."
        )
    listed = words.read_targets(targets.expanduser()) if targets else words.kaneko_targets(data)
    return Words(rows, listed)
