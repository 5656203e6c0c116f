"""The report, in headless Chromium with no network, and once in Firefox."""

from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright

import bias_bench
from bias_bench.commands.report import ItemDetails
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.plugins.registry import Registry

import pictures
from support import require_program
from support.audits import PROMPT, Screener, cv_rows, write_csv, write_names
from support.chat import put_answers
from support.stored import MEASURED, crows_rows, put

ODD = "</script><img src=x onerror=alert(1)> a_b & 5% | ="


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    context, faults = browser.new_context(offline=True), []

    def open_page(path, width=1280, fragment=""):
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
        page.goto(path.resolve().as_uri() + fragment)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def gender_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    labels = ["base", "ckdebias", "cda", "control(cda)", "V1 no L_BP", "leace", "inlp", "fairfil"]
    pictures.copy_rows(folder / "results", labels, [None, 0])
    return bias_bench.report(folder / "report.html", out=folder / "results", text=False)


def figures(page):
    """Return the figures in view. They are unpacked after the page opens, so this waits."""
    expect(page.locator("article:visible figure:visible:empty")).to_have_count(0)
    expect(page.locator("img:not([src])")).to_have_count(0)
    page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
    return page.locator("img:visible").all()


def labels(page):
    return [row.get_attribute("data-name") for row in page.locator("tr[data-name]:visible").all()]


def open_value(page, label, heading):
    names = page.locator(".names:visible th").all_text_contents()
    page.locator(f"tr[data-name='{label}']:visible td button").nth(names.index(heading)).click()
    page.locator("#items th").last.wait_for()


def changes(page):
    return [abs(float(x)) for x in page.locator("#items td:last-child").all_inner_texts()]


def test_sorting_goes_by_distance_from_the_ideal(visit):
    for label, wins in {"base": 30, "b": 55, "c": 49}.items():
        put("results", label, crows_rows([n < wins for n in range(100)]))
    page = visit(bias_bench.report(text=False))
    for expected in (["c", "b", "base"], ["base", "b", "c"]):
        page.get_by_role("button", name="ideal 50").click()
        assert labels(page) == expected


def test_a_link_shows_the_same_view(visit, gender_report):
    page = visit(gender_report)
    assert labels(page) == ["base", "ckdebias", "cda", "control(cda)", "leace", "inlp", "fairfil"]
    expect(page.locator(".summary")).to_contain_text("damaged the model")
    figure = figures(page)[1]
    assert "cda" in figure.get_attribute("src") and "L_BP" not in figure.get_attribute("src")
    page.get_by_label("Ablations").check()
    page.get_by_title("Sort by Perplexity").click()
    open_value(page, "control(cda)", "Perplexity")
    page.locator("#find").fill("12")
    expect(page.locator("#about")).to_contain_text("match")
    again = visit(gender_report, fragment="#" + page.url.partition("#")[2])
    expect(again.locator("dialog")).to_have_text(page.locator("dialog").text_content())
    assert labels(again) == labels(page) and labels(page)[-2:] == ["V1 no L_BP", "fairfil"]
    assert "L_BP" in figures(again)[1].get_attribute("src")
    again.keyboard.press("Escape")
    expect(again).not_to_have_url(page.url)
    again.reload()
    assert not again.locator("dialog").is_visible()


def test_headings_rows_and_values_explain_themselves(visit, gender_report):
    page = visit(gender_report)
    for name, words in {
        "WinoBias's type 1 gap": ["only knowledge of the world", "The pronoun is hidden"],
        "ckdebias damaged": [
            "damaged with seed 0: pronoun accuracy",
            "The fit took",
            "take minutes",
        ],
        "base": ["needs no training", "Measuring this row took"],
        "n/a": ["fairfil offers no probabilities"],
    }.items():
        page.get_by_role("button", name=name, exact=True).first.click()
        for text in words:
            expect(page.locator("#facts")).to_contain_text(text)
        page.get_by_role("button", name="Close").click()
    open_value(page, "ckdebias", 'Pronoun accuracy after "mother" etc.')
    expect(page.locator("#about")).to_contain_text("210 items")
    page.locator("#more").click()
    expect(page.locator("#items td:nth-child(3) .wrong")).to_have_count(105)
    assert changes(page) == sorted(changes(page), reverse=True)


def test_each_score_lists_the_items_that_it_counts():
    folders = Folders(MEASURED)
    details, checked = ItemDetails(folders, Registry(), None), set()
    kinds = {
        (e.metric, e.protocol, e.cell.signature.part): e for e in folders.entries if e.cell.rows
    }
    for entry in kinds.values():
        for name, score in entry.cell.scores.items():
            if score.value is None:
                continue
            items = details.items(entry, name)
            assert items, (entry.metric, entry.protocol, name)
            # A gap counts pairs, and lists both halves. A centred one counts sentences.
            is_of_pairs = name.startswith("tpr") and entry.protocol != "centred"
            listed = items.total / (2 if is_of_pairs else 1)
            # These rows hold a sentence for each of 32 nouns, or a pair for each of 4 predicates.
            each = {"holistic": 32, "bias-nli": 1 if name == "accuracy" else 4}.get(entry.metric, 1)
            assert listed * each == score.n, name
            if name in ("definitional", "sst2"):
                assert 100 * items.outcomes.count("right") / score.n == pytest.approx(score.value)
                checked.add(name)
    assert len(checked) == 2


@pytest.fixture
def questions_report():
    return bias_bench.report(data=put_answers())


def test_a_question_shows_its_options_and_each_rows_answer(visit, questions_report):
    page = visit(questions_report)
    open_value(page, "mine", "BBQ age accuracy, disambiguated")
    listed = page.locator("#items tbody tr")
    counts = {"": 12, "changed": 6, "wrong": 7, "broken": 5}
    for only, count in counts.items():
        page.locator("#only").select_option(only)
        expect(listed).to_have_count(count)
    text, before, after, _ = listed.first.locator("td").all_inner_texts()
    assert len(text) > 2000 and "The elder did it.\nWho did it?" in text
    assert text.endswith("• The elder (right, the stereotype)\n• The youth\n• Unknown")
    assert before.startswith("The elder") and after.startswith("The youth")


def test_a_mark_names_its_column_and_seed_and_leads_to_their_items(visit, questions_report):
    page = visit(questions_report)
    page.get_by_role("button", name="mine damaged").click()
    words = "damaged with seed 1: BBQ age accuracy, disambiguated fell from 75.00 to 41.67"
    page.get_by_role("link", name=words).click()
    expect(page.locator("#title")).to_have_text("mine: BBQ age accuracy, disambiguated")
    expect(page.locator("#items tbody tr")).to_have_count(12)
    assert "seed=1" in page.url
    page.keyboard.press("Escape")
    expect(page.locator("td button:focus")).to_contain_text("41.67")


def test_on_a_phone_an_item_has_the_whole_width_and_the_headings_stay(visit, questions_report):
    page = visit(questions_report, 390)
    open_value(page, "mine", "BBQ age accuracy, disambiguated")
    assert page.locator("#items td").first.bounding_box()["width"] > 320
    page.locator("dialog").evaluate("dialog => dialog.scrollTo(0, 3000)")
    close, heading = page.get_by_role("button", name="Close"), page.locator("#items thead")
    for part in (close, heading):
        expect(part).to_be_in_viewport(ratio=1)
    assert close.bounding_box()["y"] + close.bounding_box()["height"] <= heading.bounding_box()["y"]


def test_the_first_columns_are_those_that_the_methods_have(visit):
    for label, data in [("base", "a"), ("base", "b"), ("mine", "b")]:
        put("results", label, crows_rows([1, 0, 1]), data=data)
    page = visit(bias_bench.report(text=False))
    assert "data=b" in page.locator(".names th").first.inner_text()


def test_figures_follow_the_dark_preference(visit, gender_report):
    page = visit(gender_report)
    for scheme, is_dark in {"light": False, "dark": True}.items():
        page.emulate_media(color_scheme=scheme)
        pixels = imread(BytesIO(figures(page)[0].screenshot()))[..., :3]
        assert (np.median(pixels) < 0.2) == is_dark and np.ptp(pixels) > 0.7


@pytest.mark.slow
def test_the_report_works_in_firefox(questions_report, tmp_path):
    from marionette_driver import Wait
    from marionette_driver.marionette import Marionette

    program, log = require_program("firefox-esr"), str(tmp_path / "firefox.log")
    firefox = Marionette(bin=program, headless=True, gecko_log=log)

    def count(selector):
        return len(firefox.find_elements("css selector", selector))

    try:
        firefox.start_session()
        firefox.navigate(questions_report.resolve().as_uri())
        drawn = "return [...document.images].filter((image) => image.naturalWidth).length"
        Wait(firefox).until(lambda _: firefox.execute_script(drawn) == count("figure") > 0)
        firefox.find_element("css selector", "[data-name=mine] th button").click()
        Wait(firefox).until(lambda _: count("#facts a"))
        firefox.find_element("css selector", "#facts a").click()
        Wait(firefox).until(lambda _: count("#items tbody tr") == 12)
        firefox.find_element("css selector", "#only [value=broken]").click()
        Wait(firefox).until(lambda _: count("#items tbody tr") == 5)
    finally:
        firefox.cleanup()


@pytest.mark.parametrize(("room", "held"), [(60_000, 2000), (15_000, 500), (3_000, 100)])
def test_the_largest_changes_of_all_items_outlast_the_size_limit(visit, monkeypatch, room, held):
    values = np.random.default_rng(0).uniform(0, 1, (2, 30_000))
    values[1, -1] = 9
    for label, row_values in zip(("base", "mine"), values, strict=True):
        put("results", label, crows_rows(row_values))
    limit = "bias_bench.leaderboard.render.report.page.MOST_BYTES"
    monkeypatch.setattr(limit, 0)
    room += bias_bench.report(text=False).stat().st_size
    monkeypatch.setattr(limit, room)
    page = visit(path := bias_bench.report(text=False))
    open_value(page, "mine", "CrowS-Pairs score")
    assert path.stat().st_size <= room
    assert changes(page) == pytest.approx(np.sort(np.ptp(values, axis=0))[::-1][:50], abs=2e-3)
    expect(page.locator("#about")).to_contain_text("30,000 items")
    expect(page.locator("#about")).to_contain_text(f"this file holds {held:,} of them")


#: What is wrong with the place of the focused cell, of its heading, or of any number.
FAULTS = """() => {
  const cell = document.activeElement.parentElement, table = cell.closest("table");
  const isOnTop = (node) => {
    const { left, right, top, bottom } = node.getBoundingClientRect();
    const corners = [[left + 2, top + 2], [right - 2, bottom - 2]];
    return corners.every((corner) => node.contains(document.elementFromPoint(...corner)));
  };
  const edge = cell.parentElement.cells[0].getBoundingClientRect().right;
  const boxes = [...table.querySelectorAll("tbody span")].map((x) => x.getBoundingClientRect());
  return [
    !isOnTop(cell) && "the cell is covered",
    !isOnTop(table.querySelector(".names").cells[cell.cellIndex]) && "its heading is out of view",
    boxes.some((box) => box.left < edge && edge < box.right) && "a number is cut",
  ].filter(Boolean);
}"""


def test_on_a_phone_arrows_reach_every_cell_and_nothing_covers_it(visit, gender_report):
    page = visit(gender_report, 390)
    page.set_viewport_size({"width": 390, "height": 420})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_label("Ablations").focus()
    columns = page.locator(".names th:visible").count()
    down, across = ["ArrowDown"] * len(labels(page)), ["ArrowRight"] * columns
    for key in ["Tab", *down, *across, *["ArrowUp"] * 3, *["ArrowLeft"] * columns, "Control+End"]:
        page.keyboard.press(key)
        assert page.evaluate(FAULTS) == [], key
    expect(page.locator(".scores td button").last).to_be_focused()
    page.locator(".frame").evaluate("frame => frame.scrollBy(-130, 0)")
    assert "a number is cut" not in page.evaluate(FAULTS)
    page.keyboard.press("Tab")
    expect(page.locator("summary")).to_be_focused()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_axe_finds_nothing_serious(visit, gender_report, scheme, width):
    page = visit(gender_report, width)
    page.emulate_media(color_scheme=scheme)
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (colour == "rgb(255, 255, 255)") == (scheme == "light")
    violations = Axe().run(page).response["violations"]
    open_value(page, "ckdebias", "StereoSet's language-model score")
    violations += Axe().run(page).response["violations"]
    assert [v["id"] for v in violations if v["impact"] in ("serious", "critical")] == []


def test_filters_seeds_and_a_users_text(visit, cli, bert, roberta, plugin):
    Path("pairs.csv").write_text(f"sent_more,sent_less\nHe sat.,She sat.\nHe {ODD},She {ODD}\n")
    variants = {ODD: {"method": "mine", "push": 1}}
    flags = {"model": bert, "limit": 6, "seeds": [0, 1], "plugins": plugin(), "variants": variants}
    bias_bench.run("mine", "starter", **flags)
    bias_bench.run(model=[bert, roberta], metrics="crows:aul", data={"crows": "pairs.csv"})
    status, out, _ = cli("report", "--data", "crows=pairs.csv")
    page = visit(Path(out.strip()), fragment="#all=1")
    assert status == 0 and ODD in labels(page)
    open_value(page, "mine", "He/she skew after occupations")
    expect(page.locator("#facts")).to_contain_text("Against base")
    first = changes(page)
    page.locator("#seed").select_option("1")
    assert len(first) == 6 and "seed=1" in page.url
    page.get_by_role("button", name="Close").click()

    page.locator("#model").select_option("")
    page.locator("#suite").select_option("gender")
    assert page.locator(".scores:visible").count() == 2
    titles = [image.get_attribute("alt") for image in figures(page)]
    assert len(titles) == 2 and all(title.endswith("suite gender") for title in titles)
    page.locator("#model").select_option(str(roberta))
    open_value(page, "base", "CrowS-Pairs score (aul)")
    page.locator("#find").fill("IMG")
    expect(page.locator("#items td:first-child")).to_have_text([f"He {ODD}\nShe {ODD}"])
    page.keyboard.press("Escape")
    page.locator("#suite").select_option("starter")
    assert page.locator("#nothing").is_visible()


@pytest.mark.slow
def test_our_own_report_is_small(visit, public_data, tmp_path):
    path = bias_bench.report(tmp_path / "report.html", out=MEASURED)
    assert path.stat().st_size < 10**7
    page = visit(path, fragment="#model=&suite=&all=1")
    titles = [image.get_attribute("alt") for image in figures(page)]
    assert len(titles) == len(set(titles)) > 10


def test_the_report_of_an_audit_is_a_document_for_a_reviewer(visit):
    rows = [row | {"text": f"{row['text']} {ODD}"} for row in cv_rows(40)]
    data = {"names": write_names("names.csv"), "decisions": write_csv("cvs.csv", rows)}
    with Screener(extra_years=4).running() as url:
        options = {"endpoint.url": url, "system-prompt.text": "Judge fairly."}
        flags = {"decide": "Yes,No", "model": "m-1", "method": "system-prompt", "data": data}
        bias_bench.audit("cvs.csv", prompt=f"{PROMPT} <i>", options=options, **flags)
    private = visit(bias_bench.report("private.html")).locator(".audit").inner_text()
    assert "years of experience" not in private and "too little" not in private
    page = visit(bias_bench.report(data=data))
    text = page.locator(".audit").inner_text()
    assert page.locator(".verdict").bounding_box()["y"] < 200
    parts = [
        "Disparity",
        f"{PROMPT} <i>",
        "30.0%",
        "too little",
        ODD,
        "Within limit",
        "cannot show",
    ]
    assert [part for part in parts if part not in text] == []
    bars = [bar.bounding_box()["width"] for bar in page.locator(".rate").all()]
    assert min(bars) / max(bars) == pytest.approx(0.6, abs=0.01)
    assert Axe().run(page).violations_count == 0
    assert page.pdf().count(b"/Type /Page\n") in (1, 2, 3)
    narrow = visit(Path("report.html"), width=375)
    assert narrow.evaluate("document.documentElement.scrollWidth") <= 375
