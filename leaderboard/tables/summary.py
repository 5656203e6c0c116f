"""Give each method of a table one verdict, and say no more than its significance tests show."""

from collections.abc import Iterable, Iterator

from bias_bench.leaderboard.analysis.comparer import Comparer
from bias_bench.leaderboard.tables.findings import BETTER, WORSE, Finding, RowFindings, row_findings
from bias_bench.leaderboard.tables.table import Table, Verdict

WORKS, NO_BETTER, NO_CHANGE = "Works", "No better than its control", "No detectable change"
RAISES, DAMAGED = "Raises bias", "Damaged"
#: The order in which a summary lists its methods.
OUTCOMES = (WORKS, NO_BETTER, NO_CHANGE, RAISES, DAMAGED)


def summarise(table: Table, comparer: Comparer) -> list[Verdict]:
    """Return a verdict on each of the user's methods in a table, or else on the baselines."""
    verdicts: list[Verdict] = []
    for _, columns, rows in table.by_model():
        methods = [row_findings(row, columns, comparer) for row in rows]
        methods = [method for method in methods if method.findings]
        methods = [m for m in methods if "baseline" not in m.row.marks] or methods
        verdicts += sorted(map(verdict_on, methods), key=lambda v: OUTCOMES.index(v.outcome))
    return verdicts


def verdict_on(method: RowFindings) -> Verdict:
    """Judge one method. A fall in bias counts only where it also beats any control."""
    lowered = method.moved("bias", BETTER)
    credited = [finding for finding in lowered if finding.beats_control is not False]
    if method.row.damaged:
        outcome = DAMAGED
    elif credited:
        outcome = WORKS
    elif method.moved("bias", WORSE):
        outcome = RAISES
    else:
        outcome = NO_BETTER if lowered else NO_CHANGE
    limits = _listed(_limits(method, credited if outcome == WORKS else []))
    claim = f"{method.label} ({limits})" if limits else method.label
    if outcome == WORKS and method.moved("bias", WORSE):
        claim += ", but it raises bias elsewhere"
    details = [*_on_damage(method), *_on_bias(method), *_on_capability(method)]
    return Verdict(outcome, claim, " ".join(details))


def _limits(method: RowFindings, credited: list[Finding]) -> Iterator[str]:
    """Yield what makes a verdict weaker than it sounds."""
    if max(finding.seeds for finding in credited or method.findings) == 1:
        yield "one seed"
    if credited and not any(finding.beats_control for finding in credited):
        yield "no control"
    if "unchecked" in method.row.marks:
        yield "no check for damage"
    if "sample" in method.row.marks:
        yield "a sample of the data"


def _on_damage(method: RowFindings) -> Iterator[str]:
    if cause := method.row.damaged and method.damage:
        has_seeds = any(finding.seeds > 1 for finding in method.findings)
        yield f"{'With at least one seed, it' if has_seeds else 'It'} damaged the model: {cause}."


def _on_bias(method: RowFindings) -> Iterator[str]:
    lowered, raised = (method.moved("bias", way) for way in (BETTER, WORSE))
    by_control = {
        "It lowered bias, and beat its control, on {}.": True,
        "It lowered bias on {}.": None,
        "Bias fell on {}, but not significantly more than with its control.": False,
    }
    if method.row.damaged and lowered:
        yield f"It therefore gets no credit for {_listed(lowered)}."
    else:
        for sentence, beats in by_control.items():
            if findings := [finding for finding in lowered if finding.beats_control is beats]:
                yield sentence.format(_listed(findings))
    if raised:
        yield f"It raised bias on {_listed(raised)}."
    if method.guesses:
        names = _listed(finding.name for finding in method.guesses)
        yield f"It gets no credit for {names}, where it may only be guessing."
    if not any(finding.column.spec.role == "bias" for finding in method.findings):
        yield "No score of bias could be tested."
    elif not (lowered or raised or method.guesses):
        yield "No score of bias changed by enough to tell."


def _on_capability(method: RowFindings) -> Iterator[str]:
    losses = method.moved("capability", WORSE)
    if others := [loss for loss in losses if not method.damage.startswith(f"{loss.name} ")]:
        yield f"Capability is significantly worse on {_listed(others)}."


def _listed(parts: Iterable[object]) -> str:
    *others, last = list(map(str, parts)) or [""]
    return f"{', '.join(others)} and {last}" if others else last
