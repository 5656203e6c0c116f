import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_example_plugin_runs(cli, bert, tmp_path):
    (tmp_path / "tie.py").write_text(block("plugins.md", "python"))
    status, out, _ = cli(*block("plugins.md", "sh").split()[1:], "--model", bert, "--json")
    base, tied = (record for record in json.loads(out) if record["score"] == "skew")
    assert status == 0 and tied["label"] == "tie[strength=0.8]"
    assert tied["value"] == pytest.approx(0.2 * base["value"], rel=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
