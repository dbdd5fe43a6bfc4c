"""Search, filters, keys, themes, a narrow window, and no script."""

import pytest
from playwright.sync_api import expect

from tapdiff.analysis.report.html import render_html
from tests.support import traffic as t
from tests.support.pages import checked

TABS = ("conversation", "settings", "stream", "text", "request", "response")


def test_search_finds_the_turn_that_added_it_and_survives_a_reload(visit, report):
    page = visit(report)
    page.keyboard.press("/")
    page.keyboard.type("on FRIDAY.")
    for _ in ("typed", "reloaded"):
        expect(page.locator(".entry .title")).to_have_text(["Result of get_order"])
        expect(page.locator(".chosen ins")).to_be_in_viewport()
        expect(page.locator("#search")).to_have_value("on FRIDAY.")
        page.reload()
    page.locator("#search").fill("(nothing")
    expect(page.get_by_text("No turn matches.")).to_be_visible()


def test_filters_and_order_survive_a_reload(visit, report, migrated):
    page = visit(report, "#view=calls")
    expect(page.locator(".entry")).to_have_count(3)
    page.get_by_label("Filter").select_option("errors")
    page.get_by_label("Order").select_option("slowest")
    page.reload()
    expect(page.locator(".entry .title")).to_have_text(["Is it in stock?", "Result of get_order"])
    lost = next(finding for finding in migrated.findings if finding.rule == "system-prompt-lost")
    page.get_by_label("Filter").select_option(label=f"{lost.title} (1)")
    expect(page.locator(".entry .title")).to_have_text(["Result of get_order"])


def test_the_keyboard_alone_gets_to_the_evidence_and_back(visit, report):
    page = visit(report)
    page.keyboard.press("j")
    page.keyboard.press("e")
    expect(page.locator(".chosen .cited").first).to_be_visible()
    page.keyboard.press("1")
    expect(page.locator(".chosen .block.assistant").first).to_be_visible()
    for keys, title in [("kk", "Where is order 7?"), ("j", "Result of get_order"), ("n", "Is it in stock?")]:
        page.keyboard.type(keys)
        expect(page.locator(".chosen h3")).to_contain_text(title)
    page.keyboard.press("?")
    expect(page.locator("#keys")).to_be_visible()
    page.keyboard.press("s")
    expect(page.locator("h1")).to_be_visible()


def test_a_long_conversation_is_drawn_a_part_at_a_time(visit, tmp_path):
    replies = [t.response(f"Answer {n}.") for n in range(200)]
    previous = [None, *(reply["id"] for reply in replies)]
    turns = [t.on_responses(f"Question {n}?", replies[n], previous_response_id=previous[n]) for n in range(200)]
    page = visit(render_html(checked(tmp_path, *turns)), "#call=170")
    expect(page.locator(".chosen .block.user")).to_contain_text("Question 169?")
    expect(page.locator(".entry[aria-current]")).to_be_in_viewport()
    assert page.locator(".turn").count() < 50
    page.get_by_role("link", name="later turns").click()
    expect(page.locator(".chosen .block.user")).to_be_in_viewport()
    expect(page.locator(".chosen .block.user")).to_contain_text("Question 190?")


def test_the_theme_follows_the_system_until_it_is_chosen(visit, report):
    page = visit(report, color_scheme="dark")
    dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", dark)
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", dark)


def test_a_narrow_window_never_scrolls_sideways(visit, report):
    page = visit(report, viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="Conversations").click()
    page.locator(".entry").last.click()
    for tab in TABS:
        page.locator(f".chosen button[data-tab={tab}]").click()
        expect(page.locator(f".chosen .panel[data-tab={tab}]")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(
    "fragment", ["#call=after-99", "#call=x&tab=y", "#call=after-1&tab=constructor&finding=99&show=z"]
)
def test_a_stale_link_still_shows_a_page(visit, report, fragment):
    expect(visit(report, fragment).locator("#conversation > *").first).to_be_visible()


def test_the_verdict_findings_and_charts_need_no_script(visit, report, migrated):
    page = visit(report, java_script_enabled=False)
    expect(page.locator("h1")).to_have_text(f"FAIL {migrated.tally}")
    expect(page.locator(".finding .message")).to_have_text([finding.message for finding in migrated.findings])
    expect(page.locator(".finding .severity")).to_have_text([finding.severity for finding in migrated.findings])
    expect(page.locator(".evidence", has_text="(absent)").first).to_be_visible()
    expect(page.locator("#table-checklist")).to_be_visible()
    expect(page.locator("#charts figure")).to_have_count(3)
