import json
import re
from pathlib import Path

import pytest

import bias_bench

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def block(page, language, index=0):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[index]


def test_the_example_plugin_runs(cli, bert, tmp_path):
    (tmp_path / "tie.py").write_text(block("plugins.md", "python"))
    status, out, _ = cli(*block("plugins.md", "sh").split()[1:], "--model", bert, "--json")
    base, tied = (record for record in json.loads(out) if record["score"] == "skew")
    assert status == 0 and tied["label"] == "tie[strength=0.8]"
    assert tied["value"] == pytest.approx(0.2 * base["value"], rel=1e-3)


def test_the_example_addition_runs(bert, tmp_path):
    (tmp_path / "clip.py").write_text(block("plugins.md", "python", 1))
    results = bias_bench.run("clipped", "starter", model=bert, limit=4, plugins="clip.py")
    base, clipped = (record["value"] for record in results.records if record["score"] == "skew")
    assert not results.failed and clipped != pytest.approx(base)


def test_the_example_task_method_runs(bert, bios_file, tmp_path):
    (tmp_path / "swapped.py").write_text(block("plugins.md", "python", 2))
    flags = {"metrics": "bios", "data": {"bios": bios_file}, "limit": 20, "plugins": "swapped.py"}
    records = bias_bench.run("swapped", model=bert, **flags).records
    assert [x["details"]["trained_on"] for x in records if x["score"] == "accuracy"] == [20, 40]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
