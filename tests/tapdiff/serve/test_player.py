import json

import pytest

from tapdiff.analysis.check import check
from tapdiff.analysis.findings.options import Options
from tapdiff.serve.faults import InjectedFault
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import header
from tapdiff.tap.store.capture import StoredCapture
from tests.support import traffic as t
from tests.support.playback import ask, player_of

LONG = "This answer is long enough to come in several pieces, and so to be cut."
BOTH = pytest.mark.parametrize("protocol", ["chat", "responses"])


def talk():
    return [
        t.on_chat([t.system("Be brief."), t.user("One?")], t.completion("1")),
        t.on_chat([t.system("Be brief."), t.user("One?"), t.assistant("1"), t.user("Next?")], t.completion("2")),
    ]


def failing(status, *headers, asked="Hi", record=t.on_chat):
    return record(asked, t.api_error("No.", code="why"), {"status": status, "response_headers": list(headers)})


def match(call):
    return call.response.output_text, header(call.response_headers, "x-tapdiff-match")


def errors_in(call):
    call.number = 1
    return {
        f.rule for f in check(StoredCapture(None, "served", [call], []), Options()).findings if f.severity != "note"
    }


def test_a_chain_carries_the_history_and_not_the_instructions():
    player = player_of(*talk())
    first = ask(player, "responses", "One?", instructions="Be brief.").response.id
    assert match(ask(player, "responses", "Next?", previous_response_id=first)) == ("2", "near")
    assert match(ask(player, "responses", "Next?", previous_response_id=first, instructions="Be brief.")) == (
        "2",
        "exact",
    )


def test_a_response_that_was_not_stored_cannot_be_continued_or_fetched():
    player = player_of(*talk())
    first = ask(player, "responses", "One?", store=False).response.id
    refused = ask(player, "responses", "Next?", previous_response_id=first)
    assert (refused.status, refused.response.error.code) == (400, "previous_response_not_found")
    assert player.respond("GET", f"/v1/responses/{first}", b"").status == 404


def test_an_item_reference_stands_for_its_item():
    player = player_of(*talk())
    printed = ask(player, "responses", "One?").response.items[0]
    history = [t.system("Be brief."), t.user("One?"), {"type": "item_reference", "id": printed.id}, t.user("Next?")]
    assert match(ask(player, "responses", history)) == ("2", "exact")


def test_a_recorded_chain_answers_chat_and_its_own_ids():
    first = t.response("1")
    player = player_of(
        t.on_responses("One?", first), t.on_responses("Next?", t.response("2"), previous_response_id=first["id"])
    )
    assert match(ask(player, "chat", [t.user("One?"), t.assistant("1"), t.user("Next?")])) == ("2", "exact")
    assert match(ask(player, "responses", "Next?", previous_response_id=first["id"])) == ("2", "exact")


def test_histories_from_outside_the_capture_are_told_apart_by_their_ids():
    player = player_of(*(t.on_responses("Next?", t.response(name), previous_response_id=name) for name in "ab"))
    assert match(ask(player, "responses", "Next?", previous_response_id="b")) == ("b", "exact")
    assert ask(player, "responses", "Next?", previous_response_id="c").status == 400


@BOTH
def test_a_recorded_retry_is_played_as_it_went(protocol):
    player = player_of(failing(429, ("Retry-After", "7")), t.on_chat("Hi", t.completion("Hello")))
    calls = [ask(player, protocol, "Hi") for _ in range(4)]
    assert [call.status for call in calls] == [429, 200, 429, 200]
    assert (calls[0].response.error.code, header(calls[0].response_headers, "retry-after")) == ("why", "7")


def test_a_refusal_that_caused_a_fall_back_is_played_only_on_its_own_protocol():
    recorded = [failing(404, record=t.on_responses), t.on_chat("Hi", t.completion("Hello"))]
    assert ask(player_of(*recorded), "chat", "Hi").status == 200
    player = player_of(*recorded)
    assert [ask(player, protocol, "Hi").status for protocol in ("responses", "chat")] == [404, 200]


@BOTH
def test_a_recorded_error_is_played(protocol):
    player = player_of(failing(400))
    call = ask(player, protocol, "Hi", stream=True)
    assert (call.status, call.response.error.message, player.unmatched) == (400, "No.", 0)


def test_a_failed_response_is_an_error_on_chat():
    failed = t.response(status="failed", error={"code": "server_error", "message": "It broke."})
    player = player_of(t.on_responses("Hi", failed))
    plain, streamed = ask(player, "chat", "Hi"), ask(player, "chat", "Hi", stream=True)
    assert [(call.status, call.response.error.message) for call in (plain, streamed)] == [
        (500, "It broke."),
        (200, "It broke."),
    ]


@BOTH
def test_a_stream_that_was_cut_is_never_served_as_whole(protocol):
    player = player_of(t.on_chat("Hi", t.chat_chunks(t.completion(LONG))[:5]))
    streamed = ask(player, protocol, "Hi", stream=True)
    assert (streamed.response.output_text, streamed.response.finish) == (LONG[:16], None)
    assert ask(player, protocol, "Hi").status == 502


def test_an_answer_that_was_not_recorded_or_that_chat_cannot_hold_is_an_error():
    lost = t.on_chat("Hi", b"", {"gaps": ["response-body"]})
    drawn = t.on_responses("Draw", t.response({"type": "image_generation_call", "id": "ig_1", "result": "AA=="}))
    player = player_of(lost, drawn)
    assert [ask(player, "chat", asked).status for asked in ("Hi", "Draw")] == [502, 502]
    assert ask(player, "responses", "Draw").response.items[0].wire_type == "image_generation_call"
    assert player.unmatched == 2


def test_choices_are_never_made_up():
    player = player_of(t.on_responses("Hi", t.response("Hello")))
    response = player.respond("POST", "/v1/chat/completions", json.dumps({"messages": [t.user("Hi")], "n": 3}).encode())
    assert len(json.loads(response.chunks[0])["choices"]) == 1
    assert response.remark == "it asks for 3 choices, and #1 has 1"


@BOTH
@pytest.mark.parametrize("fault", ["cut-stream", "429", "incomplete"])
def test_an_injected_fault_is_one_that_check_finds_and_the_next_try_succeeds(protocol, fault):
    player = player_of(t.on_chat("Hi", t.completion(LONG)), t.on_chat("Hi", t.completion("Later")), inject=[fault])
    injected, again = (ask(player, protocol, "Hi", stream=True) for _ in range(2))
    assert errors_in(injected)
    assert LONG.startswith(injected.response.output_text)
    assert injected.response.output_text != LONG
    assert (again.response.output_text, errors_in(again)) == (LONG, set())


@BOTH
def test_repeated_events_double_the_deltas(protocol):
    player = player_of(t.on_chat("Hi", t.completion(LONG)), inject=["repeated-events"])
    call = ask(player, protocol, "Hi", stream=True)
    assert len(call.stream.texts[0].versions[0].text) == 2 * len(LONG)
    assert errors_in(call)


def test_responses_can_be_missing():
    player = player_of(t.on_responses("Hi", t.response("Hello")), inject=["responses-404"])
    assert [ask(player, protocol, "Hi").status for protocol in ("responses", "responses", "chat")] == [404, 404, 200]


def test_a_fault_can_be_injected_into_one_call():
    player = player_of(t.on_chat("Hi", t.completion("Hello")), inject=["429@2"])
    assert [ask(player, "chat", "Hi").status for _ in range(4)] == [200, 429, 200, 200]


@pytest.mark.parametrize("text", ["", "500", "429@0", "429@x"])
def test_an_unknown_fault_is_refused(text):
    with pytest.raises(TapdiffError, match="cut-stream"):
        InjectedFault.parse(text)


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/chat/completions"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[1]",
        b"{",
        b"\xff",
        b'{"model": 1}',
        b'{"input": 5, "messages": [5, {}], "tools": [5], "conversation": 1}',
    ],
)
def test_a_bad_request_gets_an_api_error(path, body):
    response = player_of(*talk()).respond("POST", path, body)
    assert response.status in (400, 404)
    assert json.loads(response.chunks[0])["error"]["message"]
