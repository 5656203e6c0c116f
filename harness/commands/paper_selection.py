"""Find the stored cells that belong in a paper's table. Its experiment file says what they are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from bias_bench.leaderboard.analysis.records import Record, grouped
from bias_bench.leaderboard.papers.paper import Paper, PaperColumn
from bias_bench.leaderboard.store.entries import Row
from bias_bench.metrics.shared.metric import Metric
from bias_bench.models.interfaces.method import Method
from bias_bench.models.training.options import REPEATED_BLOCK
from bias_bench.plan.config import RunConfig
from bias_bench.plan.experiment_file import read_experiment
from bias_bench.plan.planner import request_of

#: A row with another value for one of these options counts as another method.
DEFINING = {"ablation", "preset", "features"}


@dataclass(frozen=True)
class PaperSelection:
    """Picks the stored cells that a paper's experiment would make at one budget.

    `fixed` names the options that define each variant.
    """

    paper: Paper
    budget: str
    methods: dict[str, Method]
    fixed: dict[str, set[str]]
    metrics: list[Metric]

    def metric(self, column: PaperColumn) -> Metric:
        named = (metric for metric in self.metrics if metric.name == column.metric)
        return next(
            metric for metric in named if any(score.name == column.score for score in metric.scores)
        )

    def row(self, name: str, records: Sequence[Record]) -> list[Record]:
        """Return, of one model's `records`, those of the row nearest to the one named."""
        if not (method := self.methods.get(name)):
            return []
        candidates = []
        of_method = (record for record in records if record.entry.row.method == method.name)
        for stored in grouped(
            of_method, lambda record: (record.model, record.entry.row.recipe)
        ).values():
            row = stored[0].entry.row
            changed = self.changed(name, row)
            is_near = row.budget == self.budget and not changed.keys() & self.fixed.get(
                name, DEFINING
            )
            if row.bias_type in (None, method.bias_type) and (is_near or not changed):
                columns = self.paper.columns
                filled = sum(bool(self.cell(column, stored)) for column in columns if column.metric)
                candidates.append(((not filled, len(changed), "[" in row.label, -filled), stored))
        # Of equals, the latest run counts.
        return min(reversed(candidates), key=lambda candidate: candidate[0], default=(0, []))[1]

    def changed(self, name: str, row: Row) -> dict[str, Any]:
        """Return the options in which a stored row departs from the one wanted."""
        method = self.methods[name]
        defaults = method.Options(**method.defaults(row.budget, method.bias_type)).to_dict()
        return _differing(defaults | row.options, method.options.to_dict())

    def cell(self, column: PaperColumn, records: Sequence[Record]) -> list[Record]:
        """Return the records that could fill a column, under any signature."""
        metric = self.metric(column)
        return [
            record
            for record in records
            if (record.entry.metric, record.entry.protocol) == (metric.name, metric.protocol)
            and record.spec.name == column.score
            and "domain" not in (departures := self.departures(column, record))
            and (record.entry.row.budget == self.budget or not departures)
        ]

    def departures(self, column: PaperColumn, record: Record) -> dict[str, Any]:
        """Return how a cell was measured otherwise than the experiment would."""
        if not (signature := record.entry.cell.signature):
            return {}
        metric = self.metric(column)
        differences = _differing(signature.options, metric.signature_options())
        if not differences and signature.data not in self.paper.public.get(
            metric.name, [signature.data]
        ):
            differences["data"] = "not the public set"
        if signature.version != metric.protocols[metric.protocol]:
            differences["version"] = signature.version
        return differences | ({"limit": signature.limit} if signature.limit else {})

    def column(self, column: PaperColumn, rows: Sequence[Sequence[Record]]) -> list[list[Record]]:
        """Return each row's cell under one signature, preferring the nearest and then the one most
        rows have. Only options whose default depends on the model may differ between models.
        """
        cells = [self.cell(column, row) for row in rows]
        signed = {record.signature: record for cell in cells for record in cell if record.signature}
        counts = Counter(
            signature for cell in cells for signature in {record.signature for record in cell}
        )

        def rank(signature: str) -> tuple[int, bool, int]:
            entry = signed[signature].entry
            is_replaced = any("stand_in" in score.details for score in entry.cell.scores.values())
            stands_in = is_replaced or "sample" in signed[signature].score.marks
            return len(self.departures(column, signed[signature])), stands_in, -counts[signature]

        ranked = sorted(signed, key=rank)
        alike = [name for name in ranked if _shared(signed[name]) == _shared(signed[ranked[0]])]
        held = grouped(chain(*cells), lambda record: record.signature)
        chosen: dict[str, str] = {}
        for name in alike:
            for record in held[name]:
                chosen.setdefault(record.model, name)
        return [
            [record for record in cell if record.signature in (chosen.get(record.model), "")]
            for cell in cells
        ]


def paper_selection(paper: Paper, budget: str) -> PaperSelection:
    request = request_of(RunConfig(**read_experiment(paper.experiment, {"budget": budget})))
    (chosen,) = request.select("masked")
    methods = {
        method.name: method for method in (*chosen.methods, *chosen.references)
    } | chosen.variants
    fixed = {name: DEFINING | set(variant.options) for name, variant in request.variants.items()}
    parts = [part for metric in chosen.metrics for part in metric.cell_parts()]
    return PaperSelection(paper, budget, methods, fixed, parts)


def _shared(record: Record) -> object:
    """Return what a signature must share with those of the other models in its column."""
    signature = record.entry.cell.signature
    return signature and signature.model_dump(exclude={"options": set(REPEATED_BLOCK)})


def _differing(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    return {
        name: stored.get(name) for name in stored | wanted if stored.get(name) != wanted.get(name)
    }
