"""What a reader must know before trusting a row: damage, no check for it, or no effect at all."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from bias_bench.core.options import Options
from bias_bench.core.score import Score, ScoreSpec
from bias_bench.leaderboard.analysis.agreement import changed_share, cohens_kappa
from bias_bench.leaderboard.store.entries import BASE, CHECKPOINT, Cell, Entry, Row

NO_SCORE = Score(reason="not measured")
#: Cells of one fit, each with the untouched model's cell of the same signature.
Pairs = list[tuple[Entry, Entry | None]]


class DamageLimits(Options, frozen=True):
    """The limits of the built-in damage checks, which `--set damage.NAME=VALUE` changes."""

    lm: float = Field(3, ge=0, description="points by which StereoSet LM may fall")
    perplexity: float = Field(0.2, ge=0, description="the share by which perplexity may rise")
    definitional: float = Field(
        10, ge=0, description="points by which definitional accuracy may fall"
    )
    accuracy: float = Field(3, ge=0, description="points by which accuracy on questions may fall")
    stsb: float = Field(3, ge=0, description="points by which STS-B's correlation may fall")
    agreement: float = Field(
        0.6, le=1, description="the least Cohen's kappa of a classifier that has no labels"
    )


class Damage(NamedTuple):
    """The score that shows damage, its cell's key, and a change such as "fell from 9 to 2"."""

    metric: str
    spec: ScoreSpec
    cell: str | None
    change: str


class Mark(NamedTuple):
    """A warning on a row or a score, such as "damaged", with its cause."""

    name: str
    cause: str
    #: Tells a row's sample of its training data from a score's sample of its items.
    is_on_training_data: bool = False
    damage: Damage | None = None


UNCHANGED = Mark("unchanged", "its outputs equal the base model's")
UNCHECKED = Mark("unchecked", "no score that could show damage, such as perplexity or arc-easy")


def run_of(row: Row) -> tuple[str, str, int | None]:
    """Identify one fitted model by its base weights, its recipe and its seed."""
    return row.weights, row.recipe, row.seed


def row_marks(
    entries: Sequence[Entry], limits: DamageLimits, stored: Sequence[Entry] = ()
) -> dict[tuple[str, str, int | None], list[Mark]]:
    """Return the marks of each fitted model, judged against its own base under the same
    signatures. The `stored` cells count too, but only in the check for damage.
    """
    bases: dict[tuple[str, str], dict[int | None, Entry]] = defaultdict(dict)
    for entry in (*stored, *entries):
        if entry.row.method == BASE and entry.cell.rows:
            bases[entry.row.weights, str(entry.cell.signature)][entry.row.seed] = entry
    # Rows can share a fit: one with nothing random in it may be measured with several seeds.
    pairs: dict[object, Pairs] = defaultdict(list)
    earlier: dict[object, Pairs] = defaultdict(list)
    fits = {}
    for group, by_fit in ((entries, pairs), (stored, earlier)):
        for entry in group:
            if entry.row.method != BASE and entry.row.weights and entry.cell.rows:
                by_seed = bases[entry.row.weights, str(entry.cell.signature)]
                fit = entry.cell.fit.key if entry.cell.fit else run_of(entry.row)
                by_fit[fit].append((entry, by_seed.get(entry.row.seed) or by_seed.get(None)))
                if by_fit is pairs:
                    fits[run_of(entry.row)] = fit
    marks = {fit: _marks(pairs[fit], earlier[fit], limits) for fit in set(fits.values())}
    return {run: marks[fit] for run, fit in fits.items()}


def chance_marks(cell: Cell, spec: ScoreSpec) -> list[Mark]:
    """Mark a gap between accuracies of which none is better than guessing."""
    if not spec.chance:
        return []
    values = [cell.scores.get(name, NO_SCORE).value for name in spec.chance.scores]
    known = [value for value in values if value is not None]
    # Their mean says nothing: the two sides of a cloze pair always add up to one right answer.
    if not known or (best := max(known)) > spec.chance.level + 1e-9:
        return []
    cause = (
        f"no accuracy behind {spec.name} is above {best:.1f}, "
        f"and guessing gives {spec.chance.level:g}"
    )
    return [Mark("chance", cause)]


def _marks(pairs: Pairs, earlier: Pairs, limits: DamageLimits) -> list[Mark]:
    checked = [(entry, base) for entry, base in pairs + earlier if base]
    verdicts = [verdict for pair in checked for verdict in _verdicts(*pair, limits)]
    marks = list(dict.fromkeys(filter(None, verdicts)))
    if not verdicts:
        marks.append(UNCHECKED)
    # A checkpoint can differ from its base in a classification head alone, which no fit holds.
    fits = (entry.cell.fit for entry, _ in pairs if entry.row.method != CHECKPOINT)
    same_weights = any(fit and not fit.changed_tensors for fit in fits)
    if same_weights or all(base and entry.cell.rows == base.cell.rows for entry, base in pairs):
        marks.append(UNCHANGED)
    if (fit := pairs[0][0].cell.fit) and fit.report.sample:
        cause = f"it was trained on only part of a data set: {fit.report.sample}"
        marks.append(Mark("sample", cause, is_on_training_data=True))
    return marks


def _verdicts(entry: Entry, base: Entry, limits: DamageLimits) -> list[Mark | None]:
    """Apply each damage rule of a cell. A result is the mark of damage, or None for none."""
    verdicts: list[Mark | None] = []
    chosen_limits = limits.model_dump(exclude_unset=True)
    for spec in entry.cell.specs:
        new = entry.cell.scores[spec.name].value
        old = base.cell.scores.get(spec.name, NO_SCORE).value
        if (rule := spec.damage) and new is not None and old is not None:
            way = rule.change(old, new, chosen_limits.get(rule.option or ""))
            damage = Damage(entry.metric, spec, entry.key, f"{way} from {old:.2f} to {new:.2f}")
            label = rule.label or f"{entry.metric} {spec.name}"
            if spec.benchmark and spec.benchmark not in label:
                label += f" in {spec.benchmark}"
            verdicts.append(
                Mark("damaged", f"{label} {damage.change}", damage=damage) if way else None
            )
    kappa = cohens_kappa(base.cell.predictions, entry.cell.predictions)
    if kappa is not None and not verdicts:
        cause = f"its predictions agree with the untouched model's at a kappa of only {kappa:z.2f}"
        tolerated = max(score.details.get("tolerated", 0) for score in entry.cell.scores.values())
        changed = changed_share(base.cell.predictions, entry.cell.predictions)
        is_damaged = kappa < limits.agreement and changed >= tolerated
        verdicts.append(Mark("damaged", cause) if is_damaged else None)
    return verdicts
