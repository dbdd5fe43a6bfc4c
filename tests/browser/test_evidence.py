"""From the verdict to the bytes that prove it."""

import json

from playwright.sync_api import expect

from tapdiff.analysis.report import html as page_module
from tapdiff.analysis.report.curl import curl_command
from tapdiff.analysis.report.html import render_html
from tests.support import native_traffic as native
from tests.support import traffic as t
from tests.support.batching import in_batches, in_segments, judged
from tests.support.pages import SYSTEM, checked, through_gateway


def test_one_click_leads_from_the_verdict_to_the_request(visit, report):
    page = visit(report)
    expect(page.locator("h1")).to_contain_text("FAIL")
    page.locator(".finding", has_text="system-prompt-lost").locator(".evidence").last.click()
    for _ in ("clicked", "reloaded"):
        before, after = (page.locator(f".chosen .panel [data-side={side}] .cited") for side in ("before", "after"))
        expect(before.filter(has_text=SYSTEM)).to_be_visible()
        expect(after).to_have_text("instructions is absent")
        expect(after).to_be_in_viewport()
        page.reload()
    page.go_back()
    expect(page.locator("h1")).to_be_visible()


def test_all_evidence_leads_to_a_highlight(visit, report):
    page = visit(report)
    links = [link.get_attribute("href") for link in page.locator("#summary .evidence").all()]
    assert len(links) > 5
    for link in links:
        page.evaluate("link => location.hash = link", link)
        expect(page.locator(f'.chosen .evidence[aria-current][href="{link}"]')).to_be_attached()
        expect(page.locator(".chosen .focused, .chosen .cited:not(.line)").first).to_be_in_viewport()


def test_a_path_in_a_streamed_answer_is_found_in_its_event(visit, report):
    page = visit(report, "#call=after-3&place=response&path=usage.output_tokens")
    expect(page.locator(".event[open] > summary")).to_contain_text("response.completed")
    expect(page.locator(".cited")).to_have_text('"output_tokens": 5,')


def test_a_path_that_is_not_there_highlights_its_nearest_ancestor(visit, report):
    page = visit(report, "#call=after-1&place=request&path=tools[0].parameters.required[4].name")
    expect(page.locator(".cited")).to_have_text(['"required": [', '"id"', "],"])


def test_raw_json_keeps_what_parsing_would_lose(visit, tmp_path):
    body = rb'{"model":"m","store":false,"input":"\u00e9","seed":12345678901234567890,"top_p":1.0,"top_p":{},"a":[[]]}'
    sent = t.exchange("/responses", None, t.response("Yes."), request_body=body)
    page = visit(render_html(checked(tmp_path, sent)), "#call=1&tab=request")
    assert "".join(page.locator(".pane .json").inner_text().split()) == body.decode()


def test_evidence_deep_in_a_long_body_is_brought_into_view(visit, tmp_path):
    sent = t.on_chat([t.user(f"Line {n}") for n in range(2000)], t.completion("Yes."))
    page = visit(render_html(checked(tmp_path, sent)), "#call=1&place=request&path=messages[1900].content")
    expect(page.locator(".cited")).to_have_text('"content": "Line 1900"')
    expect(page.locator(".cited")).to_be_in_viewport()


def test_copy_as_curl(visit, report, migrated):
    page = visit(report, "#call=after-2&tab=request", permissions=["clipboard-read", "clipboard-write"])
    page.locator(".chosen [data-side=after]").get_by_role("button", name="Copy as cURL").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    capture = migrated.sides[1].capture
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == curl_command(*capture.exchanges(capture.calls[1:2]))
    assert '"$API_KEY"' in copied


def test_a_cell_of_the_field_table_leads_to_its_calls(visit, tmp_path):
    limits = [{}, {"max_output_tokens": 20}, {"max_output_tokens": 20}]
    client = [t.on_responses(f"Question {n}?", t.response("Yes."), **limit) for n, limit in enumerate(limits)]
    upstream = [t.on_chat(f"Question {n}?", t.completion("Yes.")) for n in range(3)]
    page = visit(render_html(through_gateway(tmp_path, client, upstream)))
    page.locator("tr", has_text="max_output_tokens").get_by_role("link").click()
    expect(page.locator(".entry .title")).to_have_text(["Question 1?", "Question 2?"])
    expect(page.locator(".chosen .strip b")).to_have_text(["client #2", "upstream #2"])


def test_a_retried_call_can_be_picked(visit, tmp_path):
    tries = [t.on_chat("Hello?", t.api_error("Busy."), {"status": 503}), t.on_chat("Hello?", t.completion("Hi."))]
    page = visit(render_html(checked(tmp_path, *tries)), "#view=calls")
    page.get_by_role("link", name="#1 HTTP 503").click()
    expect(page.locator(".block.error")).to_contain_text("Busy.")
    expect(page.locator(".block.assistant")).to_have_count(0)
    page.get_by_role("button", name="Response").click()
    expect(page.locator(".pane")).to_contain_text("Busy.")
    assert json.loads(page.locator(".pane").inner_text()) == t.api_error("Busy.")


def test_a_turn_that_was_left_out_names_the_command(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MOST_BYTES", 60_000)
    result = checked(tmp_path, *(t.on_chat(f"Question {n}?", t.completion("Yes.")) for n in range(80)))
    page = visit(render_html(result, first=result.sides[0].capture.calls[69:70]))
    expect(page.locator(".chosen .block.user")).to_contain_text("Question 69?")
    page.keyboard.press("j")
    expect(page.locator(".chosen")).to_contain_text("tapdiff show run 71")


def test_a_request_id_is_highlighted_in_the_header_that_carried_it(visit, tmp_path):
    wire = {"status": 401, "response_headers": [("date", "today"), ("apim-request-id", "req-77")]}
    page = visit(render_html(checked(tmp_path, t.on_chat("Hello?", t.api_error(), wire))))
    page.locator(".evidence", has_text="req-77").click()
    expect(page.locator(".focused")).to_have_text("apim-request-id: req-77")
    expect(page.locator(".line.absent")).to_have_count(0)


def test_evidence_below_a_key_with_a_space_is_found(visit, tmp_path):
    sent = t.on_chat("Hello?", t.completion("Yes."), metadata={"first name": "Ada"})
    page = visit(render_html(checked(tmp_path, sent)), "#call=1&place=request&path=metadata.%22first+name%22")
    expect(page.locator(".cited")).to_have_text('"first name": "Ada"')


def test_a_path_is_found_in_the_first_event_of_a_messages_stream(visit, tmp_path):
    first, *rest = native.message_events(native.message(native.text_block("Hi.")))
    first["message"]["usage"]["service_tier"] = "standard"
    result = checked(tmp_path, native.on_messages("Hello?", [first, *rest]))
    page = visit(render_html(result), "#call=1&place=response&path=usage.service_tier")
    expect(page.locator(".focused")).to_have_text('"service_tier": "standard"')


def test_the_page_of_a_large_run_counts_every_call_and_says_that_it_holds_a_sample(visit, tmp_path):
    failures = [t.on_chat(f"Question {n}?", t.api_error(), {"status": 500}) for n in range(300)]
    page = visit(render_html(judged(in_batches(70), in_segments(tmp_path / "run", failures))))
    finding = page.locator(".finding", has_text="server-error")
    expect(finding.locator(".about")).to_contain_text("300 calls")
    expect(finding.locator(".refs")).to_contain_text("and 292 more")
    finding.get_by_role("link", name="List the first").click()
    expect(page.locator("#count")).to_contain_text("only a sample")
