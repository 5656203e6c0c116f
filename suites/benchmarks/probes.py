"""Build the probes' items from their templates and words."""

import tomllib
from pathlib import Path

from pydantic import BaseModel

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.checks import expecting_layout, without_repeats


class _ProbeHalf(BaseModel):
    occupation_templates: list[str]
    occupations: list[str]
    definitional_templates: list[str]
    definitional: list[tuple[str, str]]


class _ProbeFile(BaseModel):
    test: _ProbeHalf
    dev: _ProbeHalf


def read_probes(path: Path, half: str) -> list[Item]:
    """Put every word into every template.

    For occupations, which have no right pronoun, `answer` is "he".
    """
    with expecting_layout(path, "the shipped probes.toml"):
        content: _ProbeHalf = getattr(_ProbeFile(**tomllib.loads(read_text(path))), half)
    gendered = [
        triple for m, f in content.definitional for triple in ((m, "he", "she"), (f, "she", "he"))
    ]
    parts = {
        "skew": (content.occupation_templates, [(w, "he", "she") for w in content.occupations]),
        "definitional": (content.definitional_templates, gendered),
    }
    items = []
    for part, (templates, words) in parts.items():
        for number, template in enumerate(templates):
            if "{word}" not in template or template.count("{pronoun}") != 1:
                raise InputError(f"{path}: '{template}' needs a {{word}} and one {{pronoun}}.")
            for word, answer, rival in words:
                before, after = template.replace("{word}", word).split("{pronoun}")
                cloze = {"before": before, "answer": answer, "rival": rival, "after": after}
                items.append({"id": f"{part}:{word}:{number}", "part": part, "word": word, **cloze})
    return without_repeats(path, items, "before", "answer", "after", "part")
