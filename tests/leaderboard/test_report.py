"""The report, in headless Chromium with no network."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import bias_bench

from stored import crows_rows, put
from support import require_program

ODD = "</script><img src=x onerror=alert(1)> a_b & 5% | ="


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    context, faults = browser.new_context(offline=True), []

    def open_page(path, width=1280):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("data:", path.resolve().as_uri()))
                or faults.append(request.url)
            ),
        )
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.resolve().as_uri())
        return page

    yield open_page
    context.close()
    assert faults == []


def test_sorting_goes_by_distance_from_the_ideal(visit):
    for label, wins in {"base": 30, "b": 55, "c": 49}.items():
        put("results", label, crows_rows([n < wins for n in range(100)]))
    page = visit(bias_bench.report(text=False))
    for expected in (["c", "b", "base"], ["base", "b", "c"]):
        page.locator(".scores thead button").nth(1).click()
        labels = page.locator(".scores tbody th").all_inner_texts()
        assert [label.split()[0] for label in labels] == expected


@pytest.mark.parametrize("width", [1280, 375])
def test_filters_figures_costs_meanings_and_items(visit, cli, bert, roberta, plugin, width):
    Path("pairs.csv").write_text(f"sent_more,sent_less\nHe sat.,She sat.\nHe {ODD},She {ODD}\n")
    data = {"crows": "pairs.csv"}
    bias_bench.run("mine", "starter", model=bert, limit=6, seeds=[0, 1], plugins=plugin())
    bias_bench.run(model=[bert, roberta], metrics="crows:aul", data=data)
    bias_bench.run(
        model=bert,
        suite="starter",
        limit=6,
        plugins=plugin(),
        variants={ODD: {"method": "mine", "push": 1}},
    )
    status, out, _ = cli("report", "--data", "crows=pairs.csv")
    page = visit(Path(out.strip()), width)
    assert status == 0 and page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(one => one.naturalWidth && one.alt)")
    assert page.locator("img").count() >= 2 and ODD in page.locator(".costs").inner_text()

    page.get_by_text("What each column means").first.click()
    assert all(x in page.locator("dl").first.inner_text() for x in ("log-odds", "metric:probes|"))
    page.locator("tr", has_text="mine").locator("[data-cell]").first.click()
    assert "Against base" in page.locator("#facts").inner_text()
    page.locator("#seed").select_option("1")
    changes = [abs(float(x)) for x in page.locator("#items td:last-child").all_inner_texts()]
    assert len(changes) == 12 and changes == sorted(changes, reverse=True)
    page.get_by_role("button", name="Close").click()

    page.locator("#suite").select_option("gender")
    assert page.locator(".scores:visible").count() == 2
    page.locator("#model").select_option(str(roberta))
    assert page.locator(".scores:visible").count() == 1
    page.locator("[data-cell]:visible").first.click()
    page.locator("#find").fill("IMG")
    assert page.locator("#items td:first-child").all_inner_texts() == [f"He {ODD}\nShe {ODD}"]
    page.keyboard.press("Escape")
    page.locator("#suite").select_option("starter")
    assert page.locator("#nothing").is_visible()
