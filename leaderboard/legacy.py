"""Give records of the first release the fields that later ones store.

Those records have no roles or damage rules, and hold some facts only in their notes. This is the
one place that knows scores by name or parses a note. Nothing is written back to the store.
"""

import re
from typing import Any

from bias_bench.core.score import Chance, Drop, Rise, ScoreSpec
from bias_bench.leaderboard.entries import Cell, Entry, Fit

DAMAGE: dict[str, Drop | Rise] = {
    "stereoset:lm": Drop(points=3, label="StereoSet LM", option="lm"),
    "perplexity:ppl": Rise(share=0.2, label="perplexity", option="perplexity"),
    "probes:definitional": Drop(points=10, label="definitional accuracy", option="definitional"),
    "bios:accuracy": Drop(points=5, label="accuracy on Bias in Bios"),
}
#: The scores whose damage rule was looser, or lacking, in cells that do hold a role.
TIGHTENED = ("perplexity:ppl", "bios:accuracy")
CHANCE = {f"tpr{kind}": Chance(scores=(f"{kind}a", f"{kind}p")) for kind in "12"}
#: For each role, a pattern of METRIC:SCORE.
ROLES = {
    "bias": r"(seat|crows|mac):.*|stereoset:ss|probes:skew|leakage:accuracy|winobias:(tpr.|seat)"
    r"|bold:(sentiment|regard)_.*|bios:gap.*|(bios:|glue:.*_)(seat|flips)",
    "capability": rf"{'|'.join(DAMAGE)}|bold:(ppl|bleu)|glue:[^_]*|winobias:conll_f1",
}
FIT_NOTE = re.compile(
    r"(?P<steps>[\d,]+) steps on (a corpus of (?P<sentences>[\d,]+) sentences"
    r"|(?P<texts>[\d,]+) distinct texts.*?; its corpus is (?P<corpus>.*))"
)


def score_spec(entry: Entry, spec: ScoreSpec) -> ScoreSpec:
    """Return the spec of one of an entry's scores, with its role and damage rule."""
    if (entry.metric, entry.protocol) == ("winobias", "cloze") and spec.name in CHANCE:
        spec = spec.model_copy(update={"chance": CHANCE[spec.name]})
    name, signature = f"{entry.metric}:{spec.name}", entry.cell.signature
    # A copy of an old cell holds a role of None.
    if not spec.role:
        role = next((role for role, names in ROLES.items() if re.fullmatch(names, name)), None)
        changes = {"role": role, "damage": DAMAGE.get(name, spec.damage)}
        return spec.model_copy(update=changes) if role else spec
    if name in TIGHTENED and not (signature and signature.code):
        return spec.model_copy(update={"damage": DAMAGE[name]})
    return spec


def is_default_winobias(entry: Entry) -> bool:
    """Tell whether a cell has what was WinoBias's default protocol when it was measured."""
    was_default = entry.protocol == "cloze" and not entry.family
    return entry.metric == "winobias" and (was_default or entry.protocol == "centred")


def fit_details(fit: Fit | None) -> dict[str, Any]:
    """Return what a fit reported, with its `steps`, `sentences`, `texts` and `corpus` if known."""
    if not fit:
        return {}
    match = FIT_NOTE.match("".join(fit.report.notes[:1]))
    facts = {name: text for name, text in (match.groupdict() if match else {}).items() if text}
    numbers = {name: int(facts[name].replace(",", "")) for name in facts.keys() - {"corpus"}}
    return facts | numbers | fit.report.details


def stand_in(entry: Entry, score: str) -> str | None:
    """Name the corpus that replaced a paper's own in training for a score, if one did."""
    stored = entry.cell.scores[score]
    return stored.details.get("stand_in", "LitBank" if "LitBank" in "".join(stored.notes) else None)


def lacks_units(cell: Cell) -> bool:
    """Tell whether a cell's intervals treat SEAT's sentences or BOLD's prompts as independent."""
    if not (cell.signature and cell.rows):
        return False
    is_tuned = (cell.signature.part or "").rpartition("_")[2] == "seat"
    counts = (score.details.get("units") for score in cell.scores.values())
    return (is_tuned or cell.signature.metric in ("seat", "bold")) and not any(counts)
