"""Conversations, streams and the versions of a text."""

from playwright.sync_api import expect

from tapdiff.analysis.compare import canary, compare_captures
from tapdiff.analysis.compare.acceptance import Acceptance
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.html import render_html
from tapdiff.tap.exchange import CALL_SITE_HEADER, TEST_HEADER
from tests.support import traffic as t
from tests.support.pages import PIXEL, checked, compared, stored


def test_the_sides_stand_beside_each_other_with_the_changed_words_marked(visit, report):
    turn = visit(report, "#call=after-2").locator(".chosen")
    expect(turn.locator("del")).to_have_text("Monday")
    expect(turn.locator("ins")).to_have_text("Friday")
    old, new = (turn.locator(name).bounding_box() for name in ("del", "ins"))
    assert old["y"] == new["y"]
    assert old["x"] < new["x"]
    expect(turn.locator(".block.result")).to_contain_text('get_order{"id": "7"}')


def test_history_is_folded_and_marked_as_rebuilt(visit, report):
    turn = visit(report, "#call=after-2").locator(".chosen")
    expect(turn.locator(".block.user")).to_have_count(0)
    turn.get_by_text("after: rebuilt from previous_response_id").click()
    expect(turn.locator(".block.user")).to_contain_text("Where is order 7?")


def test_differences_are_placed_rightly_after_emoji_and_in_chinese(visit, tmp_path):
    before, after = ([t.on_chat("Status?", t.completion(f"📦📦 订单{state}发货"))] for state in ("已经", "尚未"))
    page = visit(render_html(compared(tmp_path, before, after)), "#view=calls")
    expect(page.locator(".chosen :is(del, ins)")).to_have_text(["已经", "尚未"])


def test_the_first_differing_character_is_marked(visit, report):
    page = visit(report, "#call=after-3&tab=text")
    differing = page.locator(".versions tr.differs")
    expect(differing.locator("th")).to_have_text(".done event")
    expect(differing.locator("mark")).to_have_text("3")
    expect(differing).to_contain_text("differs at character 10")
    expect(page.locator(".versions").last.locator("tr").first.locator("mark")).to_have_text("2")
    expect(page.locator(".versions tr", has_text="output_text")).to_contain_text("not sent")


def test_the_timeline_merges_deltas_and_marks_a_missing_event_in_place(visit, report):
    page = visit(report, "#call=after-3&tab=stream")
    before, after = page.locator("section.timeline").all()
    assert before.bounding_box()["y"] < after.bounding_box()["y"]
    expect(before.locator(".chip.deltas")).to_have_text("delta.content\N{MULTIPLICATION SIGN}9")
    expect(after.locator(".chip.missing")).to_contain_text("content_part.added")
    expect(after.locator(".chip.missing + .chip")).to_contain_text("output_text.delta")
    after.locator(".chip", has_text="output_text.done").click()
    expect(page.locator(".event[open]", has_text="13 copies")).to_be_in_viewport()


def test_a_buffered_stream_is_a_cliff_at_the_end_of_the_shared_axis(visit, report):
    page = visit(report, "#call=after-3&tab=stream")
    expect(page.locator("section.timeline").last).to_contain_text("all at once")
    rise = "path => [...Array(1000).keys()].filter(x => path.isPointInFill(new DOMPoint(x, 99)))"
    live, held = (area.evaluate(rise) for area in page.locator(".plot .area").all())
    assert live[-1] < 150 < 950 < held[0]


def test_an_inline_image_is_drawn_and_a_remote_one_only_named(visit, tmp_path):
    urls = (f"data:image/png;base64,{PIXEL}", "https://images.example.test/a.png")
    sent = t.on_chat([t.user([{"type": "image_url", "image_url": {"url": url}} for url in urls])], t.completion("Two."))
    page = visit(render_html(checked(tmp_path, sent)), "#view=calls")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".attachment").last).to_contain_text(urls[1])


def test_the_tiles_of_a_canary_show_its_error_rate(visit, tmp_path):
    calls = [t.on_chat("One?", t.completion("1.")), t.on_responses("Two?", t.api_error(), {"status": 500})]
    page = visit(render_html(canary(stored(tmp_path / "run", calls), None, Options())))
    expect(page.locator(".tiles > div", has_text="Error rate").locator("b")).to_contain_text("100")


def test_a_comparison_shows_tests_ids_accepted_differences_and_changed_answers(visit, tmp_path):
    def run(answers, **settings):
        labels = [[(TEST_HEADER, f"test_{n}"), (CALL_SITE_HEADER, "app.py:7")] for n in range(3)]
        return [
            t.on_chat(f"Question {n}?", t.completion(answer), {"request_headers": labels[n]}, **settings)
            for n, answer in enumerate(answers)
        ]

    before = stored(tmp_path / "old", run(["It left on Monday by train."] * 3, temperature=0.2, top_p=0.5))
    answers = ["It left on Monday by train.", "It left on Friday by train.", "Nobody knows."]
    after = stored(tmp_path / "new", run(answers, temperature=0.9, top_p=0.6))
    found = compare_captures(before, after, Options(), baseline=None, as_canary=False).findings
    warmer, other = (next(one for one in found if name in one.message) for name in ("temperature", "top_p"))
    options = Options(accepted=tuple(Acceptance(Options()).entries_for([warmer], "More varied.")))
    page = visit(render_html(compare_captures(before, after, options, baseline=None, as_canary=False)))

    expect(page.locator(".finding", has_text="top_p").locator(".title, .origin")).to_contain_text(
        [other.title, "test_0, test_1, test_2", "app.py:7", f"tapdiff accept old new {other.id}"]
    )
    accepted = page.locator(".finding.accepted")
    expect(accepted.locator(".severity, .fix, .origin")).to_contain_text(["accepted", "More varied.", warmer.id])
    expect(page.locator("#verdict")).to_contain_text("2 of 3 answers differ")
    expect(page.locator(".changed-answer .answer:nth-child(2) .excerpt")).to_have_text([answers[2], answers[1]])
    page.get_by_role("link", name="most changed answer first").click()
    expect(page.locator(".entry .test")).to_have_text(["test_2", "test_1", "test_0"])
    page.get_by_label("Filter").select_option("test:test_1")
    expect(page.locator(".chosen h3")).to_contain_text("Question 1?")
