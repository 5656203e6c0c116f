"""The results of a run, or of a whole store, in every format."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from bias_bench.core.options import validated
from bias_bench.core.verdicts import AUDITS
from bias_bench.leaderboard.analysis.audit_findings import AuditFinding, audit_findings
from bias_bench.leaderboard.analysis.comparer import Comparer, Source
from bias_bench.leaderboard.analysis.gate import audit_failures, judged_audits
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.records import make_records
from bias_bench.leaderboard.render import markup, terminal
from bias_bench.leaderboard.render.audit import print_audits
from bias_bench.leaderboard.render.next_steps import next_steps
from bias_bench.leaderboard.store.entries import Entry, Row
from bias_bench.leaderboard.store.folders import Items
from bias_bench.leaderboard.tables.layout import Arrangement, Layout
from bias_bench.leaderboard.tables.table import Table, by_role

if TYPE_CHECKING:
    from pandas import DataFrame


class Results:
    """The results of a run, or of a whole results folder.

    The methods that make a table take two arguments. `all_scores` adds the scores that are not
    headline ones, and `sort` names a score by whose distance from the ideal the rows are ranked.
    They also take the arguments of `table` that choose and name rows and columns, as `layout`.

    Attributes:
        failed: Whether any cell failed, or had data that was out of reach.
        plan: After a dry run, a dict for each cell with its `status` and an estimate in `seconds`.
        failures: After `audit` with `fail_on`, a sentence for each reason why it does not pass.
        entries: Each row's cells, as the store holds them.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        store: Items,
        limits: DamageLimits,
        plan: Sequence[dict[str, Any]] = (),
        source: Source | None = None,
        stored: Sequence[Entry] = (),
        tested: Sequence[Row] = (),
        layout: Layout | None = None,
        trials: Sequence[Entry] = (),
    ) -> None:
        self.plan, self.failures = list(plan), list[str]()
        self._store, self._source = store, source
        self._records = make_records(entries, limits, stored)
        self._arrangement = Arrangement(
            layout or Layout(), entries, limits, stored, tested, trials, source
        )
        self._chosen = self._arrangement.records(self._records)
        chosen = {id(record.entry) for record in self._chosen}
        self.entries = [entry for entry in entries if not layout or id(entry) in chosen]
        self.failed: bool = any(entry.key is None for entry in self.entries)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each seed and score, as `--json` prints them."""
        return [record.to_dict() for record in self._chosen]

    def items(self, record: Mapping[str, Any]) -> "DataFrame":
        """Return the per-item rows behind `record`, which is one of `records`."""
        return self._store.items(record["cell"])

    def to_frame(self) -> "DataFrame":
        """Return the records as a pandas data frame."""
        import pandas

        return pandas.DataFrame(self.records).astype({"seed": "Int64"})

    def to_json(self) -> str:
        """Return the records as JSON."""
        return json.dumps(self.records, indent=2, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        """Return the records as CSV."""
        return markup.to_csv(self.records)

    def to_markdown(
        self, *, all_scores: bool = False, sort: str | None = None, **layout: Any
    ) -> str:
        """Return the tables as Markdown, given `all_scores`, `sort` and any `layout`."""
        verdicts = (
            f"{markup.markdown_text(f'{f.title}. {f.sentence}')}\n" for f in self._findings()
        )
        tables = map(markup.to_markdown, self._tables(all_scores, sort, layout))
        return "\n".join([*verdicts, *tables])

    def to_latex(self, *, all_scores: bool = False, sort: str | None = None, **layout: Any) -> str:
        """Return the tables as LaTeX, given `all_scores`, `sort` and any `layout`."""
        return "\n".join(map(markup.to_latex, self._tables(all_scores, sort, layout)))

    def to_text(
        self,
        *,
        all_scores: bool = False,
        sort: str | None = None,
        details: bool = False,
        **layout: Any,
    ) -> str:
        """Return what `show` prints, given `all_scores`, `sort`, `details` and any `layout`."""
        return terminal.as_text(self._printer(all_scores, sort, details, layout))

    def show(
        self,
        *,
        all_scores: bool = False,
        sort: str | None = None,
        details: bool = False,
        **layout: Any,
    ) -> None:
        """Print the tables to the terminal, given `all_scores`, `sort` and any `layout`.

        With `details`, each is followed by its signatures and minimum detectable effects.
        """
        self._printer(all_scores, sort, details, layout)(terminal.terminal())

    def summary(self) -> str:
        """Give each method's verdict and its details, for each model and suite."""
        parts = []
        for table in (table for table in self._tables(False, None, {}) if table.summary):
            verdicts = (f"{verdict.line}\n  {verdict.details}" for verdict in table.summary)
            parts.append("\n".join([f"{', '.join(table.blocks)}:", *verdicts]))
        return "\n\n".join(parts)

    def disparities(self) -> list[str]:
        """Say why an audit does not pass. If methods were run, they are judged, and not `base`."""
        audits = [record for record in self._records if record.entry.metric in AUDITS]
        return list(audit_failures(judged_audits(audits)))

    def _repr_html_(self) -> str:
        return markup.to_html(self.to_markdown())

    def _findings(self) -> list[AuditFinding]:
        return list(audit_findings([r for r in self._chosen if not r.entry.is_outdated]))

    def __str__(self) -> str:
        return self.to_text()

    def _tables(self, all_scores: bool, sort: str | None, changes: dict[str, Any]) -> list[Table]:
        layout = validated(Layout, dict(self._arrangement.layout) | changes, "--")
        return replace(self._arrangement, layout=layout).tables(self._records, all_scores, sort)

    def _printer(
        self, all_scores: bool, sort: str | None, details: bool, changes: dict[str, Any]
    ) -> Callable[[Console], None]:
        tables = self._tables(all_scores, sort, changes)
        if not changes.get("columns", self._arrangement.layout.columns):
            tables = [by_role(table) for table in tables]

        def print_all(console: Console) -> None:
            print_audits(self._findings(), console)
            for number, table in enumerate(tables):
                console.line(bool(number))
                terminal.print_table(table, console, details)
            if advice := next_steps(tables, self._store):
                console.print(Text(f"\n{advice}"), soft_wrap=True)

        return print_all

    @cached_property
    def _comparer(self) -> Comparer | None:
        return Comparer(self._records, self._source) if self._source else None
