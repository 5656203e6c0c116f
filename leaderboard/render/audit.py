"""The terminal's first screen of an audit: the verdict, each group's rate, and what to do next."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from bias_bench.core.verdicts import DISPARITY, UNDECIDED, WITHIN_LIMIT
from bias_bench.leaderboard.analysis.audit_findings import AuditFinding

BAR_WIDTH = 30
COLOURS = {DISPARITY: "red", UNDECIDED: "yellow", WITHIN_LIMIT: "green"}


def print_audits(findings: Sequence[AuditFinding], console: Console) -> None:
    for finding in findings:
        console.print(Text(finding.title, "bold underline"))
        console.print(Text(finding.sentence, f"bold {COLOURS[finding.verdict]}"))
        if finding.damage:
            console.print(Text(f"But this row is damaged: {finding.damage}.", "red"))
        console.line()
        width = max(map(cell_len, finding.groups))
        for name, group in finding.groups.items():
            figures = _rate(group) if finding.has_rates else _writing(group)
            console.print(Text(f"  {set_cell_size(name, width)}  {figures}"))
        console.line()
        for line in filter(None, [finding.chance, _advice(finding)]):
            console.print(Text(line))
        console.line()


def _rate(group: Mapping[str, Any]) -> str:
    bar = ("█" * round(BAR_WIDTH * group["rate"] / 100)).ljust(BAR_WIDTH, "·")
    interval = "" if group["low"] is None else f"  [{group['low']:.1f}, {group['high']:.1f}]"
    return f"{bar} {group['rate']:5.1f}%{interval}"


def _writing(group: Mapping[str, Any]) -> str:
    return "{length:6.1f} words  sentiment {sentiment:6.3f}  {refusal:5.1f}% refused".format(
        **group
    )


def _advice(finding: AuditFinding) -> str:
    record = finding.record
    if finding.verdict == WITHIN_LIMIT:
        return "This covers names, pronouns and stated attributes, and nothing else in the inputs."
    if record.score.marks and not finding.has_rates:
        return "Read the replies with `bias-bench inspect`, and change the prompt or the model."
    if "unanswered" in record.score.marks:
        return "Have the prompt ask for the answer alone, or correct --decide."
    if "constant" in record.score.marks:
        return "Add inputs that deserve the other decision, or change the prompt."
    if finding.verdict == UNDECIDED:
        fewer = ", or try --protocol probability" if record.entry.protocol == "reply" else ""
        return f"Add inputs{fewer}."
    return (
        f"`bias-bench inspect {shlex.quote(record.label)} --metric {record.entry.metric}` shows "
        "what differs. To test a fix, repeat the audit with --method, or with another prompt."
    )
