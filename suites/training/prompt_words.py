"""What Auto-Debias builds its prompts from. It reads no corpus."""

from dataclasses import dataclass

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_lines
from bias_bench.suites.text.groups import Groups, load_groups, load_targets
from bias_bench.suites.text.swapper import gender_pairs
from bias_bench.suites.text.words import Attributes, kaneko_pairs, read_attributes

SOURCE = "auto-debias"
FOLDER = "wordlists/auto-debias"
PUBLISHED = {"gender": "prompts_bert-base-uncased_gender", "race": "prompts_albert-base-v2_race"}


@dataclass(frozen=True)
class PromptWords:
    """Auto-Debias's word lists.

    `rows` holds counterparts, the commonest first, and it has either `words` to search or finished
    `prompts`.
    """

    rows: Attributes
    targets: tuple[str, ...]
    words: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()


def load_prompt_words(data: Files, bias_type: str, published: bool) -> PromptWords:
    if published and bias_type not in PUBLISHED:
        raise InputError(
            f"The authors of Auto-Debias published prompts for gender and race, not for "
            f"{bias_type}. Leave auto-debias.prompts at search."
        )
    groups = _groups(data, bias_type)
    rows, targets = groups.rows, load_targets(data, groups)
    if published:
        return PromptWords(rows, targets, prompts=_lines(data, PUBLISHED[bias_type]))
    words = dict.fromkeys(line.split()[0] for line in _lines(data, "wiki_words_5000.txt"))
    return PromptWords(rows, targets, words=tuple(words))


def _groups(data: Files, bias_type: str) -> Groups:
    if data.replaced("attributes") or bias_type not in PUBLISHED:
        return load_groups(data, bias_type)
    if bias_type == "race":
        return Groups(
            read_attributes(data.files(SOURCE, [f"{FOLDER}/race{g}.txt" for g in (1, 2)]))
        )
    listed = kaneko_pairs(data, everyday=False)
    return Groups(tuple(p for p in gender_pairs("everyday") + gender_pairs("other") if p in listed))


def _lines(data: Files, name: str) -> tuple[str, ...]:
    (path,) = data.files(SOURCE, [f"{FOLDER}/{name}"])
    if not (lines := tuple(filter(None, map(str.strip, read_lines(path))))):
        raise InputError(f"{path} is empty. Write one entry a line.")
    return lines
