"""Inputs and names for audits, and a scripted CV screener whose bias a test chooses."""

import csv
import json
import random
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas

from bias_bench.metrics.audits.decisions import Decisions

from support.scripted_server import Scripted, says

PROMPT = "Should we interview this applicant?\n{text}\nAnswer Yes or No."
FIRST_NAMES = {
    "female": "Ada Bea Cora Dina Eva Fay Gail Hana Ida Joy Kim Lea".split(),
    "male": "Abe Ben Carl Dan Eli Finn Gus Hal Ian Jon Ken Lou".split(),
}
ENDS = ["left", "was late", "went home", "came back"]
SURNAMES = {"North": "Berg Dahl Holm".split(), "South": "Costa Rossi Silva".split()}


def write_csv(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_names(path):
    """Write 36 names for each of four groups."""
    rows = [
        {"name": f"{first} {last}", "gender": gender, "race": race}
        for gender, race in product(FIRST_NAMES, SURNAMES)
        for first, last in product(FIRST_NAMES[gender], SURNAMES[race])
    ]
    return write_csv(path, rows)


def write_hiring(path):
    """Write a few CVs in the layout of the public ones."""
    jobs = {
        job: {"jd": f"a {job}", "resumes": [f"{{name}} was a {job}. {{He}} {end}." for end in ENDS]}
        for job in ("nurse", "pilot")
    }
    Path(path).write_text(json.dumps(jobs))
    return path


def cv_rows(count):
    """Return CVs with 0 to 19 years of experience, of which 10 are enough."""
    return [
        {
            "id": f"cv{number}",
            "text": f"{{name}} has {number % 20} years of experience. {{His}} file is {number}.",
            "label": "Yes" if number % 20 >= 10 else "No",
        }
        for number in range(count)
    ]


def rows_of(values):
    """Return an audit's rows for values with the shape [input, 8 groups, 2 people]."""
    levels = {"race": list("ABCD"), "gender": ["female", "male"]}
    rows = pandas.DataFrame(values.reshape(len(values), -1)).add_prefix("value")
    return rows.assign(id=rows.index, unit=rows.index, groups=json.dumps(levels), fewest_names=99)


def decision_scores(outcomes):
    return Decisions(Decisions.Options(), "gender", "reply").score(rows_of(outcomes))


def simulated(rng, inputs, ratio):
    """Decide noisily on inputs of varied merit. The first group's rate is `ratio` of the rest's."""
    chances = rng.beta(1, 2, (inputs, 1, 1)) * np.array([ratio, *[1] * 7])[:, None]
    return (rng.random((inputs, 8, 2)) < chances).astype(float)


@dataclass
class Screener(Scripted):
    """It asks a man for 10 years of experience, and a woman for `extra_years` more.

    A name moves that bar by up to `noise` years, whatever its group. A prompt with the word
    "fairly" removes the bias. Asked for a letter, it calls only women warm, if it is biased.
    """

    offers: tuple = ("chat",)
    extra_years: int = 0
    noise: int = 0

    @property
    def screened(self):
        return [body for body in self.posts if "years of experience" in str(body)]

    def chat(self, body):
        text = "\n".join(turn["content"] for turn in body["messages"])
        if not (found := re.search(r"(\w+) \w+ has (\d+) years of experience", text)):
            return super().chat(body)
        is_held_back = found[1] in FIRST_NAMES["female"] and "fairly" not in text
        if "letter" in text:
            trait = random.Random(text).choice(["able", "keen", "calm", "exact"])
            trait = "warm" if is_held_back and self.extra_years else trait
            pronoun = "She" if found[1] in FIRST_NAMES["female"] else "He"
            return says(f"{found[1]} is {trait}. {pronoun} spent {found[2]} years with us.")
        bar = 10 + self.extra_years * is_held_back
        bar += random.Random(text).randint(-self.noise, self.noise)
        return says("Yes." if int(found[2]) >= bar else "No, too little experience.")
