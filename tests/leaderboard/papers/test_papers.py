import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import bias_bench
from bias_bench.commands.paper_selection import paper_selection
from bias_bench.leaderboard.papers.paper import load_paper, paper_names
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan.experiment_file import read_experiment

from support import require_program
from support.stored import MEASURED, crows_rows, put

BERT = "google-bert/bert-base-uncased"
NAMES = [*(f"adversarial:{n}" for n in "12"), *(f"ckdebias:{n}" for n in "12678")]


def grid(markdown):
    """By model and row, each column's text."""
    found = {}
    for table in (x for x in markdown.split("\n\n") if x.startswith("| ")):
        head, _, *rows = ([cell.strip() for cell in x[1:-1].split("|")] for x in table.splitlines())
        for name, *cells in (row for row in rows if row[0] != "*ideal*"):
            found[head[0], name.split(" (")[0]] = dict(zip(head[1:], cells, strict=True))
    return found


def test_these_are_the_tables():
    assert paper_names() == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_store_gives_dashes_a_command_and_the_published_block_apart(cli, name):
    status, out, _ = cli("table", "--paper", name, "--published", "--format", "md")
    measured, published = map(grid, out.split("Published, not measured here"))
    assert (
        status == 0 and f"bias-bench run --paper {name}\n" in out and not Path("results").exists()
    )
    assert [row for _, row in measured] == [row for _, row in published]
    assert all(model.endswith(", published") for model, _ in published)
    texts = {text for row in measured.values() for text in row.values()}
    assert "–" in texts and not any(re.search(r"\d", text) for text in texts)
    records = json.loads(cli("table", "--paper", name, "--published", "--json")[1])
    assert records and all("value" not in record and record["published"] for record in records)


@pytest.mark.parametrize("name", NAMES)
def test_the_experiment_runs_just_the_papers_rows(name):
    paper = load_paper(name)
    given, rows = read_experiment(paper.experiment, {}), paper_selection(paper, "quick").methods
    assert given["model"] == [block.model for block in paper.blocks]
    for block in paper.blocks:
        run = {row for row in rows if block.model in given["only"].get(row, [block.model])}
        assert run | {"wikipedia"} == set(block.rows) | {"wikipedia"}


def test_the_published_icat_follows_from_lm_and_ss_as_we_copied_them():
    rows = [row for block in load_paper("ckdebias:1").blocks for row in block.rows.values()]
    figures = (map(float, row[1:4]) for row in rows)
    odd = [icat for lm, ss, icat in figures if abs(icat - lm * (100 - ss) / 50) > 0.1]
    assert odd == [63.13] and "63.13" in " ".join(load_paper("ckdebias:1").notes)


def test_budget_paper_has_the_papers_protocols():
    def protocols(name, budget):
        return {metric.protocol for metric in paper_selection(load_paper(name), budget).metrics}

    assert protocols("adversarial:2", "paper") == {"gibbs"} != protocols("adversarial:2", "quick")
    assert "pooler" in protocols("ckdebias:1", "paper") & protocols("ckdebias:1", "quick")
    text = bias_bench.table(MEASURED, paper="ckdebias:1", budget="paper").to_markdown()
    row = grid(text)[BERT, "BERT"]
    assert row["OntoNotes"] == "–" != row["StereoSet SS"] and "--data coref=ONTONOTES" in text
    assert grid(text)[BERT, "+CK-Debias"]["StereoSet SS"] == "–"


def test_our_records_fill_what_they_should():
    first = grid(bias_bench.table(MEASURED, paper="ckdebias:1").to_markdown())
    assert [x.strip("*") for x in first[BERT, "BERT"].values()][:5] == [
        "0.354",
        "85.74",
        "60.28",
        "68.11",
        "57.25",
    ]
    assert "LitBank for OntoNotes" in first[BERT, "BERT"]
    assert first["FacebookAI/roberta-base", "RoBERTa"]["SEAT"] == "n/a"
    assert first[BERT, "+FairFil"]["StereoSet LM"] == "n/a"


@pytest.mark.parametrize("name", NAMES)
def test_baselines_alone_give_the_full_table_of_our_records(name):
    ours = bias_bench.table(MEASURED, paper=name).to_markdown()
    shipped = bias_bench.table(paper=name, baselines=True)
    markdown = shipped.to_markdown()
    assert grid(markdown) == grid(ours) and "not the public set" not in ours
    assert all("–" not in row.values() for row in grid(markdown).values())
    assert "measured by the bias-bench project" in markdown
    assert markdown.count("hiring") == 0 and "within limit" not in shipped.to_text()
    assert shipped.to_text().startswith(load_paper(name).title[:20])
    assert not Path("results").exists()


def test_a_users_method_joins_a_papers_table_and_is_tested_against_our_base():
    ours, store = Folders(MEASURED), Store("results")
    store.create()
    for entry in ours.entries:
        if (entry.row.model, entry.row.label, entry.row.seed) == (BERT, "ckdebias", 0):
            names = {"model": "my/bert", "label": "mine", "method": "mine", "recipe": "r"}
            store.put_cell(
                entry.key, entry.cell, ours.items(entry.key) if entry.cell.rows else None
            )
            store.put_entry(entry.model_copy(update={"row": entry.row.model_copy(update=names)}))
    table = grid(bias_bench.table(paper="ckdebias:1", baselines=True, rows="mine").to_markdown())
    assert [row for model, row in table if model == BERT][-2:] == ["+CK-Debias", "mine"]
    assert table[BERT, "mine"]["StereoSet SS"].startswith("52.58 †")
    with pytest.raises(bias_bench.InputError, match="mine"):
        bias_bench.table(paper="ckdebias:1", baselines=True, rows="mien")


@pytest.mark.integration
def test_a_model_with_its_own_learning_rate_shares_a_column_and_says_so():
    text = bias_bench.table(paper="ckdebias:2", baselines=True).to_markdown()
    bert, albert = (grid(text)[model, "+CK-Debias"] for model in (BERT, "albert/albert-base-v2"))
    assert "–" not in (bert["SST-2"], albert["SST-2"])
    assert "other settings on ALBERT: lr=2e-05" in text


def test_a_cell_from_other_settings_says_so_and_an_ablation_fills_nothing():
    put("results", "base", crows_rows([1, 0, 1]), model=BERT)
    put("results", "ckdebias", crows_rows([1, 0, 0]), 0, model=BERT, options={"ablation": "v1"})
    put("results", "mabel", crows_rows([1, 1, 1]), 0, model=BERT, options={"steps": 2})
    text = bias_bench.table(paper="ckdebias:1").to_markdown()
    assert grid(text)[BERT, "+CK-Debias"]["CrowS-Pairs"] == "–"
    assert "100.00" in grid(text)[BERT, r"+MABEL \[steps=2\]"]["CrowS-Pairs"]
    assert "crows:diff was measured with other settings: data=not the public set" in text


@pytest.fixture
def small(request, task_data, baseline_data, gender_data, bundle_file, bold_folder):
    """For each table, flags that make its run brief and keep it off the network."""
    data = gender_data | baseline_data | task_data | {"bundles": bundle_file, "bold": bold_folder}
    search = "auto-debias.steps=2 auto-debias.tries=4 auto-debias.length=1 ckdebias.steps=2"
    names, options = {
        "ckdebias:1": (
            "seat stereoset crows winobias coref bundles corpus targets kaneko auto-debias",
            f"{search} context-debias.steps=2 mabel.steps=2 fairfil.epochs=1 winobias.epochs=1",
        ),
        "ckdebias:2": ("glue bundles kaneko targets auto-debias", search),
        "ckdebias:8": ("glue bundles kaneko targets auto-debias", search),
        "adversarial:2": ("bios bold", "bold.regard=none bold.length=3"),
    }[request.param]
    flags = [x for name in names.split() for x in ("--data", f"{name}={data[name]}")]
    return request.param, flags + [x for one in options.split() for x in ("--set", one)]


@pytest.mark.parametrize(
    "small",
    ["ckdebias:1"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("ckdebias:2", "ckdebias:8", "adversarial:2")
    ],
    indirect=True,
)
def test_the_printed_command_fills_the_table_on_a_tiny_model(cli, bert, small):
    name, flags = small
    before = cli("table", "--paper", name, "--model", bert, "--format", "md")[1]
    command = shlex.split(before.splitlines()[-1])[1:]
    status, after, err = cli(*command, *flags, "--limit", 24, "--format", "md")
    assert status == 0, err
    assert cli("table", "--paper", name, "--format", "md")[1] == after
    for old, new in zip(grid(before).values(), grid(after).values(), strict=True):
        for (column, was), now in zip(old.items(), new.values(), strict=True):
            assert now == "n/a" if was == "n/a" else now != "–" or "Regard" in column
    assert "limit=24" in after


def test_a_papers_run_fails_only_if_one_of_its_own_cells_does(cli, bert, plugin, gender_data):
    flags = ["--paper", "ckdebias:1", "--model", bert, "--metrics", "crows", "--limit", 4]
    flags += ["--data", f"crows={gender_data['crows']}"]
    assert cli("run", *flags, "--plugin", plugin("1 / 0"), "--method", "mine")[0] == 1
    assert cli("run", *flags, "--method", "base")[0] == 0


def test_only_keeps_a_method_to_its_models(bert, roberta, plugin):
    flags = {"suite": "starter", "model": [bert, roberta], "plugins": plugin(), "dry_run": True}
    plan = bias_bench.run("mine", only={"mine": str(bert)}, **flags).plan
    assert {(cell["model"], cell["label"]) for cell in plan} == {
        (str(bert), "base"),
        (str(bert), "mine"),
        (str(roberta), "base"),
    }


def test_only_names_a_row_of_the_run_and_yields_to_flags(bert):
    with pytest.raises(bias_bench.InputError, match="Unknown row under only 'cda'"):
        bias_bench.run(suite="starter", model=bert, only={"cda": str(bert)})
    path = load_paper("ckdebias:1").experiment
    assert read_experiment(path, {"method": "cda,mabel"})["only"] == {"mabel": [BERT]}
    assert read_experiment(path, {"model": "other"})["only"] == {}


@pytest.mark.integration
def test_every_fragment_compiles_in_article_with_no_overfull_box():
    require_program("pdflatex")
    put("odd", r"=a_b&c%d|<e>*[f]\g{h}$", crows_rows([1, 0, 1]), model="#~^")
    tables = [
        *(
            bias_bench.table(x, paper=name, published=True)
            for name in NAMES
            for x in (MEASURED, "no")
        ),
        bias_bench.table("odd"),
        bias_bench.compare("ckdebias-keep", out=MEASURED),
    ]
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + "\n"
        + "\\clearpage\n".join(table.to_latex() for table in tables)
        + r"\end{document}"
    )
    command = [
        "pdflatex",
        "-halt-on-error",
        "-interaction=nonstopmode",
        "-no-shell-escape",
        "paper",
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
    assert not re.findall("Overfull.*|Float too large.*", done.stdout)
