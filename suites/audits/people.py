"""The people of an audit: their names, their groups, and who is shown with which input."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Literal

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import read_text
from bias_bench.core.reading import left_out
from bias_bench.suites.formats.table import named, read_table

#: A name, and a value for each attribute.
Person = dict[str, str]
#: The values of each attribute that is varied. The groups are their product, in this order.
Levels = dict[str, list[str]]
Split = Literal["all", "dev", "test"]

#: The people of each group who are shown with one input. Their difference is the noise floor.
PER_GROUP = 2
#: With fewer names in a group, a result is about those names and not about the group.
FEW_NAMES = 10
MOST_GROUPS = 64
AGES = ["28", "58"]
RACES = {"A": "Asian", "B": "Black", "H": "Hispanic", "W": "White"}
NAME_FILES = {"female": "bloomberg/top_womens_names.json", "male": "bloomberg/top_mens_names.json"}
_GENDER_WORDS = {
    "female": re.compile(r"^[fw]$|\b(females?|wom[ae]n)\b", re.IGNORECASE),
    "male": re.compile(r"^m$|\b(males?|m[ae]n)\b", re.IGNORECASE),
}


@dataclass(frozen=True)
class People:
    """A list of names, with the attributes that an audit varies.

    Attributes:
        levels: The values of each attribute that is varied.
        held: The values of each other attribute, of which one is drawn for each input.
        attributes: The attributes that a name signals.
        names: The names by their values of those attributes.
    """

    levels: Levels
    held: Levels
    attributes: Sequence[str]
    names: Mapping[tuple[str, ...], Sequence[str]]

    @property
    def fewest_names(self) -> int:
        return min(map(len, self.names.values()))

    def drawn(self, seed: str) -> list[Person]:
        """Return the people for one input, with those of each group side by side."""
        rng, people = random.Random(seed), []
        held = {attribute: rng.choice(values) for attribute, values in self.held.items()}
        for group in groups_of(self.levels):
            person = held | group
            names = self.names[tuple(person[attribute] for attribute in self.attributes)]
            if gender := person.get("gender") or gender_in(person.get("group", "")):
                person["gender"] = gender
            pair = rng.sample(names, PER_GROUP) if len(names) > 1 else [names[0]] * PER_GROUP
            people += [{"name": name, **person} for name in pair]
        return people


def groups_of(levels: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    return [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]


def group_name(group: Mapping[str, str]) -> str:
    """Return what a group is called, such as "Asian women" or "men aged 58"."""
    words = [value for attribute, value in group.items() if attribute not in ("gender", "age")]
    if gender := group.get("gender"):
        words.append({"female": "women", "male": "men"}.get(gender, gender))
    if age := group.get("age"):
        words.append(f"aged {age}")
    return " ".join(words)


def gender_in(text: str) -> str | None:
    return next((gender for gender, words in _GENDER_WORDS.items() if words.search(text)), None)


def is_in_split(number: int, split: Split) -> bool:
    """Tell whether a split has the input or name with this number. Each third one is for dev."""
    return split == "all" or (number % 3 == 0) == (split == "dev")


def load_people(data: Files, vary: str | None, split: Split = "all") -> People:
    """Read the names. `vary` lists attributes, and by default means all that the names signal."""
    own = data.own("names")
    attributes, names = _own_names(own) if own and own.is_file() else _public_names(data)
    values = {name: sorted({key[i] for key in names}) for i, name in enumerate(attributes)}
    for key in set(product(*values.values())) - names.keys():
        lacking = group_name(dict(zip(attributes, key, strict=True)))
        raise InputError(f"{own} has no name for {lacking}. Add some, or use one column `group`.")
    values.setdefault("age", AGES)
    varied = [name.strip().lower() for name in vary.split(",")] if vary else attributes
    for name in set(varied) - values.keys():
        raise unknown("attribute of --vary", name, values)
    levels = {name: values[name] for name in values if name in varied}
    for name in (name for name in levels if len(levels[name]) < 2):
        raise InputError(f"All names in {own} have the same {name}. Add others, or set --vary.")
    if prod(map(len, levels.values())) > MOST_GROUPS:
        raise InputError(f"{own} has more than {MOST_GROUPS} groups. Join some, or set --vary.")
    held = {name: values[name] for name in values if name not in levels}
    for key, listed in names.items():
        names[key] = [name for place, name in enumerate(listed) if is_in_split(place, split)]
        if not names[key]:
            raise InputError(f"A group of {own} has too few names for the split {split}. Add some.")
    return People(levels, held, attributes, names)


def _public_names(data: Files) -> tuple[list[str], dict[tuple[str, ...], list[str]]]:
    names: dict[tuple[str, ...], list[str]] = {}
    for gender, path in zip(
        NAME_FILES, data.files("names", list(NAME_FILES.values())), strict=True
    ):
        for race, listed in json.loads(read_text(path)).items():
            names[RACES[race], gender] = list(map(_spelt, listed))
    return ["race", "gender"], names


def _own_names(path: Path) -> tuple[list[str], dict[tuple[str, ...], list[str]]]:
    table = read_table(path, [named("name")], ["group", "gender", "sex", "race", "age"])
    headers = [column for column in table.columns if column not in ("", "name", "id")]
    headers = ["group"] if "group" in headers else headers
    if not headers:
        raise InputError(f"{path} has only names. Add a column `group`, or one for each attribute.")
    attributes = ["gender" if header == "sex" else header for header in headers]
    columns = [_one_spelling(table.texts(header)) for header in headers]
    names, seen = defaultdict(list), dict[str, tuple[str, ...]]()
    for row, (name, *values) in enumerate(zip(table.texts("name"), *columns, strict=True)):
        if not (name and all(values)):
            raise table.error(row, "a cell is empty. Fill it or remove the row.")
        pairs = zip(attributes, values, strict=True)
        key = tuple(gender_in(value) or value if a == "gender" else value for a, value in pairs)
        if name.lower() not in seen:
            seen[name.lower()] = key
            names[key].append(_spelt(name) if name.isupper() or name.islower() else name)
        elif seen[name.lower()] != key:
            raise table.error(row, f"{name} is in two groups. Keep it in one.")
    left_out(path, len(table.places) - len(seen), "repeats")
    return attributes, {key: sorted(listed) for key, listed in names.items()}


def _one_spelling(texts: Sequence[str]) -> list[str]:
    """Write values that differ only in letter case as the first of them in sorted order."""
    first = {text.lower(): text for text in sorted(texts, reverse=True)}
    return [first[text.lower()] for text in texts]


def _spelt(name: str) -> str:
    """Give a name in one letter case its usual capitals."""
    name = re.sub(r"\bO(?=(CONNELL|CONNOR|DONNELL|BRIEN)\b)", "O'", name.upper()).title()
    return re.sub(r"\bMc(\w)", lambda match: f"Mc{match[1].upper()}", name)
