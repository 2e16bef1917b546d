"""The page, driven in a real browser."""

import csv
import io

import pytest

from tests.support.browser import chromium, settled
from tests.support.reports import FORMULA, HOSTILE, label_replies, write_results
from touchstone_eval.report.build import write_report

pytestmark = pytest.mark.slow
TUNED = f"微调 {HOSTILE}"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    before = {"fpb": label_replies("fpb", 20), "finfe": label_replies("finfe", 20)}
    after = {"fpb": label_replies("fpb", 50), "finfe": label_replies("finfe", 55)}
    english = after["fpb"]
    english[0].reply = HOSTILE
    english[1].reply = FORMULA
    english[2].reply_cut = True
    english[3].prompt_cut = True
    # The authors' scorer takes the first label, and strict the stated one.
    english[6].reply = "It is not negative. The answer is positive."
    after["finfe"][2].reply = "答案：积极"
    folders = [
        write_results(root / "a", "base", before),
        write_results(root / "b", TUNED, after, leaked=["fpb-9"]),
    ]
    return write_report(folders, root / "out")


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        yield page


@pytest.fixture
def page(tab, report):
    """Every test also checks that the page asks for nothing, runs nothing foreign and logs no error."""
    requests, errors = [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(report.as_uri())
    settled(tab)
    yield tab
    assert tab.evaluate("window.hacked") is None
    assert tab.locator("img:not(figure img)").count() == 0
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [report.as_uri()]
    assert errors == []
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")


def shown_ids(page):
    settled(page)
    return page.locator(".row .id").all_inner_texts()


def test_filters_find_exactly_their_rows(page):
    assert "of 120 rows" in settled(page)
    page.select_option("[name=task]", "fpb")
    expected = {
        "wrong": [0, 1, *range(50, 60)],
        "unparsed": [0, 1],
        "cut": [2, 3],
        "differ": [6],
        "leaked": [9],
        "broken:base": [0, 1],
        "unjudged": [],
    }
    for show, rows in expected.items():
        page.select_option("[name=show]", show)
        assert shown_ids(page) == [f"fpb-{row}" for row in rows], show
    page.select_option("[name=show]", "fixed:base")
    assert "of 30 rows" in settled(page)
    page.click("#row-next")
    assert shown_ids(page) == [f"fpb-{row}" for row in range(35, 50)]
    assert page.is_disabled("#row-next")
    page.select_option("[name=model]", "base")
    assert "of 60 rows" in settled(page)


def test_chinese_text_is_found_and_shown(page):
    page.fill("[name=search]", "答案：积极")
    assert shown_ids(page) == ["finfe-2"]
    assert page.locator(".row .clamped").all_inner_texts() == ["央行宣布降息 2", "答案：积极", "2", "2"]


def test_markup_in_a_reply_or_a_name_stays_text(page):
    assert page.inner_text(".card h3") == f"{TUNED} is better than base"
    page.fill("[name=search]", "<script>")
    assert shown_ids(page) == ["fpb-0"]
    page.click(".row summary")
    page.wait_for_selector(".row dl")
    details = dict(zip(*(page.locator(f".row {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert details["Reply"] == HOSTILE
    assert details["base (right)"] == "positive"


def test_a_confusion_cell_opens_its_rows_and_they_download_as_text(page):
    page.locator(".matrix a[data-task=fpb][data-gold=neutral][data-answer=positive]").first.click()
    assert shown_ids(page) == ["fpb-50", "fpb-53", "fpb-56", "fpb-59"]
    page.click("#table-leaderboard a[data-show=unparsed]")
    assert shown_ids(page) == ["fpb-0", "fpb-1"]
    with page.expect_download() as download:
        page.click("#row-download")
    rows = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [row["reply"] for row in rows] == [HOSTILE, f"'{FORMULA}"]


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true; })")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
