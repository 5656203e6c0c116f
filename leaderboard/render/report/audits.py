"""The part of the report that a reviewer of an audit reads first."""

from collections.abc import Iterator, Sequence
from typing import Any

from bias_bench.leaderboard.analysis.audit_findings import AuditFinding, audit_findings
from bias_bench.leaderboard.analysis.records import grouped
from bias_bench.leaderboard.render.report.dialogs import ItemDetails
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.tables.views import View

#: The rows that are shown of each table of inputs or words.
EXAMPLES = 5


def audit_documents(views: Sequence[View], behind: ItemDetails) -> Iterator[dict[str, Any]]:
    """Describe each audit of each model, with the rows of its methods as the fixes tried."""
    records = (record for view in views for record in view.records)
    for audit in grouped(records, lambda record: (record.model, record.signature)).values():
        findings = sorted(audit_findings(audit), key=lambda f: f.record.entry.row.method != BASE)
        if not findings:
            continue
        first, *fixes = findings
        entry = first.record.entry
        notable = behind.notable(entry)
        yield {
            "finding": first,
            "fixes": fixes,
            "date": entry.cell.provenance.finished[:10] if entry.cell.provenance else "unknown",
            "signature": entry.cell.signature,
            "notes": [mark.cause for mark in first.record.marks] + list(first.record.score.notes),
            "skipped": entry.cell.skipped,
            "chart": _chart(first),
            "examples": {title: table[:EXAMPLES] for title, table in (notable or {}).items()},
            "limits": behind.about_metric(entry).get("What it cannot tell you", []),
        }


def _chart(finding: AuditFinding) -> dict[str, float] | None:
    """Return the rates, in percent, at which the limit and the range of chance lie."""
    details = finding.record.score.details
    if not (finding.has_rates and "chance_low" in details):
        return None
    highest = max(group["rate"] for group in finding.groups.values())
    return {
        "highest": highest,
        "limit": highest * details["min_ratio"],
        "chance": highest * details["chance_low"],
    }
