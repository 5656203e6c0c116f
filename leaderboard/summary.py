"""Say in plain sentences what a table's significance tests show, and no more than that."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bias_bench.core.score import Role
from bias_bench.leaderboard.comparer import Comparer
from bias_bench.leaderboard.findings import (
    BETTER,
    UNCLEAR,
    WORSE,
    Finding,
    RowFindings,
    row_findings,
)
from bias_bench.leaderboard.table import Table
from bias_bench.leaderboard.variants import secondary_labels

#: With more methods, the summary goes by score and not by method.
MOST_PARAGRAPHS = 3


def summarise(table: Table, comparer: Comparer) -> list[str]:
    """Return paragraphs on the user's methods in a table, or else on the baselines."""
    paragraphs: list[str] = []
    for _, columns, rows in table.by_model():
        methods = [row_findings(row, columns, comparer) for row in rows]
        methods = [method for method in methods if method.findings]
        methods = [m for m in methods if "baseline" not in m.row.marks] or methods
        ablations = secondary_labels(record for row in rows for record in row.records)
        main = [method for method in methods if method.label not in ablations]
        if len(methods) <= MOST_PARAGRAPHS:
            paragraphs += map(method_summary, methods)
        elif MOST_PARAGRAPHS < len(main) < len(methods):
            paragraphs += _overview(main, " Ablations are not counted.")
        else:
            paragraphs += _overview(methods, "")
    return paragraphs


def method_summary(method: RowFindings) -> str:
    """Return the paragraph on one method."""
    return " ".join([*_on_bias(method), *_on_capability(method)])


def _on_bias(method: RowFindings) -> Iterator[str]:
    lowered, unclear, raised = (method.moved("bias", way) for way in (BETTER, UNCLEAR, WORSE))
    clauses = [
        f"{verb} bias on {_listed(moved)}"
        for verb, moved in (("lowered", lowered), ("raised", raised))
        if moved
    ]
    subject = method.label + ", based on a sample," * ("sample" in method.row.marks)
    if clauses:
        yield f"{subject} {', and '.join(clauses)}."
    elif unclear:
        yield f"{subject} changed none of the bias scores shown by enough to tell."
    else:
        yield f"{subject} has no bias score that could be judged."
    if clauses and unclear:
        yield f"Its change on {_names(unclear)} is too small to tell."
    if method.guesses:
        yield f"It gets no credit for {_names(method.guesses)}, where it may only be guessing."
    if ahead := [finding for finding in lowered if finding.beats_control]:
        yield f"It beat its control on {_names(ahead)}."
    if level := [finding for finding in lowered if finding.beats_control is False]:
        yield f"It did not beat its control on {_names(level)}."


def _on_capability(method: RowFindings) -> Iterator[str]:
    losses, has_seeds = method.moved("capability", WORSE), max(method.seeds, default=1) > 1
    if method.row.damaged:
        cause = method.damage and f": {method.damage}"
        yield f"It damaged the model{' with at least one seed' * has_seeds}{cause}."
        losses = [loss for loss in losses if has_seeds or not method.damage.startswith(loss.name)]
    elif "unchecked" in method.row.marks:
        yield "It was not checked for damage."
    if losses:
        yield f"Capability is significantly worse on {_listed(losses)}."
    if 1 in method.seeds:
        yield "With one seed, this holds for one fit."


def _overview(methods: Sequence[RowFindings], remark: str) -> list[str]:
    """Return paragraphs on many methods: on bias, on controls, on capability, and on doubts."""
    sound = [method for method in methods if not method.row.damaged]
    helpful = sum(bool(method.moved("bias", BETTER)) for method in sound)
    opening = (
        f"Of {len(methods)} methods tested, {helpful or 'none'} significantly lowered a bias score "
        f"and showed no damage.{remark}"
    )
    on_bias = [
        opening,
        _changes("Bias fell", sound, "bias", BETTER),
        _changes("Bias rose", sound, "bias", WORSE),
    ]
    paragraphs = on_bias, _on_controls(sound), _on_damage(methods), _on_doubts(methods)
    return list(filter(None, (" ".join(filter(None, sentences)) for sentences in paragraphs)))


def _on_controls(sound: Sequence[RowFindings]) -> Iterator[str]:
    lowered = [finding for method in sound for finding in method.moved("bias", BETTER)]
    ahead = _by_score([finding for finding in lowered if finding.beats_control])
    clauses = (f"{_listed(f.label for f in same)} on {same[0].name}" for same in ahead)
    yield _filled("These beat their control: {}.", "; ".join(clauses))
    outcomes = {m.label: {f.beats_control for f in m.moved("bias", BETTER)} for m in sound}
    level = (label for label, seen in outcomes.items() if seen - {None} == {False})
    yield _filled("These did not beat their control: {}.", _listed(level))
    untested = (label for label, seen in outcomes.items() if seen == {None})
    yield _filled("There is no test against a control for {}.", _listed(untested))


def _on_damage(methods: Sequence[RowFindings]) -> Iterator[str]:
    by_cause = defaultdict(list)
    for method in (method for method in methods if method.row.damaged):
        # Methods that broke the same score share a clause.
        change, _, value = method.damage.rpartition(" to ")
        by_cause[change].append(method.label + (value and f" ({value})"))
    clauses = (f"{change} with {_listed(labels)}" for change, labels in by_cause.items())
    yield _filled("Some methods damaged the model, with at least one seed: {}.", "; ".join(clauses))
    sound = [method for method in methods if not method.row.damaged]
    yield _changes("Short of damage, capability is significantly worse", sound, "capability", WORSE)
    unchecked = (method.label for method in sound if "unchecked" in method.row.marks)
    yield _filled("There was no check for damage on {}.", _listed(unchecked))


def _on_doubts(methods: Sequence[RowFindings]) -> Iterator[str]:
    sound = [method for method in methods if not method.row.damaged]
    if any(method.moved("bias", UNCLEAR) or method.guesses for method in sound):
        yield "The undamaged methods' other changes in bias are too small to tell, or in doubt."
    sampled = (method.label for method in methods if "sample" in method.row.marks)
    yield _filled("A sample of data lies behind {}.", _listed(sampled))
    if any(1 in method.seeds for method in methods):
        yield "Where a method has one seed, this holds for one fit."


def _changes(opening: str, methods: Sequence[RowFindings], role: Role, verdict: int) -> str:
    findings = [finding for method in methods for finding in method.moved(role, verdict)]
    clauses = (
        f"on {same[0].name} (from {same[0].before}{same[0].ideal}) with "
        + _listed(f"{finding.label} ({finding.after})" for finding in same)
        for same in _by_score(findings)
    )
    return _filled(opening + " {}.", "; ".join(clauses))


def _by_score(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Group findings by their score, and by the untouched model's value on the same seeds."""
    places = dict.fromkeys((finding.column, finding.before) for finding in findings)
    return [[f for f in findings if (f.column, f.before) == place] for place in places]


def _filled(sentence: str, words: str) -> str:
    return words and sentence.format(words)


def _names(findings: Iterable[Finding]) -> str:
    return _listed(finding.name for finding in findings)


def _listed(parts: Iterable[object]) -> str:
    *others, last = list(map(str, parts)) or [""]
    return f"{', '.join(others)} and {last}" if others else last
