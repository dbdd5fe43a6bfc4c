"""Search shows each match, and the reader keeps their place. The models are scripted."""

import pytest
from playwright.sync_api import expect

from tapdiff.analysis.report.html import render_html
from tests.support import traffic as t
from tests.support.pages import checked, compared

FILLER = "Nothing to see here.\n" * 120
# The highlighted matches of the chosen turn's tab that a reader can see.
SEEN = """() => [...CSS.highlights.get("found")].filter((range) => {
  const box = range.getClientRects()[0];
  const onTop = box && document.elementFromPoint(box.left + 1, box.top + box.height / 2);
  return onTop?.closest(".chosen .panel") && range.intersectsNode(onTop);
}).map(String)"""


@pytest.fixture(scope="module")
def hiding_places(tmp_path_factory):
    def run(day):
        return [
            t.on_chat("First?", t.completion("Yes.")),
            t.on_responses("After a fall-back?", t.api_error("No such route."), {"status": 404}),
            t.on_chat("After a fall-back?", t.completion("Yes.")),
            t.on_chat("Retried?", t.api_error("Far too busy."), {"status": 503}),
            t.on_chat("Retried?", t.completion("Yes.")),
            t.on_chat([t.system(f"{FILLER}Deep in a prompt."), t.user("Folded?")], t.completion("Yes.")),
            t.on_chat("Changed?", t.completion(f"{FILLER}It left on {day} morning, by train.")),
            t.on_chat("Set?", t.completion("Yes."), {"request_headers": [("x-team", "blue owls")]}, user="ada-7"),
            t.on_responses("Streamed?", lost_deltas),
        ]

    events = t.response_events(t.response("Plain words."))
    lost_deltas = [event | {"delta": "deltas alone"} if event.get("delta") == "n wo" else event for event in events]
    return render_html(compared(tmp_path_factory.mktemp("search"), run("Monday"), run("Friday")))


def test_each_match_is_shown_wherever_it_lies(visit, hiding_places):
    page = visit(hiding_places)
    for phrase, title in {
        "After a fall-back": "After a fall-back?",
        "No such route": "After a fall-back?",
        "too busy": "Retried?",
        "Deep in a prompt": "Folded?",
        "on Friday morning": "Changed?",
        "ada-7": "Set?",
        "blue owls": "Set?",
        "deltas alone": "Streamed?",
    }.items():
        page.locator("#search").fill(phrase.upper())
        expect(page.locator(".entry .title")).to_have_text([title])
        assert phrase in page.evaluate(SEEN)


def test_the_turn_stays_when_the_search_is_cleared_or_the_filter_changes(visit, hiding_places):
    page = visit(hiding_places)
    page.locator("#search").fill("deltas alone")
    page.locator("#search").fill("")
    for value in ("", "streamed", ""):
        page.get_by_label("Filter").select_option(value)
        expect(page.locator(".chosen h3")).to_contain_text("Streamed?")
        expect(page.locator(".chosen .panel")).to_have_attribute("data-tab", "text")


def test_back_undoes_one_step_and_stays_in_the_report(visit, tmp_path):
    page = visit(render_html(checked(tmp_path, *(t.on_chat(f"Question {n}?", t.completion("Yes.")) for n in (1, 2)))))
    page.get_by_role("link", name="Conversations").click()
    page.locator(".entry").last.click()
    page.locator("#search").press_sequentially("question 1")
    expect(page.locator(".chosen h3")).to_contain_text("Question 1?")
    page.go_back()
    expect(page.locator(".chosen h3")).to_contain_text("Question 2?")
    expect(page.locator("#search")).to_have_value("")
    page.go_back()
    page.go_back()
    expect(page.locator("h1")).to_be_visible()
