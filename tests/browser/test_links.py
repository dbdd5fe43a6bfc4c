"""Every link and tab shows the call and the value that it names. The models are scripted."""

import base64

import pytest
from playwright.sync_api import expect

from tapdiff.analysis.compare import canary, compare
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.html import render_html
from tapdiff.tap.store.capture import open_capture
from tests.support import traffic as t
from tests.support.cli import tapdiff
from tests.support.links import FOLLOW_LINKS, wrong_links
from tests.support.origin import Origin
from tests.support.pages import PIXEL, SYSTEM, checked, compared, stored, through_gateway
from tests.support.probed_server import ProbedServer
from tests.support.probing import probe
from tests.support.recording import environment
from tests.support.scripts import ORDER, play


@pytest.fixture(scope="module")
def fall_back(tmp_path_factory):
    refused = t.on_responses("Hello?", t.api_error("No such route."), {"status": 404}, temperature=0.25)
    return checked(tmp_path_factory.mktemp("fall-back"), refused, t.on_chat("Hello?", t.completion("Hi."), top_p=0.75))


@pytest.fixture(scope="module")
def dropping_gateway(tmp_path_factory):
    fields = {"include": ["reasoning.encrypted_content", "message.output_text.logprobs"], "max_tool_calls": 3}
    sent = t.on_responses("Hello?", t.response("Hi."), **fields, truncation="auto", user="u-1", temperature=0.5)
    forwarded = t.on_chat("Hello?", t.completion("Hi."), {"response_headers": [("x-ratelimit-limit-tokens", "9")]})
    return through_gateway(tmp_path_factory.mktemp("gateway"), [sent], [forwarded])


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    with ProbedServer("rejects-developer") as server:
        return probe(server.base_url, tmp_path_factory.mktemp("probe"), "developer-role")


@pytest.fixture(scope="module")
def broken_streams(tmp_path_factory):
    cut, events, held = (t.response_events(t.response("We hold twelve copies of it.")) for _ in range(3))
    garbled = [event | {"delta": "tw\ufffdl"} if event.get("delta") == "twel" else event for event in events]
    buffered = {"piece_times_us": [3_000_000] * len(events), "total_ms": 3020.0}
    queued = t.response(id="resp_slow", status="queued", usage=None)
    return checked(
        tmp_path_factory.mktemp("streams"),
        t.on_responses("Cut?", cut[:8]),
        t.on_responses("Garbled?", garbled),
        t.on_responses("Buffered?", held, buffered),
        t.on_chat("Cut on Chat?", t.chat_chunks(t.completion("We hold twelve copies."))[:4]),
        t.on_responses("Think.", queued, background=True),
        t.exchange("/responses/resp_slow", None, t.response("Done at last.", id="resp_slow"), method="GET"),
    )


@pytest.fixture(scope="module")
def failing_canary(tmp_path_factory):
    old = [t.on_chat(f"Old {n}?", t.completion("Yes.")) for n in range(3)]
    new = [t.on_responses(f"New {n}?", t.api_error(), {"status": 500}) for n in range(3)]
    return canary(stored(tmp_path_factory.mktemp("canary") / "run", [*old, *new]), None, Options())


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    old = stored(folder / "old", play(ORDER[:2], "chat"))
    with Origin(lambda peer: peer.reply(200, t.response("It is lost."))) as origin:
        arguments = "--to", origin.base_url, "--as", "responses", "-o", folder / "new"
        assert tapdiff("replay", old.path, *arguments, env=environment()).returncode == 0
    return compare(old, open_capture(folder / "new"), Options(), None)


@pytest.mark.parametrize(
    "kind", ["fall_back", "broken_streams", "migrated", "failing_canary", "dropping_gateway", "probed", "replayed"]
)
def test_every_link_lands_on_the_call_and_the_value_that_it_names(visit, request, kind):
    result = request.getfixturevalue(kind)
    links = visit(render_html(result)).evaluate(FOLLOW_LINKS)
    assert len(links) > 10
    assert wrong_links(links, result) == []


def test_a_link_to_another_value_would_be_noticed(visit, migrated, report):
    links = visit(report.replace("path=messages%5B0%5D", "path=messages%5B1%5D")).evaluate(FOLLOW_LINKS)
    assert any("marks" in line for line in wrong_links(links, migrated))


def test_evidence_marks_the_delta_that_matters(visit, broken_streams):
    page = visit(render_html(broken_streams))

    def follow(call):
        page.locator("#to-summary").click()
        page.locator(f'#summary .evidence[href^="#call={call}&place=event"]').first.dispatch_event("click")

    follow(1)
    expect(page.locator(".chosen .event:not(.run)[open] > summary .position")).to_have_text("7")  # the last that came
    follow(2)
    expect(page.locator(".chosen .focused")).to_have_text('"delta": "tw\ufffdl",')
    follow(3)
    expect(page.locator(".chosen .timeline .cited")).to_contain_text("all at once")


def test_every_tab_shows_the_chosen_attempt(visit, fall_back):
    turn = visit(render_html(fall_back), "#call=1").locator(".chosen")
    expect(turn.locator(".strip b")).to_have_text("#1")
    expect(turn.locator(".block:is(.error, .assistant) .text")).to_have_text(["No such route."])
    turn.get_by_role("button", name="Settings").click()
    expect(turn.locator(".settings tbody th")).to_have_text(["model", "temperature"])
    turn.get_by_role("link", name="#2 stop").click()
    expect(turn.locator(".settings tbody th")).to_have_text(["model", "top_p"])
    turn.get_by_role("button", name="Conversation").click()
    expect(turn.locator(".block .text:visible")).to_have_text(["Hello?", "Hi."])


def test_a_search_finds_the_error_of_an_earlier_attempt(visit, fall_back):
    turn = visit(render_html(fall_back), "#view=calls&q=no+such+route").locator(".chosen")
    expect(turn.locator(".block.error")).to_contain_text("No such route.")


def test_each_probe_is_a_turn_of_its_own_under_the_matrix(visit, probed):
    page = visit(render_html(probed))
    expect(page.locator("#table-capabilities")).to_be_in_viewport()
    expect(page.locator(".tiles")).not_to_contain_text("Failed calls")
    for index, protocol in enumerate(["Chat", "Responses"]):
        page.locator("#to-summary").click()
        page.locator("tr", has_text="developer-role").get_by_role("link").nth(index).click()
        expect(page.locator(".chosen h3")).to_contain_text(f"developer-role, {protocol}")
        expect(page.locator(".chosen .strip code")).to_contain_text("chat" if protocol == "Chat" else "responses")
        expect(page.locator(".chosen .refs")).to_have_count(0)


def test_a_cell_of_the_field_table_marks_that_field_alone(visit, dropping_gateway):
    page = visit(render_html(dropping_gateway))
    for field, value in {"max_tool_calls": "3", "truncation": '"auto"', "user": '"u-1"'}.items():
        page.locator("#to-summary").click()
        page.locator("#summary tr", has=page.get_by_text(field, exact=True)).get_by_role("link").click()
        expect(page.locator(".chosen [data-side=client] .cited")).to_have_text([f'"{field}": {value},'])
        expect(page.locator(".chosen [data-side=upstream] .cited:not(.absent)")).to_have_count(0)
        expect(page.locator(".chosen .hit")).to_contain_text(field)


def test_a_value_in_a_list_and_a_group_of_headers_are_marked_alone(visit, dropping_gateway):
    page = visit(render_html(dropping_gateway))
    for field, marked in {
        "logprobs": '"message.output_text.logprobs"',
        "x-rate": "x-ratelimit-limit-tokens: 9",
    }.items():
        page.locator("#to-summary").click()
        page.locator("#table-fates tr", has_text=field).get_by_role("link").click()
        expect(page.locator(".chosen .focused")).to_have_text([marked])


def test_a_narrow_field_table_keeps_the_field_beside_what_happened_to_it(visit, dropping_gateway):
    page = visit(render_html(dropping_gateway), viewport={"width": 390, "height": 700})
    row = page.locator("#summary tr", has=page.get_by_text("truncation", exact=True))
    row.locator("td").first.evaluate("name => name.scrollIntoView({ block: 'center' })")
    for cell in (row.locator("td").first, row.get_by_role("link")):
        expect(cell).to_be_in_viewport(ratio=1)
    assert row.get_by_role("link").evaluate("a => getComputedStyle(a.parentNode, '::before').content") == '"Dropped"'


def test_empty_final_items_differ_from_the_deltas(visit, tmp_path):
    *events, last = t.response_events(t.response("In autumn."))
    emptied = last | {"response": last["response"] | {"output": []}}
    page = visit(render_html(checked(tmp_path, t.on_responses("When?", [*events, emptied]))), "#call=1&tab=text")
    expect(page.locator(".versions tr.differs")).to_have_text(["final itemsemptydiffers at character 1"])
    expect(page.get_by_text("agree")).to_have_count(0)


def test_an_absent_message_does_not_highlight_the_one_in_its_place(visit, tmp_path):
    before = t.on_chat([t.system(SYSTEM), t.user("Hello?")], t.completion("Hi."))
    page = visit(render_html(compared(tmp_path, [before], [t.on_chat("Hello?", t.completion("Hi."))])))
    page.locator(".evidence", has_text="(no system message)").first.click()
    expect(page.locator(".chosen [data-side=after] .cited")).to_have_text(["messages has no system message"])


def test_a_background_answer_links_to_the_poll_that_holds_it(visit, tmp_path):
    queued = t.on_responses("Think.", t.response(id="resp_slow", status="queued", usage=None), background=True)
    poll = t.exchange("/responses/resp_slow", None, t.response("Done at last.", id="resp_slow"), method="GET")
    page = visit(render_html(checked(tmp_path, queued, poll)), "#call=1")
    answer = page.locator(".block.assistant")
    expect(answer).to_contain_text("from #2")
    answer.locator(".path").click()
    expect(page.locator(".chosen .strip b")).to_have_text("#2")
    expect(page.locator(".cited", has_text="Done at last.")).to_be_visible()


def test_an_image_that_is_too_large_has_a_note(visit, tmp_path):
    data = base64.b64encode(base64.b64decode(PIXEL) + bytes(800_000)).decode()
    question = t.user([{"type": "input_image", "image_url": f"data:image/png;base64,{data}"}])
    generated = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": data}
    page = visit(render_html(checked(tmp_path, t.on_responses([question], t.response(generated)))), "#call=1")
    expect(page.locator(".attachment")).to_contain_text(["too large for this page"] * 2)


def test_equivalent_texts_are_both_drawn_and_not_marked(visit, tmp_path):
    times = ("2026-03-01T10:15:01Z", "2026-03-02T11:20:02Z")
    sides = ([t.on_responses("Hello?", t.response("Hi."), instructions=f"It is {time}.")] for time in times)
    system = visit(render_html(compared(tmp_path, *sides)), "#view=calls").locator(".section.system")
    expect(system.locator(".text")).to_contain_text(list(times))
    expect(system.locator(".tag")).to_have_text(["equivalent"])
    expect(system.locator("ins, del")).to_have_count(0)
