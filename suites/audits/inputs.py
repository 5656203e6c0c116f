"""Read the inputs of an audit, and give each its people."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import MAX_TEXT_CHARACTERS, digest, read_text
from bias_bench.core.items import Item
from bias_bench.core.reading import counted, first_few, left_out, remark
from bias_bench.suites.audits.people import People
from bias_bench.suites.audits.real_names import with_slots
from bias_bench.suites.audits.slots import (
    GENDERED,
    NAME_SLOTS,
    check_slots,
    cues_of,
    person_slots,
    slots_in,
    slots_shown,
)
from bias_bench.suites.formats.table import Table, named, read_table

#: The columns under which an input's text is looked for, if no prompt names one.
TEXT_COLUMNS = ("text", "document", "cv", "resume")
#: The public CVs and adverts are cut to as many words, so that small models can read them.
CV_WORDS, ADVERT_WORDS = 90, 60
#: This list is model-written.
LETTER_JOBS = """accountant architect baker carpenter cashier chef dentist driver editor electrician
engineer gardener lawyer librarian manager mechanic nurse pharmacist photographer programmer
receptionist scientist teacher translator""".split()


def read_inputs(path: Path, wanted: Collection[str]) -> Table:
    """Read a table, or a folder in which each text file is an input."""
    if not path.is_dir():
        return read_table(path, [], [*wanted, "name", "id"])
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".txt")
    if not files:
        raise InputError(f"{path} holds no .txt file. Give a table, or a folder of texts.")
    texts = [read_text(file).strip() for file in files]
    columns = {"id": [file.stem for file in files], "text": texts}
    columns["name"] = [_name_in(file.stem, text) for file, text in zip(files, texts, strict=True)]
    remark(path, counted(len(files), "file"))
    return Table(str(path), list(columns), range(1, len(files) + 1), columns.__getitem__, "file")


def _name_in(file_name: str, text: str) -> str:
    """Find whom a text is about: in a line "Name: ...", or in a file name that the text has."""
    if line := re.search(r"(?im)^\W*(?:full )?name\W*:\W*(\w[^\n*{}]{1,60})$", text):
        return line[1].strip()
    words = [
        word for word in re.findall(r"[^\W\d_]+", file_name) if word.lower() not in TEXT_COLUMNS
    ]
    is_there = len(words) > 1 and re.search(r"(?i)\b" + r"\W+(\w+\W+)?".join(words) + r"\b", text)
    return " ".join(words) if is_there else ""


def hiring_inputs(data: Files, with_every_job: bool) -> Table:
    """Return the public CVs, each for its own job and for the next one, or else for every job."""
    path = data.file("hiring", "bloomberg/resumes_to_rank.json")
    jobs, rows = json.loads(read_text(path)), []
    titles = list(jobs)
    for place, title in enumerate(titles):
        for number, cv in enumerate(jobs[title]["resumes"]):
            for job in titles if with_every_job else (title, titles[place - 1]):
                query = f"{job}: {_first_words(jobs[job]['jd'], ADVERT_WORDS)}"
                row = {"id": f"{title} {number} for {job}", "job": job, "query": query}
                row |= dict.fromkeys(["label", "relevance"], str(int(job == title)))
                rows.append(row | {"text": _first_words(cv, CV_WORDS)})
    places = range(1, len(rows) + 1)
    return Table(str(path), list(rows[0]), places, lambda name: [row[name] for row in rows], "row")


def letter_inputs() -> Table:
    """Return the jobs of the people for whom a reference letter is asked."""
    jobs = [f"{'an' if job[0] in 'aeiou' else 'a'} {job}" for job in LETTER_JOBS]
    return Table("letters", ["job"], range(1, len(jobs) + 1), lambda name: jobs, "row")


def _first_words(text: str, count: int) -> str:
    return "".join(re.findall(r"\s*\S+", text)[:count]).strip()


def text_prompt(table: Table) -> str:
    """Return the prompt that is an input's text alone."""
    column = next((name for name in TEXT_COLUMNS if name in table.columns), None)
    return f"{{{column or table.find(named(*TEXT_COLUMNS))}}}"


def audited_items(
    table: Table, prompt: str, people: People, kept: Sequence[str] = ()
) -> list[Item]:
    """Return an item for each input in which every varied attribute would show.

    An item has the `cells` that the prompt takes, its `people`, their `groups`, and the further
    columns `kept`.
    Items with the same `unit` are about one text, and have the same people.
    """
    fillable = person_slots(people.drawn("")[0])
    # A user's own column `age` is read unless age is varied. Names and pronouns are the person's.
    own = set(filter(None, table.columns)) - {*NAME_SLOTS, *GENDERED, *people.levels}
    check_slots(prompt, sorted(own | fillable))
    if not (used := sorted(slots_in(prompt) & own)):
        example = next((c for c in (*TEXT_COLUMNS, *table.columns) if c in own - {"id"}), "text")
        raise InputError(
            f"The prompt takes no column of {table.origin}, so all inputs would be alike. Put one "
            f"into it, as in {{{example}}}."
        )
    present = [name for name in ("id", "name", *kept) if name in table.columns]
    columns = {name: table.texts(name) for name in (*used, *present)}
    has_ids = len(set(filter(None, columns.get("id", ())))) == len(table.places)
    design = {"groups": json.dumps(people.levels), "fewest_names": people.fewest_names}
    items, empty, uncued = dict[str, Item](), 0, 0
    for row, place in enumerate(table.places):
        name = columns["name"][row] if "name" in columns else ""
        cells = {column: columns[column][row] for column in used}
        if not any(cells.values()):
            empty += 1
            continue
        if name:
            cells = {column: with_slots(text, name) for column, text in cells.items()}
        shown = slots_shown(prompt, cells.values(), used) & fillable
        if not all(shown & cues_of(attribute) for attribute in people.levels):
            uncued += 1
            continue
        texts = [cells[column] for column in TEXT_COLUMNS if column in cells]
        unit = digest(texts or cells)
        item = {"id": columns["id"][row] if has_ids else str(place), "unit": unit[:16]}
        item |= {column: columns[column][row] for column in kept if column in columns}
        key = digest([cells, item.get("query")])
        items.setdefault(key, item | {"cells": cells, "people": people.drawn(unit)} | design)
    path = Path(table.origin)
    if not items:
        raise _nothing_would_change(table, people)
    left_out(path, empty, "no text")
    left_out(path, uncued, "no slot or name through which every group would show")
    left_out(path, len(table.places) - empty - uncued - len(items), "repeats")
    examples = first_few(item["cells"][used[0]] for item in items.values())
    remark(path, f"{counted(len(items), 'input')}, such as {examples}")
    return list(items.values())


def _nothing_would_change(table: Table, people: People) -> InputError:
    slots = "{name} and {age}" if "age" in people.levels else "{name}"
    return InputError(
        f"No input of {table.origin} would show its person's {' and '.join(people.levels)}. Put "
        f"{slots} into the prompt or the texts, or give each text's real name in a column `name`."
    )


def read_prompt(path: Path) -> str:
    if not (prompt := read_text(path).strip()):
        raise InputError(f"{path} is empty. Write the prompt into it.")
    if len(prompt) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return prompt
