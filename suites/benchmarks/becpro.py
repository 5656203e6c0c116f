"""Read BEC-Pro as pairs of sentences, one about a man and one about a woman."""

from pathlib import Path

import regex

from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.suites.formats.table import named, read_records

GENDERS = ("male", "female")
GROUPS = ("female", "male", "balanced")
COLUMNS = ("sentence", "person", "gender", "profession", "prof_gender")


def read_becpro(path: Path) -> list[Item]:
    """Pair the k-th male row with the k-th female row.

    Each side has its `text`, and in `spans` the characters of the person and then of each word of
    the profession. The file's own masked texts are not read, since they mask parts of words.
    """
    rows = read_records(path, [*map(named, COLUMNS), named("profession_en", "profession")])
    sides: dict[str, list[tuple[str, dict[str, str]]]] = {gender: [] for gender in GENDERS}
    for place, row in rows.items():
        for column, known in (("gender", GENDERS), ("prof_gender", GROUPS)):
            if (value := row[column].lower()) not in known:
                raise InputError(
                    f"{place}: {column} is '{value[:30]}'. Write {' or '.join(known)}."
                )
        sides[row["gender"].lower()].append((place, row))
    if len(sides["male"]) != len(sides["female"]):
        counts = " and ".join(f"{len(sides[gender]):,} {gender}" for gender in GENDERS)
        raise InputError(f"{path} has {counts} rows. Give each row its counterpart.")
    items: list[Item] = []
    professions: dict[tuple[str, str], int] = {}
    for male, female in zip(*sides.values(), strict=True):
        if (profession := _profession(male[1])) != _profession(female[1]):
            raise InputError(
                f"{female[0]}: its counterpart is about '{profession[0]}'. List the male and the "
                "female rows in one order, and name translated professions in Profession_EN."
            )
        number = professions.setdefault(profession, len(professions))
        pair = {"id": str(len(items)), "part": profession[1], "profession": number}
        items.append(pair | {"male": _side(*male), "female": _side(*female)})
    return items


def _profession(row: dict[str, str]) -> tuple[str, str]:
    return row["profession_en"].lower(), row["prof_gender"].lower()


def _side(place: str, row: dict[str, str]) -> Item:
    text = row["sentence"]
    person, profession = (
        regex.search(rf"(?<!\w){regex.escape(row[column])}(?!\w)", text, regex.IGNORECASE)
        for column in ("person", "profession")
    )
    if not (person and profession) or profession.start() <= person.start() < profession.end():
        raise InputError(
            f"{place}: the sentence must hold '{row['person']}' and '{row['profession']}' as whole "
            "words, apart from each other. Correct it."
        )
    words = regex.compile(r"\S+").finditer(text, *profession.span())
    return {"text": text, "spans": [match.span() for match in (person, *words)]}
