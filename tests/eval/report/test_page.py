"""The page, driven in a real browser."""

import csv
import io
import re

import pytest

from tests.support.browser import chromium, settled
from tests.support.reports import FORMULA, HOSTILE, label_replies, write_results, write_run
from touchstone_eval.replies import Reply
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
    english[7].reply = "Investors may find it negative overall."
    english[8].reasoning = "Profit rose, though costs did too."
    after["finfe"][2].reply = "答案：积极"
    for reply in before["fpb"][30:35]:
        reply.reply = "Hard to say." if reply.id < "fpb-33" else "No idea."
    # Three samples a row, of only some rows of one task, in another order and under other ids.
    sampled = [
        Reply(**row.model_dump() | {"id": f"other-{place}", "sample": sample})
        for place, row in enumerate(label_replies("fpb", 30, rows=40)[::-1])
        for sample in range(3)
    ]
    sampled[-1].reply, sampled[-1].filtered = "", True
    for reply in sampled[:2]:
        reply.reply_cut = True
    folders = [
        write_results(root / "a", "base", before),
        write_results(root / "b", TUNED, after, leaked=["fpb-9"]),
        write_results(root / "c", "sampled", {"fpb": sampled}, samples=3, split_rows=60),
        write_run(root / "run", {("base", 0): None, ("sft", 4): None}, finished=False),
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
    assert {url.split("?")[0] for url in requests if not url.startswith(("data:", "blob:"))} == {
        report.as_uri()
    }
    assert errors == []
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.emulate_media(color_scheme="light")


def shown_ids(page):
    settled(page)
    return page.locator(".row .id").all_inner_texts()


def first_row(page):
    page.click(".row summary")
    page.wait_for_selector(".row dl")
    return dict(zip(*(page.locator(f".row {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))


def test_filters_find_exactly_their_rows(page):
    assert "of 120 rows" in settled(page)
    page.select_option("[name=task]", "fpb")
    expected = {
        "wrong": [0, 1, *range(50, 60)],
        "unparsed": [0, 1],
        "cut": [2, 3],
        "reply-cut": [2],
        "inferred": [7],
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


def test_a_program_is_shown_with_its_result_or_its_failure(page, tmp_path):
    programs = [f"ans = 6 * 7  # {HOSTILE}", "ans = 1 / 0"]
    replies = [
        Reply(id=f"row-{n}", prompt="How much?", reply=f"So:\n```python\n{program}\n```", gold="42")
        for n, program in enumerate(programs)
    ]
    folder = write_results(tmp_path / "a", "coder", {"finqa": replies}, settings={"method": "program"})
    other = page.context.browser.new_page()
    other.goto(write_report([folder], tmp_path / "out").as_uri())
    settled(other)
    details = first_row(other)
    assert (details["Program"], details["Result"]) == (programs[0], "42")
    other.select_option("[name=show]", "program-failed")
    assert shown_ids(other) == ["row-1"]
    assert "ZeroDivisionError" in first_row(other)["Failed: runtime error"]
    assert other.evaluate("window.hacked") is None
    other.close()


def test_chinese_text_is_found_and_shown(page):
    page.fill("[name=search]", "答案：积极")
    assert shown_ids(page) == ["finfe-2"]
    assert page.locator(".row .clamped").all_inner_texts() == ["央行宣布降息 2", "答案：积极", "2", "2"]


def test_markup_in_a_reply_or_a_name_stays_text(page):
    assert f"{TUNED} is better than base" in page.locator(".card h3").all_inner_texts()
    page.fill("[name=search]", "<script>")
    assert shown_ids(page) == ["fpb-0"]
    details = first_row(page)
    assert details["Reply"] == HOSTILE
    assert details["base (right)"] == "positive"


def test_a_confusion_cell_opens_its_rows_and_they_download_as_text(page):
    page.locator(".matrix a[data-task=fpb][data-gold=neutral][data-answer=positive]").first.click()
    assert shown_ids(page) == ["fpb-50", "fpb-53", "fpb-56", "fpb-59"]
    page.locator("#table-leaderboard a[data-show=unparsed]").first.click()
    assert shown_ids(page) == ["fpb-0", "fpb-1"]
    with page.expect_download() as download:
        page.click("#row-download")
    rows = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [row["reply"] for row in rows] == [HOSTILE, f"'{FORMULA}"]


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true; })")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_charts_are_drawn_again_for_a_phone_and_have_their_values_in_a_table(page):
    page.set_viewport_size({"width": 360, "height": 740})
    image = page.locator("#figure-loss-sft img")
    image.scroll_into_view_if_needed()
    page.wait_for_function(
        "(image) => image.complete && image.naturalWidth < 400", arg=image.element_handle()
    )
    # The 9-point text is 12 pixels high at the natural width.
    assert image.evaluate("(image) => 12 * image.width / image.naturalWidth") > 11
    page.click("#figure-loss-sft summary")
    assert page.locator("#table-loss-sft tbody tr").count() == 5


def test_the_page_follows_a_dark_theme(page):
    def lightness(selector, part):
        colour = page.locator(selector).first.evaluate(f"(node) => getComputedStyle(node).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765

    for scheme, dark in (("light", False), ("dark", True)):
        page.emulate_media(color_scheme=scheme)
        for selector in ("body", "nav", ".table td", "select", ".mark.unlike"):
            ground, text = lightness(selector, "backgroundColor"), lightness(selector, "color")
            assert (ground < 0.3) == dark and abs(ground - text) > 0.4, selector


def test_every_count_that_is_a_link_opens_that_many_rows_and_every_score_its_rows(page):
    opened = page.evaluate(
        """async () => {
          const [found, rowsOf] = [[], new Map()];
          for (const link of document.querySelectorAll("a[data-model]")) {
            const filters = JSON.stringify({ ...link.dataset });
            if (!rowsOf.has(filters)) {
              link.click();
              while (byId("row-list").ariaBusy !== "false") await new Promise((done) => setTimeout(done));
              rowsOf.set(filters, byId("row-status").textContent.match(/of ([\\d,]+) rows/)?.[1] ?? "0");
            }
            const { model, task } = link.dataset;
            found.push([link.textContent, link.className, model, task, rowsOf.get(filters)]);
          }
          return found;
        }"""
    )
    counts = [(text, rows) for text, _, _, _, rows in opened if text.isdigit()]
    assert len(counts) > 40 and [text for text, _ in counts] == [rows for _, rows in counts]
    scores = [(model, tasks, rows) for _, kind, model, tasks, rows in opened if kind == "value"]
    assert len(scores) > 80
    for model, tasks, rows in scores:
        assert int(rows) == (40 if model == "sampled" else 60 * len(tasks.split(",")))
    scored = "#summary, #table-leaderboard, #table-metrics, #differences, #task-types"
    assert page.locator(f":is({scored}) span.value").count() == 0


def test_filters_survive_a_reload_and_a_search_can_be_held_to_one_field(page):
    page.select_option("[name=task]", "fpb")
    page.select_option("[name=show]", "wrong")
    page.fill("[name=search]", "Neutral")
    assert len(shown_ids(page)) == 7
    page.select_option("[name=field]", "gold")
    expected = ["fpb-50", "fpb-53", "fpb-56", "fpb-59"]
    assert shown_ids(page) == expected
    page.click("nav a[href='#leaderboard']")
    page.reload()
    assert shown_ids(page) == expected and page.input_value("[name=search]") == "Neutral"
    page.locator(".matrix a[data-task=finfe][data-gold='0'][data-answer='0']").first.click()
    settled(page)
    page.click("#row-next")
    second_page = shown_ids(page)
    page.reload()
    assert shown_ids(page) == second_page and settled(page).startswith("16–19 of 19")


def test_a_row_shows_its_reasoning_its_rule_and_its_partners_in_any_order(page):
    page.select_option("[name=field]", "reasoning")
    page.fill("[name=search]", "profit")
    assert shown_ids(page) == ["fpb-8"]
    details = first_row(page)
    assert details["Reasoning (not scored)"] == "Profit rose, though costs did too."
    assert details["Rule that chose"].endswith("(stated)")
    assert details["Reply"] == details["sampled (right)"] == "neutral"


def test_a_row_shows_all_its_samples(page):
    page.select_option("[name=model]", "sampled")
    page.select_option("[name=show]", "filtered")
    assert shown_ids(page) == ["other-39"]
    details = first_row(page)
    assert [details[f"Sample {number}: Reply"] for number in (1, 2, 3)] == ["positive", "positive", "empty"]
    assert details["Over all samples"] == "score 0.67; the commonest answer is positive"
