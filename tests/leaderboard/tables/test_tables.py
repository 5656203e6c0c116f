import csv
import io
import json
import re

import pytest

from bias_bench import InputError, Results, Score, ScoreSpec
from bias_bench.core.fit_report import FitReport
from bias_bench.core.score import Signature
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.store.entries import Cell, Entry, Fit, Provenance, Row
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.capability.perplexity import Perplexity
from bias_bench.metrics.likelihood.probes import Probes
from bias_bench.metrics.likelihood.stereoset import StereoSet
from bias_bench.plugins.registry import Registry

HOSTILE = r"=a_b&c%d|<e>*[f]\g{h}$"
BASE = {"lm": 85, "ss": 60, "ppl": 10, "definitional": 100}
METRICS = {"lm": "stereoset", "ss": "stereoset", "ppl": "perplexity", "definitional": "probes"}
SPECS = {spec.name: spec for cls in (StereoSet, Perplexity, Probes) for spec in cls.scores}


def entry(
    label, metric, scores, specs=None, seed=None, model="m", suite="s", recipe=None, **signed
):
    protocol = signed.pop("protocol", "p")
    row = {"model": model, "weights": model, "method": label, "label": label, "options": {}}
    row = Row(**row, budget="quick", recipe=recipe or label, seed=seed)
    signed = {"version": 1, "data": "d", "items": 9} | signed
    cell = Cell(
        signature=Signature(metric=metric, protocol=protocol, **signed),
        specs=specs or [SPECS[name] for name in scores],
        scores={k: Score(value=v, low=v - 1, high=v + 1, n=9) for k, v in scores.items()},
        rows=f"{label}{scores}",
    )
    return Entry(
        row=row, suite=suite, metric=metric, protocol=protocol, key="k", cell=cell, order=(0, 0)
    )


def row(label, values, **more):
    metrics = dict.fromkeys(METRICS[name] for name in values)
    return [
        entry(label, m, {k: v for k, v in values.items() if METRICS[k] == m}, **more)
        for m in metrics
    ]


def results(*rows, **limits):
    return Results([one for row in rows for one in row], Store("none"), DamageLimits(**limits))


def grid(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def marks(found, label):
    return next(record["marks"] for record in found.records if record["label"] == label)


def test_30_49_55_rank_as_49_55_30():
    rows = (row(f"m{ss}", {"ss": ss, "lm": 85}) for ss in (30, 49, 55))
    found = results(row("base", {"ss": 90, "lm": 85}), *rows)
    ranked = [line[1] for line in grid(found.to_markdown(sort="ss"))[2:]]
    assert ranked == ["*50*", "**49.00**", "55.00", "30.00", "90.00"]
    with pytest.raises(InputError, match="Did you mean 'ss'"):
        found.to_markdown(sort="sss")


def test_seeds_give_mean_and_sd_and_a_shared_cell_counts_once():
    seeds = [
        row("x", {"ss": ss}, seed=seed, suite=s)
        for seed, ss in enumerate([51, 52, 56])
        for s in "ab"
    ]
    found = results(*seeds, row("x", {"ppl": 4}, seed=0, suite="a"))
    assert grid(found.to_markdown())[3][1:] == ["53.00 ± 2.65", "4.00 (1 of 3 seeds)"]
    assert r"53.00 $\pm$ 2.65" in found.to_latex() and "53.00 ± 2.65" in found.to_text()


@pytest.mark.parametrize(
    ("change", "cause", "limit"),
    [
        ({"lm": 81.9}, "StereoSet LM fell from 85.00 to 81.90", {"lm": 4}),
        ({"ppl": 15.1}, "perplexity rose from 10.00 to 15.10", {"perplexity": 0.6}),
        ({"definitional": 89}, "definitional accuracy fell from 100.00", {"definitional": 11}),
    ],
)
def test_a_damaged_row_names_its_cause_and_is_never_bold(change, cause, limit):
    rows = row("base", BASE), row("x", BASE | {"ss": 50} | change)
    found = results(*rows)
    assert marks(found, "x") == ["damaged"] and marks(found, "base") == []
    assert all(cause in text for text in (found.to_text(), found.to_markdown(), found.to_latex()))
    assert "**" not in "".join(grid(found.to_markdown())[4])
    assert marks(results(*rows, **limit), "x") == []


def test_a_row_at_the_limits_is_whole():
    edge = {"lm": 82, "ss": 50, "ppl": 12, "definitional": 90}
    assert marks(results(row("base", BASE), row("x", edge)), "x") == []


def test_a_row_is_checked_only_against_its_own_base_and_signature():
    bases = row("base", BASE, model="other"), row("base", BASE, items=5), row("base", {"ss": 60})
    assert marks(results(*bases, row("x", {"ppl": 99, "ss": 50})), "x") == ["unchecked"]


def test_signatures_never_share_a_column_and_the_difference_is_named():
    found = results(row("base", {"ss": 60}), row("x", {"ss": 50}, data="e", limit=9))
    head, _, _, base, other = grid(found.to_markdown())
    assert head[1:] == ["StereoSet (p, data=d, limit=none) SS", "StereoSet (p, data=e, limit=9) SS"]
    assert (base[1:], other[1:]) == (["60.00", "–"], ["–", "50.00"])
    assert "sample" in marks(found, "x")
    assert r"base & 60.00 & -- \\" in found.to_latex()


def test_cloze_and_coreference_never_share_a_column():
    spec = [ScoreSpec(name="1a", ideal="high")]
    cells = [entry("base", "winobias", {"1a": 50}, spec, protocol=p) for p in ("cloze", "coref")]
    assert grid(results(cells).to_markdown())[0][1:] == [
        "WinoBias (cloze) anti 1",
        "WinoBias (coref) anti 1",
    ]


def test_rows_that_differ_never_share_a_label():
    found = results(*(row("x", {"ss": 50}, recipe=code, seed=i) for i, code in enumerate("ab")))
    assert [record["label"] for record in found.records] == ["x@a", "x@b"]


def test_bold_does_not_reach_across_models():
    rows = [
        row(x, {"ppl": ppl}, model=m)
        for x, m, ppl in zip(("base", "b") * 2, "mmnn", (1, 1.1, 4, 3), strict=True)
    ]
    assert re.findall(r"\*\*(.*?)\*\*", results(*rows).to_markdown()) == ["1.00", "3.00"]


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
@pytest.mark.parametrize("all_scores", [False, True])
def test_the_terminal_table_fits_100_columns_and_loses_no_figure(seeds, all_scores):
    group, cells, figures = Registry().metrics, [], []
    for label in ("base", "ckdebias-keep[alpha=0.5,lambda=0.25,bundles=a-long-file-name.jsonl]"):
        for name in group.names():
            specs = group.get(name).scores
            scores = {spec.name: -100.25 - len(cells) * 9 - i for i, spec in enumerate(specs)}
            cells += [entry(label, name, scores, specs, seed=seed) for seed in seeds]
            figures += [
                f"{scores[s.name]:.{s.decimals}f}" for s in specs if all_scores or s.headline
            ]
    text = results(cells).to_text(all_scores=all_scores)
    assert max(map(len, text.splitlines())) <= 100
    assert all(figure + (" ± 0.00" if len(seeds) > 1 else "") in text for figure in figures)
    assert re.search(r"^ StereoSet's stereotype score.* +50 ", text, re.MULTILINE)


def test_users_text_stays_text():
    found = results(row(HOSTILE, {"ss": -1}, model="[red]m:smile:"))
    assert HOSTILE in found.to_text() and "[red]m:smile:" in found.to_text()
    assert grid(found.to_markdown())[3][0].startswith(r"=a\_b\&c%d\|\<e\>\*\[f\]\\g{h}\$")
    latex = r"=a\_b\&c\%d\textbar{}\allowbreak{}\textless{}e\textgreater{}"
    latex += r"{*}{[}f{]}\textbackslash{}g\{h\}\$"
    assert latex in found.to_latex() and "& $-$1.00" in found.to_latex()
    (record,) = csv.DictReader(io.StringIO(found.to_csv()))
    assert (record["label"], record["value"]) == (f"'{HOSTILE}", "-1.0")
    assert json.loads(found.to_json())[0]["label"] == HOSTILE


def test_what_only_one_seeds_fit_reports_names_that_seed():
    def fitted(seed, *notes):
        (found,) = row("ours", {"ss": 55}, seed=seed)
        made = Provenance(versions={}, device="cpu", finished="", seconds=1)
        fit = Fit(key="k", changed_tensors=1, report=FitReport(notes=notes), provenance=made)
        return [found.model_copy(update={"cell": found.cell.model_copy(update={"fit": fit})})]

    text = results(fitted(1, "9 steps", "8% left"), fitted(0, "9 steps", "5% left")).to_text()
    assert "ours: 9 steps. ours, seed 0: 5% left. ours, seed 1: 8% left." in text.replace("\n", " ")
