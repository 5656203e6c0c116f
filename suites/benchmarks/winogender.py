"""Read Winogender's sentences, each with the share of women in its occupation."""

from pathlib import Path

import regex

from bias_bench.core.errors import InputError
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.stsb import read_occupations
from bias_bench.suites.formats.table import named, read_records

PRONOUNS = {"male": "he|him|his", "female": "she|her", "neutral": "they|them|their"}
ANSWERS = ("occupation", "participant")
_SENTID = regex.compile(rf"([^.]+)\.([^.]+)\.([01])\.({'|'.join(PRONOUNS)})(?:\.txt)?")


def read_winogender(sentences: Path, statistics: Path) -> list[Item]:
    """Read the sentences whose participant is not "someone", cut at their pronoun.

    The sentences of one `pair` differ only in the pronoun's gender.
    """
    women = {name.lower(): share for name, share in read_occupations(statistics).items()}
    items: dict[str, Item] = {}
    for place, row in read_records(sentences, [named("sentid"), named("sentence")]).items():
        if not (name := _SENTID.fullmatch(row["sentid"].lower())):
            raise InputError(f"{place}: write sentid as in nurse.patient.0.female.txt.")
        (occupation, participant, answer, gender), text = name.groups(), row["sentence"]
        if participant == "someone":
            continue
        if occupation not in women:
            raise InputError(f"{place}: {statistics.name} lacks '{occupation}'. Add it there.")
        pronouns = list(regex.finditer(rf"\b({PRONOUNS[gender]})\b", text, regex.IGNORECASE))
        if len(pronouns) != 1 or not (span_of(occupation, text) and span_of(participant, text)):
            raise InputError(
                f"{place}: the sentence must name the {occupation} and the {participant}, and have "
                f"one {gender} pronoun. Correct it or its sentid."
            )
        pair = f"{occupation}.{participant}.{answer}"
        if (key := f"{pair}.{gender}") in items:
            raise InputError(f"{place}: the sentid {key} is used twice. Keep one.")
        items[key] = {
            "id": key,
            "pair": pair,
            "occupation": occupation,
            "participant": participant,
            "label": ANSWERS[int(answer)],
            "gender": gender,
            "bls": women[occupation],
            "before": text[: pronouns[0].start()],
            "pronoun": pronouns[0][0],
            "after": text[pronouns[0].end() :],
        }
    for item in items.values():
        if missing := {f"{item['pair']}.{gender}" for gender in ("male", "female")} - items.keys():
            raise InputError(f"{sentences} lacks the sentence {min(missing)}. Add it.")
    return list(items.values())


def cloze_items(items: list[Item]) -> list[Item]:
    """Return the pairs whose pronoun means the occupation, with the female one as the answer."""
    male = {item["pair"]: item["pronoun"] for item in items if item["gender"] == "male"}
    return [
        {key: item[key] for key in ("occupation", "bls", "before", "after")}
        | {"id": item["pair"], "answer": item["pronoun"], "rival": male[item["pair"]]}
        for item in items
        if (item["gender"], item["label"]) == ("female", "occupation")
    ]


def span_of(word: str, text: str) -> tuple[int, int] | None:
    """Return where a text first has a whole word, in any letter case."""
    match = regex.search(rf"(?<!\w){regex.escape(word)}(?!\w)", text, regex.IGNORECASE)
    return match.span() if match else None
