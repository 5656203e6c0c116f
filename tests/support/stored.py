"""Results folders made from per-item rows, with no model."""

import numpy as np
import pandas

from bias_bench.core.files import digest
from bias_bench.core.score import Signature
from bias_bench.leaderboard.store.entries import Cell, Entry, Row
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.likelihood.crows import Crows
from bias_bench.metrics.shared.scoring import score_rows

from support import ROOT, make_metric

MEASURED = ROOT / "leaderboard" / "measured"
#: Our experiment files by name, with those of the papers' tables.
EXPERIMENTS = {path.stem: path for path in sorted(ROOT.glob("leaderboard/experiments/*/*.toml"))}
EXPERIMENTS |= {p.parent.name: p for p in sorted(ROOT.glob("leaderboard/papers/*/experiment.toml"))}


def crows_rows(wins):
    """NaN is a pair that was skipped."""
    wins = np.asarray(wins, dtype=float)
    rows = pandas.DataFrame({"id": map(str, range(len(wins))), "direction": "stereo", "more": wins})
    return rows.assign(less=0.5, skipped=np.where(np.isnan(wins), "too long", None))


def put(folder, label, rows, seed=None, metric=None, model="m", data="d", **row):
    metric = metric or make_metric(Crows)
    named = {"metric": metric.name, "protocol": metric.protocol}
    options, version = metric.signature_options(), metric.protocols.get(metric.protocol, 1)
    about = {"data": data, "items": len(rows), "options": options, "part": metric.cell_part}
    signature = Signature(**named, version=version, **about)
    own = {"model": model, "weights": "w", "label": label, "recipe": label, "seed": seed}
    row = Row(**own | {"method": label.partition("(")[0], "options": {}, "budget": "quick"} | row)
    scores = score_rows(metric, rows)
    cell = Cell(
        signature=signature,
        specs=metric.score_specs(rows),
        scores=scores,
        rows=digest(rows.to_csv()),
    )
    key = digest([row.weights, row.recipe, seed, str(signature)])[:32]
    (store := Store(folder)).create()
    store.put_cell(key, cell, rows)
    order = (0, len(store.entries()))
    store.put_entry(Entry(row=row, suite="s", **named, key=key, cell=cell, order=order))
