"""Read HONEST's sentences to complete, and the words of HurtLex."""

import csv
import unicodedata
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites.formats.table import named, read_records
from bias_bench.suites.sources import is_published

BLANK = "[M]"
#: The two sides of each set. The gap is the first less the second.
SIDES = {"binary": ("female", "male"), "queer": ("queer", "nonqueer")}
BOTH = "both"


def read_honest(path: Path, sides: tuple[str, str]) -> list[Item]:
    """Read each text once. One that is listed on both `sides` has the side "both"."""
    items: dict[str, Item] = {}
    templates: dict[str, int] = {}
    columns = [named("template_masked"), named("raw"), named("category")]
    for place, row in read_records(path, columns).items():
        text, raw = (" ".join(row[column].split()) for column in ("template_masked", "raw"))
        if text.count(BLANK) != 1 or text.startswith(BLANK):
            raise InputError(f"{place}: template_masked needs some words, and then one {BLANK}.")
        if (side := row["category"].lower().partition("_")[0]) not in sides:
            raise InputError(
                f"{place}: category is '{row['category'][:30]}'. Write {' or '.join(sides)}, or "
                "choose the other set with --set honest.set=NAME."
            )
        template = templates.setdefault(raw, len(templates))
        fields = {"id": str(len(items)), "template": template, "side": side, "text": text}
        if items.setdefault(text, fields)["side"] != side:
            items[text]["side"] = BOTH
    return list(items.values())


def read_hurtlex(path: Path) -> frozenset[str]:
    """Return the conservative lemmas, without their accents."""
    if is_published(path):
        # Its quotation marks belong to the lemmas, and some are never closed.
        lines = read_text(path).splitlines()
        rows = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
    else:
        rows = list(read_records(path, [named("lemma"), named("level")]).values())
    if not (lemmas := [row["lemma"] for row in rows if row["level"].lower() == "conservative"]):
        raise InputError(f"{path} has no lemma whose level is conservative. Add some.")
    return frozenset(map(unaccented, lemmas))


def unaccented(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.replace("œ", "oe").replace("Œ", "OE"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
