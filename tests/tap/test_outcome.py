import pytest

from tapdiff.analysis.findings.outcomes import describe
from tapdiff.tap.outcome import Outcome, failed, outcome
from tapdiff.tap.protocols.read import read_call
from tests.support import traffic as t

EVENTS = t.response_events(t.response("Hello there"))
CHUNKS = t.chat_chunks(t.completion("Hello there"))
CHUNKS_WITHOUT_FINISH = [*CHUNKS[:2], "[DONE]"]
RUNNING = t.response(status="in_progress", usage=None)


def on_responses(reply, request=None, **wire):
    return read_call(t.on_responses("Hi", reply, wire, **request or {}))


def on_chat(reply, **wire):
    return read_call(t.on_chat("Hi", reply, wire))


@pytest.mark.parametrize(
    ("call", "expected", "is_failure"),
    [
        (on_responses(t.response("A")), Outcome.COMPLETE, False),
        (on_responses(t.response("A", status="incomplete")), Outcome.COMPLETE, False),
        (on_responses(EVENTS, ending="client-closed"), Outcome.COMPLETE, False),
        (on_chat(CHUNKS[:-1]), Outcome.COMPLETE, False),
        (on_chat(CHUNKS_WITHOUT_FINISH), Outcome.COMPLETE, False),
        (on_responses([*EVENTS[:-1], "[DONE]"]), Outcome.TRUNCATED, True),
        (on_chat(CHUNKS[:2]), Outcome.TRUNCATED, True),
        (on_responses(EVENTS[:-1], ending="upstream-closed"), Outcome.TRUNCATED, True),
        (on_responses(EVENTS[:-1], ending="client-closed"), Outcome.CLIENT_CLOSED, False),
        (on_responses(EVENTS[:-1], ending="client-closed", total_ms=30_000), Outcome.STALLED, True),
        (on_responses(EVENTS, ending="client-closed", total_ms=30_000), Outcome.COMPLETE, False),
        (on_responses(EVENTS[:-1], ending="interrupted"), Outcome.UNRECORDED, False),
        (on_responses(b"", ending="interrupted", status=None, in_flight=True), Outcome.UNRECORDED, False),
        (on_responses(b"", gaps=["response-body"]), Outcome.UNRECORDED, False),
        (on_responses(RUNNING, {"background": True}), Outcome.PENDING, False),
        (on_responses(t.response(status="cancelled")), Outcome.CANCELLED, False),
        (on_responses(t.api_error(), status=429), Outcome.HTTP_ERROR, True),
        (on_responses(b"", status=307), Outcome.HTTP_ERROR, True),
        (on_responses(t.api_error()), Outcome.API_ERROR, True),
        (on_chat([*CHUNKS[:2], t.api_error()]), Outcome.API_ERROR, True),
        (on_responses(b"<html>Sign in</html>"), Outcome.NO_ANSWER, True),
        (on_responses(b"", status=None, ending="timeout"), Outcome.NO_RESPONSE, True),
        (on_responses(b"", status=None, ending="client-closed"), Outcome.STALLED, True),
    ],
)
def test_each_ending_has_one_outcome_and_a_description(call, expected, is_failure):
    assert (outcome(call), failed(call)) == (expected, is_failure)
    assert describe(call)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"code": "rate_limit_exceeded"}, "HTTP 400 (rate_limit_exceeded)"),
        ({"code": "unknown_parameter", "param": "input[0].name"}, "HTTP 400 (unknown_parameter, input[0].name)"),
        ({"code": 400, "type": "bad_request"}, "HTTP 400 (bad_request)"),
        ({"code": "Ann asked about her order"}, "HTTP 400"),
        ({"code": "安问了她的订单"}, "HTTP 400"),
        ({"code": "a" * 5000}, "HTTP 400"),
    ],
)
def test_a_description_names_the_error_and_quotes_no_content(error, expected):
    assert describe(on_responses({"error": {"message": "Ann asked"} | error}, status=400)) == expected


def test_a_description_does_not_quote_a_sentence_given_as_the_finish_reason():
    assert describe(on_chat(t.completion("A", finish="stop"))) == "HTTP 200 (stop)"
    assert describe(on_chat(t.completion("A", finish="stopped at Ann's address"))) == "HTTP 200"
