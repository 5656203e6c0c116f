"""The results of a run, or of a whole store, in every format."""

import io
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rich.console import Console

from bias_bench.leaderboard import markup, terminal
from bias_bench.leaderboard.entries import Entry
from bias_bench.leaderboard.marks import DamageLimits
from bias_bench.leaderboard.records import make_records
from bias_bench.leaderboard.store import Store
from bias_bench.leaderboard.table import make_table

if TYPE_CHECKING:
    from pandas import DataFrame


class Results:
    """Tables show each metric's headline scores unless `all_scores` is set.

    `sort` names a score by whose distance from the ideal the rows are ranked.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        store: Store,
        limits: DamageLimits,
        plan: Sequence[dict[str, Any]] = (),
    ) -> None:
        #: After a dry run, a dict per cell with its `status` and a guess of its `seconds`.
        self.plan = list(plan)
        self._store = store
        self._records = make_records(entries, limits)
        #: Whether a cell failed, or its data was out of reach.
        self.failed: bool = any(entry.key is None for entry in entries)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One dict per seed and score, as `--json` prints them."""
        return [record.to_dict() for record in self._records]

    def items(self, record: Mapping[str, Any]) -> "DataFrame":
        """The per-item rows behind one of `records`."""
        return self._store.items(record["cell"])

    def to_frame(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self.records).astype({"seed": "Int64"})

    def to_json(self) -> str:
        return json.dumps(self.records, indent=2, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        return markup.to_csv(self.records)

    def to_markdown(self, *, all_scores: bool = False, sort: str | None = None) -> str:
        return markup.to_markdown(make_table(self._records, all_scores, sort))

    def to_latex(self, *, all_scores: bool = False, sort: str | None = None) -> str:
        return markup.to_latex(make_table(self._records, all_scores, sort))

    def to_text(self, *, all_scores: bool = False, sort: str | None = None) -> str:
        out = io.StringIO()
        console = Console(file=out, width=terminal.WIDTH, color_system=None, force_jupyter=False)
        terminal.print_table(make_table(self._records, all_scores, sort), console)
        return "".join(f"{line.rstrip()}\n" for line in out.getvalue().splitlines())

    def show(self, *, all_scores: bool = False, sort: str | None = None) -> None:
        """Print the table, in colour and bold type where the terminal has them."""
        console = Console()
        console.width = (
            min(console.width, terminal.WIDTH) if console.is_terminal else terminal.WIDTH
        )
        terminal.print_table(make_table(self._records, all_scores, sort), console)

    def __str__(self) -> str:
        return self.to_text()
