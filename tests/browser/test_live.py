"""The page that `tapdiff view` serves. The models are scripted."""

import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter
from tapdiff.view import checking, live_page
from tests.support import traffic as t
from tests.support.origin import FRAMES, Origin
from tests.support.pages import text_everywhere
from tests.support.recording import ASK, PATIENCE, recording
from tests.support.viewing import viewing

TABS = ("conversation", "settings", "stream", "text", "request", "response")
TOP = "node => Math.round(node.getBoundingClientRect().top)"


def questions(numbers):
    return [t.on_chat(f"Question {n}?", t.completion(f"Answer {n}.")) for n in numbers]


@pytest.fixture
def growing(tmp_path):
    """A log that is being written, and the address of its page."""
    create_capture(tmp_path / "run")
    with LogWriter(tmp_path / "run") as log, viewing(tmp_path / "run") as url:
        yield log, url


def test_a_real_recording_appears_as_it_happens(open_url, tmp_path):
    frames = queue.Queue()

    def answer(peer):
        peer.begin()
        while chunks := frames.get(timeout=PATIENCE):
            peer.chunks(*chunks)
        peer.chunks(b"")

    with (
        Origin(answer) as origin,
        recording(tmp_path / "run", "--upstream", origin.base_url, "--view", env={"BROWSER": "true"}) as run,
        run.client() as client,
        ThreadPoolExecutor() as app,
    ):
        page = open_url(re.search(r"http://\S+token=\S+", run.output)[0])
        expect(page.get_by_role("status").first).to_have_text("Waiting for the first call")
        call = app.submit(client.post, "/responses", json=ASK)
        try:
            expect(page.locator(".chosen h3")).to_contain_text("Say hello.in flight")
            for start, end, text in ((0, 6, "Hello fr"), (6, 8, "Hello from the s")):
                frames.put(FRAMES[start:end])
                expect(page.locator(".chosen .block.assistant .text")).to_have_text(text)
            expect(page.locator(".chosen .hit")).to_have_count(0)
        finally:
            frames.put([])  # so the stream ends too early
        assert call.result().content == b"".join(FRAMES[:8])
        expect(page.locator(".chosen .hit.error")).to_be_visible()
        expect(page.locator("#pill")).to_have_text("FAIL")
        assert run.stop() == 0
        expect(page.locator("#status")).to_contain_text("has stopped")
        expect(page.locator(".chosen .block.assistant .text")).to_have_text("Hello from the s")


def test_it_draws_what_the_file_draws(open_url, visit, migrated, report):
    file = visit(report)
    with viewing(*(side.capture.path for side in migrated.sides)) as url:
        served = open_url(url)
        expect(served.locator(".finding .words")).to_have_text(file.locator(".finding .words").all_text_contents())
        for address in (f"call=after-{number}&tab={tab}" for number in (2, 3) for tab in TABS):
            for page in (file, served):
                page.evaluate("hash => { location.hash = hash; dispatchEvent(new Event('hashchange')); }", address)
            expect(served.locator(".chosen")).to_have_text(file.locator(".chosen").text_content())


def test_new_calls_leave_the_reader_in_place(open_url, growing):
    log, url = growing
    log.write(questions(range(40)))
    page = open_url(f"{url}#call=30&tab=request", viewport={"width": 1200, "height": 400})
    expect(page.locator("#pill")).to_have_text("PASS")
    page.locator(".chosen summary", has_text="1 header").click()
    page.evaluate("scrollTo(0, 120)")
    watched = page.locator(".chosen .fold[open]"), page.locator(".entry[aria-current]")
    places = [one.evaluate(TOP) for one in watched]
    log.write([*questions(range(40, 45)), t.on_chat("Last?", t.api_error("Busy."), {"status": 503})])
    expect(page.locator("#pill")).to_have_text("FAIL")
    expect(page.locator(".entry")).to_have_count(46)
    expect(page.locator(".chosen h3")).to_contain_text("Question 29?")
    expect(page.locator(".chosen summary", has_text="1 header")).to_be_focused()
    assert [one.evaluate(TOP) for one in watched] == places


def test_it_follows_the_newest_call_until_the_reader_takes_over(open_url, growing):
    log, url = growing
    page = open_url(url)
    for number in (1, 2):
        log.write(questions([number]))
        expect(page.locator(".chosen .block.assistant")).to_contain_text(f"Answer {number}.")
    page.locator(".chosen .block.assistant .text").click()
    log.write(questions([3]))
    expect(page.locator(".entry")).to_have_count(3)
    expect(page.locator(".chosen h3")).to_contain_text("Question 2?")
    page.get_by_role("link", name="Follow new calls").click()
    expect(page.locator(".chosen h3")).to_contain_text("Question 3?")


def test_search_finds_turns_that_are_not_loaded_and_those_that_come_later(open_url, growing):
    log, url = growing
    log.write(questions(range(20)))
    page = open_url(f"{url}#call=1")
    page.locator("#search").fill("answer 17")
    expect(page.locator(".chosen .found q")).to_have_text("Answer 17.")
    log.write(questions([170, 180]))
    expect(page.locator(".entry .title")).to_have_text(["Question 17?", "Question 170?"])


def test_any_call_of_a_large_capture_opens_before_the_first_check_ends(open_url, tmp_path, monkeypatch):
    may_end, check = threading.Event(), checking.check
    monkeypatch.setattr(checking, "check", lambda *arguments: may_end.wait(PATIENCE) and check(*arguments))
    monkeypatch.setattr(live_page, "_MOST_LISTED_AT_START", 10)
    monkeypatch.setattr(live_page, "_LISTED_AROUND", 2)
    with viewing(t.write_capture(tmp_path / "run", *questions(range(1, 41)))) as url:
        page = open_url(f"{url}#call=20")
        expect(page.locator(".chosen .block.assistant")).to_contain_text("Answer 20.")
        page.evaluate("location.hash = 'call=7'")
        expect(page.locator(".chosen .block.assistant")).to_contain_text("Answer 7.")
        expect(page.locator(".chosen h3")).to_contain_text("not checked yet")
        expect(page.locator("#count")).to_have_text("Loading the list…")
        may_end.set()
        expect(page.locator(".entry")).to_have_count(40)
        expect(page.locator("#count")).to_be_empty()
        expect(page.locator(".chosen h3")).to_have_text("Turn 1Question 7?")


def test_captured_markup_stays_text(open_url, tmp_path):
    markup = "<img src=x onerror=alert(1)><b class=injected>"
    with viewing(t.write_capture(tmp_path / "run", *text_everywhere(markup, markup))) as url:
        page = open_url(url, bypass_csp=True)
        expect(page.locator("#summary .evidence", has_text="<img").first).to_be_attached()
        page.get_by_role("link", name="Conversations").click()
        expect(page.locator(".chosen .block.user").first).to_contain_text(markup)
        expect(page.locator(".injected, img")).to_have_count(0)
