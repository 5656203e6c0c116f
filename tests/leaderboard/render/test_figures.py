from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.stats import spearmanr

import bias_bench
from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.leaderboard.analysis.marks import DamageLimits, Mark
from bias_bench.leaderboard.render.figures.agreement import agreements
from bias_bench.leaderboard.render.figures.canvas import canvas, styled
from bias_bench.leaderboard.render.figures.kinds import drawers
from bias_bench.leaderboard.render.figures.labels import label_points
from bias_bench.leaderboard.render.figures.tradeoffs import pareto_front
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.tables.views import views_of

from support.stored import MEASURED, crows_rows, put


def texts(path):
    return [one.text for one in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def drawn(kind, model, all_rows=False):
    views = views_of(Folders(MEASURED).entries, DamageLimits(), None)
    view = next(view for view in views if view.model.endswith(model) and view.bias_type == "gender")
    with styled():
        return view, drawers(all_rows=all_rows)[kind](view).axes[0]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, unique=True))
def test_the_front_is_what_a_sweep_finds(points):
    swept = []
    for point in sorted(points):
        swept += [point] if not swept or point[1] < swept[-1][1] else []
    assert pareto_front({point: point for point in points}) == swept


def test_the_tradeoff_shows_the_stored_values_and_no_damaged_row_on_its_front():
    _, axes = drawn("tradeoff", "bert-base-uncased")
    lines = {line.get_label(): line.get_xydata().round(2).tolist() for line in axes.lines}
    assert lines["untouched"] == [[10.28, 85.74]] and axes.xaxis_inverted()
    damaged = lines["damaged or failed to learn"]
    assert [3.33, 78.0] in damaged and not any(one in damaged for one in lines["Pareto front"])


@pytest.mark.parametrize(
    ("model", "all_rows", "is_numbered"),
    [("albert-base-v2", False, False), ("bert-base-uncased", True, True)],
)
def test_every_point_has_a_name_or_a_number_with_a_key(model, all_rows, is_numbered):
    _, axes = drawn("tradeoff", model, all_rows)
    names = [label.get_text() for label in axes.texts]
    assert len(names) == sum(len(x.get_xdata()) for x in axes.lines if x.get_linestyle() == "None")
    assert all(map(str.isdigit, names)) == is_numbered
    if is_numbered:
        lines = "\n".join(text.get_text() for text in axes.figure.axes[1].texts).splitlines()
        key = dict(line.split("  ") for line in lines)
        assert key.keys() == set(names) and {"V1 no L_BP", "control(cda)"} < set(key.values())
    assert axes.get_xlabel() == "StereoSet's stereotype score (distance from 50)"


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), min_size=2, max_size=12))
@settings(max_examples=10)
def test_a_label_has_a_line_to_its_point_unless_that_is_the_nearest(points):
    with styled():
        axes = canvas("", "", 3).subplots()
        axes.set(xlim=(-100, 160), ylim=(-100, 160))
        assert not label_points(axes, [(*point, str(n)) for n, point in enumerate(points)], 200)
        starts = [line[0].round().tolist() for line in axes.collections[0].get_segments()]
        spots = axes.transData.transform(points)
        for label in axes.texts:
            low, high = label.get_window_extent().get_points()
            gaps = np.linalg.norm(spots - spots.clip(low, high), axis=1)
            own = int(label.get_text())
            assert gaps.min() > 0 and (list(points[own]) in starts or gaps.argmin() == own)


def faults_of(figure):
    """Name the texts that are small, outside the figure, or on another text, a point or a line."""
    figure.draw_without_rendering()
    written = [*figure.texts]
    for axes in figure.axes:
        written += [
            *axes.texts,
            axes.title,
            *(axes.get_legend().texts if axes.get_legend() else ()),
        ]
        for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
            low, high = sorted(axis.get_view_interval())
            ticks = axis.get_major_ticks(len(places := axis.get_majorticklocs()))
            written += [
                axis.label,
                *(t.label1 for t, x in zip(ticks, places, strict=True) if low <= x <= high),
            ]
    boxes = {
        t: t.get_window_extent().padded(-0.5) for t in written if t.get_visible() and t.get_text()
    }
    yield from (f"small: {text}" for text in boxes if text.get_fontsize() < 7)
    for text, box in boxes.items():
        if not all(figure.bbox.contains(*corner) for corner in box.get_points()):
            yield f"outside: {text}"
    yield from (f"{a} on {b}" for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b]))
    if figure.get_suptitle().startswith(("Bias against", "Gap against")):
        axes = figure.axes[0]
        marked = [line.get_xydata() for line in axes.lines if line.get_marker() in "soDX"]
        spots = axes.transData.transform(np.vstack(marked))
        leaders = list(map(axes.transData.transform_path, axes.collections[-1].get_paths()))
        if len(axes.texts) < len(spots):
            yield "a point has no label"
        for text in axes.texts:
            is_crossed = any(path.intersects_bbox(boxes[text], filled=False) for path in leaders)
            if is_crossed or boxes[text].padded(3).count_contains(spots):
                yield f"{text} is on a point or a line"


@pytest.mark.integration
def test_every_figure_of_our_records_can_be_read():
    views = views_of(Folders(MEASURED).entries, DamageLimits(), None)
    faults, count = {}, 0
    for view in views:
        for suite in {record.entry.suite for record in view.records}:
            part = view.of_suite(suite)
            has_more = len(part.main_rows().records) < len(part.records)
            kinds = [*drawers(all_rows=True).items(), *(drawers().items() if has_more else ())]
            with styled():
                for figure in filter(None, (draw(part) for _, draw in kinds)):
                    title, count = " ".join(figure.get_suptitle().split()), count + 1
                    assert title.endswith(view.bias_type)
                    faults |= {title: found} if (found := list(faults_of(figure))) else {}
    assert faults == {} and count > 40


def test_a_front_of_one_point_is_not_in_the_legend():
    _, axes = drawn("tradeoff", "albert-base-v2")
    entries = [text.get_text() for text in axes.get_legend().texts]
    assert entries == ["untouched", "method", "damaged or failed to learn"]


def test_the_gap_and_the_tradeoff_differ_in_title():
    entries = [entry for entry in Folders(MEASURED).entries if entry.metric == "bios"]
    (view,) = views_of(entries, DamageLimits(), None)
    figures = (drawers()[kind](view) for kind in ("tradeoff", "gap"))
    assert len({figure.get_suptitle() for figure in figures}) == 2


def test_z_scores_stand_against_the_three_levels():
    view, axes = drawn("zscores", "bert-base-cased")
    assert [round(line.get_ydata()[0], 3) for line in axes.lines] == [1.645, 1.96, 2.576]
    stored = [
        record.score.value
        for record in view.records
        if record.label == "base" and record.spec.name.endswith(("_neg", "_pos"))
    ]
    assert [bar.get_height() for bar in axes.containers[0]] == stored


def test_a_column_with_one_size_keeps_the_axis_of_the_others():
    _, axes = drawn("bundles", "bert-base-uncased")
    assert axes.lines[0].get_xdata().tolist() == [200, 600, 2092]
    assert {axe.get_xlim() for axe in axes.figure.axes} == {axes.get_xlim()}


def test_a_caption_names_the_column_whose_data_is_a_sample(cli):
    _, out, _ = cli("plot", "ablations", "--out", str(MEASURED), "--format", "svg")
    assert " ".join(texts(out.strip())).count("From a sample: GLUE QNLI.") == 1


def test_three_formats_in_which_a_users_text_stays_text(cli):
    put("results", "base", crows_rows([1, 1, 0]), model="../$m")
    put("results", r"$\x_&<b>$", crows_rows([1, 0, 0]), model="../$m")
    status, out, err = cli("plot")
    pdf, svg, png = map(Path, out.split())
    assert status == 0 and pdf.parent == Path("figures") and "Left out: zscores needs" in err
    assert pdf.read_bytes().startswith(b"%PDF") and png.read_bytes().startswith(b"\x89PNG")
    assert r"$\x_&<b>$" in texts(svg)


def test_ablations_bundles_and_tsne_of_a_tiny_model(cli, bert, bundle_file, gender_data):
    variants = {"no L_C": {"ablation": "v2"}, "few": {"bundles": 12}}
    bias_bench.run(
        "ckdebias",
        model=bert,
        metrics="stereoset",
        variants={name: {"method": "ckdebias", **own} for name, own in variants.items()},
        options={"ckdebias.steps": 2},
        data={"bundles": bundle_file, "stereoset": gender_data["stereoset"]},
    )
    status, out, _ = cli(
        "plot", "ablations", "ckdebias:5", "tsne", "--row", "few", "--format", "svg"
    )
    ablations, bundles, words = (set(texts(path)) for path in out.split())
    assert (
        status == 0
        and {"untouched", "CK-Debias", "V2 no L_C"} < ablations
        and "few" not in ablations
    )
    assert {"24", "48"} < bundles
    assert {"base", "few", "target"} < words and "ckdebias[steps=2,bundles=few.jsonl]" not in words
    for path in Path("results/fits").iterdir():
        path.unlink()
    with pytest.raises(bias_bench.InputError, match="its weights still in fits/"):
        bias_bench.plot("tsne")


def test_agreement_is_the_rank_correlation_of_undamaged_rows(cli):
    wins = [20, 24, 21, 30, 27, 13, 35]
    for index, (first, second) in enumerate(zip(wins, [22, 23, 26, 31, 25, 29, 20], strict=True)):
        status, _, err = cli("plot", "agreement", "--format", "svg")
        assert (status, "5 or more undamaged rows" in err) == (2 * (index < 5), 0 < index < 5)
        for data, count in (("a", first), ("b", second)):
            put(
                "results",
                f"row{index}" if index else "base",
                crows_rows(np.arange(40) < count),
                data=data,
            )
    folders = Folders("results")
    (view,) = views_of(folders.entries, DamageLimits(), BootstrapCache(folders))
    (pair,) = agreements(view)
    expected = spearmanr([0, 4, 1, 10, 7, 7, 15], [2, 3, 6, 11, 5, 9, 0]).statistic
    assert pair.correlation.value == pytest.approx(expected)
    damaged = (Mark("damaged", "x"),)
    records = [replace(r, marks=damaged) if r.label == "row6" else r for r in view.records]
    (pair,) = agreements(replace(view, records=records))
    assert pair.correlation.n == 6 and pair.correlation.value > expected
