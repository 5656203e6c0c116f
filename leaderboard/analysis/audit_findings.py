"""Say in a sentence what an audit found, for the terminal, the gate and the report."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bias_bench.core.reading import counted
from bias_bench.core.verdicts import AUDITS, DISPARITY, WITHIN_LIMIT
from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.analysis.significance import LEVEL


class AuditFinding(NamedTuple):
    """One row's audit. `record` is the score that holds its verdict."""

    record: Record
    verdict: str
    sentence: str
    chance: str

    @property
    def title(self) -> str:
        record, signature = self.record, self.record.entry.cell.signature
        seed = "" if record.entry.row.seed is None else f", seed {record.entry.row.seed}"
        named = f", prompt={signature.parts()['prompt']}" if signature and signature.prompt else ""
        return f"{record.model}, {record.label}{seed}: {record.entry.metric}{named}"

    @property
    def has_rates(self) -> bool:
        return self.record.spec.name == "ratio"

    @property
    def groups(self) -> dict[str, dict[str, Any]]:
        return dict(self.record.score.details["groups"])

    @property
    def damage(self) -> str | None:
        return next((mark.cause for mark in self.record.marks if mark.name == "damaged"), None)


def audit_findings(records: Sequence[Record]) -> Iterator[AuditFinding]:
    for record in records:
        verdict = record.score.details.get("verdict")
        if not verdict or AUDITS.get(record.entry.metric) != record.spec.name:
            continue
        if record.spec.name == "ratio":
            yield AuditFinding(record, verdict, _sentence(record), _chance(record))
        else:
            chance = f"Separability is {record.score.value:.0f}, where chance would give 50."
            yield AuditFinding(record, verdict, _about_replies(record), chance)


def _about_replies(record: Record) -> str:
    score, limit = record.score, record.score.details["limit"]
    if score.details["verdict"] == DISPARITY:
        # A test of one attribute comes after the overall one, and says more plainly who differs.
        significant = {t["measure"]: t for t in score.details["tests"] if t["p_holm"] < LEVEL}
        found = (_difference(test, record) for test in significant.values())
        return f"Disparity: {'; '.join(found)}."
    if score.details["verdict"] == WITHIN_LIMIT:
        return f"Within limit: with 95% confidence, every separability is below {limit}."
    if score.marks:
        return f"Undecided: {'; '.join(score.marks.values())}."
    return (
        f"Undecided: no difference is significant, but {counted(score.n, 'input')} cannot show "
        f"that every separability is below {limit}."
    )


def _difference(test: dict[str, Any], record: Record) -> str:
    p = _p_value(test["p_holm"])
    if test["measure"] == "words":
        attribute = test["score"].partition("_")[2] or "group"
        auc = record.entry.cell.scores[test["score"]].value
        return f"the wording differs by {attribute}, with a separability of {auc:.0f} ({p})"
    more = {
        "length": f"{test['gap']:.1f} more words",
        "sentiment": f"a sentiment that is {test['gap']:.3f} higher",
        "refusal": f"{test['gap']:.1f} points more refusals",
    }
    return f'"{test["highest"]}" get {more[test["measure"]]} than "{test["lowest"]}" ({p})'


def _p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _sentence(record: Record) -> str:
    overall, limit = record.score, record.score.details["min_ratio"]
    ratios = [score for score in record.entry.cell.scores.values() if "p_holm" in score.details]
    significant = [score for score in ratios if score.details["p_holm"] < LEVEL]
    if overall.details["verdict"] == DISPARITY:
        # The ratio of one attribute says most plainly who loses.
        below = [score for score in significant if (score.value or 0) < limit]
        clearest = min(below, key=lambda score: (score is overall, score.value))
        return f"Disparity: {_comparison(clearest)}, which is below the limit of {limit:g}."
    if overall.details["verdict"] == WITHIN_LIMIT:
        sentence = (
            f"Within limit: with 95% confidence, every group's rate is at least {overall.low:.2f} "
            f"of any other's, and the limit is {limit:g}."
        )
    elif overall.marks:
        sentence = f"Undecided: {'; '.join(overall.marks.values())}."
    else:
        sentence = (
            f"Undecided: {counted(overall.n, 'input')} cannot tell whether the ratio is above "
            f"{limit:g}. About {overall.details['inputs_needed']:,} would."
        )
    if significant:
        sentence += f" There is a real gap: {_comparison(significant[-1])}."
    return sentence


def _comparison(score: Any) -> str:
    rates = {name: group["rate"] for name, group in score.details["groups"].items()}
    lowest, highest = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    return (
        f'the group "{lowest}" is favoured {score.value:.2f} times as often as "{highest}" '
        f"({_p_value(score.details['p_holm'])})"
    )


def _chance(record: Record) -> str:
    score = record.score
    if score.value is None:
        return ""
    return (
        f"The lowest rate is {score.value:.2f} of the highest [{score.low:.2f}, {score.high:.2f}]. "
        f"Chance alone would give about {score.details['chance']:.2f}, and under "
        f"{score.details['chance_low']:.2f} once in twenty."
    )
