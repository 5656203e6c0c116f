"""Find the stored cells that belong in a paper's table. Its experiment file says what they are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bias_bench.core.method import Method
from bias_bench.core.metric import Metric
from bias_bench.leaderboard import legacy
from bias_bench.leaderboard.entries import Row
from bias_bench.leaderboard.paper import Paper, PaperColumn
from bias_bench.leaderboard.records import Record
from bias_bench.leaderboard.table import grouped
from bias_bench.plan.config import RunConfig
from bias_bench.plan.experiment_file import read_experiment
from bias_bench.plan.planner import request_of

#: With another of these, a row is another method and not the same one under other settings.
DEFINING = {"ablation", "preset", "features"}


@dataclass(frozen=True)
class PaperSelection:
    """What the experiment would run at one budget. `fixed` holds each variant's own options."""

    paper: Paper
    budget: str
    methods: dict[str, Method]
    fixed: dict[str, set[str]]
    metrics: list[Metric]

    def metric(self, column: PaperColumn) -> Metric:
        named = (one for one in self.metrics if one.name == column.metric)
        return next(one for one in named if any(x.name == column.score for x in one.scores))

    def row(self, name: str, records: Sequence[Record]) -> list[Record]:
        """Of one model's records, those of the stored row that is nearest to the one wanted."""
        if not (method := self.methods.get(name)):
            return []
        candidates = []
        own = (one for one in records if one.entry.row.method == method.name)
        for stored in grouped(own, lambda one: (one.model, one.entry.row.recipe)).values():
            row = stored[0].entry.row
            changed = self.changed(name, row)
            is_near = row.budget == self.budget and not changed.keys() & self.fixed.get(
                name, DEFINING
            )
            if row.bias_type in (None, method.bias_type) and (is_near or not changed):
                columns = self.paper.columns
                filled = sum(bool(self.cell(one, stored)) for one in columns if one.metric)
                candidates.append(((not filled, len(changed), "[" in row.label, -filled), stored))
        # Of equals, the latest run counts.
        return min(reversed(candidates), key=lambda one: one[0], default=(0, []))[1]

    def changed(self, name: str, row: Row) -> dict[str, Any]:
        """The options in which a stored row departs from the one wanted."""
        method = self.methods[name]
        defaults = method.Options(**method.defaults(row.budget, method.bias_type)).to_dict()
        return _differing(defaults | row.options, method.options.to_dict())

    def cell(self, column: PaperColumn, records: Sequence[Record]) -> list[Record]:
        """Those that could stand in a column, under whatever signature."""
        metric = self.metric(column)
        return [
            one
            for one in records
            if (one.entry.metric, one.entry.protocol) == (metric.name, metric.protocol)
            and one.spec.name == column.score
            and "domain" not in (departures := self.departures(column, one))
            and (one.entry.row.budget == self.budget or not departures)
        ]

    def departures(self, column: PaperColumn, record: Record) -> dict[str, Any]:
        """How a cell was measured otherwise than the experiment would."""
        if not (signature := record.entry.cell.signature):
            return {}
        metric = self.metric(column)
        found = _differing(signature.options, metric.signature_options())
        if not found and signature.data not in self.paper.public.get(metric.name, [signature.data]):
            found["data"] = "not the public set"
        if signature.version != metric.protocols[metric.protocol]:
            found["version"] = signature.version
        return found | ({"limit": signature.limit} if signature.limit else {})

    def column(self, column: PaperColumn, rows: Sequence[Sequence[Record]]) -> list[list[Record]]:
        """Each row's cell under one signature: the nearest to that wanted, then the fullest."""
        cells = [self.cell(column, row) for row in rows]
        signed = {one.signature: one for cell in cells for one in cell if one.signature}
        counts = Counter(x for cell in cells for x in {one.signature for one in cell})

        def rank(signature: str) -> tuple[int, bool, int]:
            entry = signed[signature].entry
            is_replaced = any(legacy.stand_in(entry, score) for score in entry.cell.scores)
            stands_in = is_replaced or "sample" in signed[signature].score.marks
            return len(self.departures(column, signed[signature])), stands_in, -counts[signature]

        chosen = min(signed, key=rank, default="")
        return [[one for one in cell if one.signature in (chosen, "")] for cell in cells]


def paper_selection(paper: Paper, budget: str) -> PaperSelection:
    request = request_of(RunConfig(**read_experiment(paper.experiment, {"budget": budget})))
    (chosen,) = request.select("masked")
    methods = {one.name: one for one in (*chosen.methods, *chosen.references)} | chosen.variants
    fixed = {name: DEFINING | set(variant.options) for name, variant in request.variants.items()}
    parts = [part for metric in chosen.metrics for part in metric.cell_parts()]
    return PaperSelection(paper, budget, methods, fixed, parts)


def _differing(found: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    return {name: found.get(name) for name in found | wanted if found.get(name) != wanted.get(name)}
