"""Every link and tab shows the call and the value that it names. The models are scripted."""

import base64

import pytest
from playwright.sync_api import expect

from tapdiff.analysis.report.html import render_html
from tests.support import traffic as t
from tests.support.pages import PIXEL, SYSTEM, checked, compared, through_gateway
from tests.support.probed_server import ProbedServer
from tests.support.probing import probe

# Follows each line of evidence in the summary. Gives the call that it names, and the calls that the page then shows.
FOLLOW_EVIDENCE = """() => [...document.querySelectorAll("#summary .evidence")].map((link) => {
  history.replaceState(null, "", link.hash);
  dispatchEvent(new Event("hashchange"));
  const shown = [...document.querySelectorAll(".chosen .strip b")].map((name) => name.textContent);
  const marked = document.querySelector(".chosen .panel :is(.cited, .timeline)") !== null;
  return { named: link.querySelector(".call-name").textContent, shown, marked };
})"""


@pytest.fixture(scope="module")
def fall_back(tmp_path_factory):
    refused = t.on_responses("Hello?", t.api_error("No such route."), {"status": 404}, temperature=0.25)
    return checked(tmp_path_factory.mktemp("fall-back"), refused, t.on_chat("Hello?", t.completion("Hi."), top_p=0.75))


@pytest.fixture(scope="module")
def dropping_gateway(tmp_path_factory):
    sent = t.on_responses("Hello?", t.response("Hi."), max_tool_calls=3, truncation="auto", user="u-1", temperature=0.5)
    return through_gateway(tmp_path_factory.mktemp("gateway"), [sent], [t.on_chat("Hello?", t.completion("Hi."))])


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    with ProbedServer("rejects-developer") as server:
        return probe(server.base_url, tmp_path_factory.mktemp("probe"), "developer-role")


@pytest.mark.parametrize("kind", ["migrated", "fall_back", "dropping_gateway", "probed"])
def test_all_evidence_opens_the_call_that_it_names(visit, request, kind):
    followed = visit(render_html(request.getfixturevalue(kind))).evaluate(FOLLOW_EVIDENCE)
    assert followed
    assert [link for link in followed if link["named"] not in link["shown"] or not link["marked"]] == []


def test_every_tab_shows_the_chosen_attempt(visit, fall_back):
    turn = visit(render_html(fall_back), "#call=1").locator(".chosen")
    expect(turn.locator(".strip b")).to_have_text("#1")
    expect(turn.locator(".block:is(.error, .assistant) .text")).to_have_text(["No such route."])
    turn.get_by_role("button", name="Settings").click()
    expect(turn.locator(".settings tbody th")).to_have_text(["model", "temperature"])
    turn.get_by_role("link", name="#2 stop").click()
    expect(turn.locator(".settings tbody th")).to_have_text(["model", "top_p"])


def test_a_search_finds_the_error_of_an_earlier_attempt(visit, fall_back):
    turn = visit(render_html(fall_back), "#view=calls&q=no+such+route").locator(".chosen")
    expect(turn.locator(".block.error")).to_contain_text("No such route.")


def test_each_probe_is_a_turn_of_its_own_under_the_matrix(visit, probed):
    page = visit(render_html(probed))
    expect(page.locator("#table-capabilities")).to_be_in_viewport()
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


def test_a_narrow_field_table_keeps_the_field_beside_what_happened_to_it(visit, dropping_gateway):
    page = visit(render_html(dropping_gateway), viewport={"width": 390, "height": 700})
    row = page.locator("#summary tr", has=page.get_by_text("truncation", exact=True))
    row.get_by_role("link").scroll_into_view_if_needed()
    expect(row.get_by_role("link")).to_be_in_viewport()
    expect(row.locator("td").first).to_be_in_viewport(ratio=1)


def test_empty_final_items_differ_from_the_deltas(visit, tmp_path):
    *events, last = t.response_events(t.response("In autumn."))
    emptied = last | {"response": last["response"] | {"output": []}}
    page = visit(render_html(checked(tmp_path, t.on_responses("When?", [*events, emptied]))), "#call=1&tab=text")
    expect(page.locator(".versions tr.differs")).to_have_text(["final itemsemptydiffers at character 1"])
    expect(page.get_by_text("agree")).to_have_count(0)


def test_an_absent_message_does_not_highlight_the_one_in_its_place(visit, tmp_path):
    before = t.on_chat([t.system(SYSTEM), t.user("Hello?")], t.completion("Hi."))
    page = visit(render_html(compared(tmp_path, [before], [t.on_chat("Hello?", t.completion("Hi."))])))
    page.locator(".evidence", has_text="(absent)").first.click()
    expect(page.locator(".chosen [data-side=after] .cited")).to_have_text(
        ["messages[0] should come here, and is absent"]
    )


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
