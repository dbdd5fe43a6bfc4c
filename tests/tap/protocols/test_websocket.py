import json
from collections import Counter
from itertools import chain, zip_longest

from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.responses.websocket import SocketSplitter
from tapdiff.tap.protocols.sse import read_messages
from tests.support.traffic import numbered, response, response_events

CREATE = {"type": "response.create", "model": "m", "input": "Hi"}
STEER = {"type": "response.steer", "previous_response_id": "r1", "input": "Shorter"}
REFUSAL = {"type": "error", "status": 400, "error": {"message": "No."}}
CLIENT_TYPES = ("response.create", "response.steer", "content_part_buffer.append")


def events(id, stream_id=None, **fields):
    return [
        event | ({"stream_id": stream_id} if stream_id else {})
        for event in response_events(response("Hi", id=id, **fields))
    ]


def ack(kind, **fields):
    return {"type": f"response.steer.{kind}", "steer": {"id": "s1", "previous_response_id": "r1"}} | fields


def splitter(path="/v1/responses"):
    headers = [("a", "b")]
    return SocketSplitter(Exchange(id="h", order=5, started_at=0, method="GET", url=path, request_headers=headers))


def split(*messages, ending="client-closed", path="/v1/responses"):
    """The messages are a second apart."""
    socket = splitter(path)
    fed = (socket.feed(one["type"] in CLIENT_TYPES, json.dumps(one).encode(), at) for at, one in enumerate(messages))
    return sorted([*chain(*fed), *socket.close(ending, len(messages))], key=lambda call: call.order)


def contents(calls):
    return [
        (
            json.loads(call.request_body or "null"),
            [event.payload for event in read_messages(call.response_body, call.piece_sizes)[0] if event.data],
        )
        for call in calls
    ]


def test_a_call_is_returned_by_the_message_that_ends_it():
    socket, reply = splitter(), events("r1")
    assert socket.feed(True, json.dumps(CREATE).encode(), 10.0) == []
    *before, (call,) = (socket.feed(False, json.dumps(event).encode(), 10.5) for event in reply)
    assert not any(before)
    assert (call.method, call.status, call.socket, call.request_headers) == ("GET", 101, "h", [("a", "b")])
    assert (call.started_at, call.piece_times_us[0], call.total_ms, call.ending) == (10, 500_000, 500, "complete")
    assert (read_call(call).operation, read_call(call).response.id) == ("create", "r1")
    assert socket.close("client-closed", 11.0) == []


def test_requests_in_one_stream_ids_are_answered_in_turn():
    second = CREATE | {"generate": False}
    calls = split(CREATE, second, *events("r1"), *events("r2")[:1], ending="upstream-closed")
    assert [(request_body, len(got)) for request_body, got in contents(calls)] == [
        (CREATE, len(events("r1"))),
        (second, 1),
    ]
    assert [call.ending for call in calls] == ["complete", "upstream-closed"]


def test_stream_ids_interleave():
    a, b, replies = CREATE | {"stream_id": "a"}, CREATE | {"stream_id": "b"}, (events("r2", "b"), events("r1", "a"))
    assert contents(split(a, b, *chain(*zip_longest(*replies)))) == [(a, replies[1]), (b, replies[0])]


def test_a_server_that_ignores_stream_ids():
    a, b, first, second = CREATE | {"stream_id": "a"}, CREATE | {"stream_id": "b"}, events("r1"), events("r2")
    assert contents(split(a, b, *first, *second)) == [(a, first), (b, second)]


def test_a_steer_is_the_request_of_the_successor_even_with_another_request_waiting():
    first, successor, last = events("r1", status="incomplete"), events("r2", previous_response_id="r1"), events("r3")
    calls = split(CREATE, first[0], STEER, ack("accepted"), CREATE, *first[1:], *successor, *last)
    assert contents(calls) == [(CREATE, first), (STEER, successor), (None, [ack("accepted")]), (CREATE, last)]


def test_an_acknowledgement_that_takes_a_sequence_number_stays_in_the_response():
    first = numbered([events("r1")[0], ack("accepted"), *events("r1")[1:]])
    assert contents(split(CREATE, first[0], STEER, *first[1:])) == [(CREATE, first), (STEER, [])]


def test_a_steer_that_is_pending_or_failed_has_no_successor():
    first, second = events("r1"), events("r2", previous_response_id="r1")
    for outcome in (ack("pending"), ack("failed")):
        calls = split(CREATE, first[0], STEER, *first[1:], outcome, CREATE, *second)
        assert contents(calls) == [(CREATE, first), (STEER, [outcome]), (CREATE, second)]


def test_a_refusal_ends_the_request_that_it_answers():
    reply, bad = events("r1"), CREATE | {"max_tokens": 5}
    assert contents(split(bad, REFUSAL, CREATE, *reply)) == [(bad, [REFUSAL]), (CREATE, reply)]
    assert contents(split(CREATE, reply[0], bad, REFUSAL, *reply[1:])) == [(CREATE, reply), (bad, [REFUSAL])]


def test_an_error_within_a_response_with_and_without_response_failed():
    error, second = {"type": "error", "sequence_number": 1}, events("r2")
    created, *_, failed = events("r1", status="failed")
    for first in ([created, error], [created, error, failed]):
        assert contents(split(CREATE, *first, CREATE, *second)) == [(CREATE, first), (CREATE, second)]
        assert split(CREATE, *first)[0].ending == "complete"


def test_what_belongs_to_no_response_is_kept_apart():
    limits, audio, reply = {"type": "response.rate_limits.updated"}, {"type": "content_part_buffer.append"}, events("r")
    calls = split(CREATE, limits, *reply, audio, {"type": "content_part_buffer.appended"})
    assert contents(calls) == [(CREATE, reply), (None, [limits]), (audio, [{"type": "content_part_buffer.appended"}])]
    assert [read_call(call).operation for call in calls] == ["create", "other", "other"]


def test_a_response_whose_request_was_not_seen_has_a_gap():
    assert [call.gaps for call in split(*events("r1"))] == [["request-body"]]


MESSAGES = [CREATE, CREATE | {"stream_id": "a"}, STEER, REFUSAL, {"type": "error"}, {"type": "keepalive"}]
MESSAGES += [ack("accepted"), ack("failed"), {"type": "content_part_buffer.append"}]
MESSAGES += [reply[at] for reply in (events("r1"), events("r2"), events("r3", "a")) for at in (0, 2, -1)]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MESSAGES), max_size=25), st.sampled_from(["/v1/responses", "/v1/realtime"]))
def test_every_message_is_kept_exactly_once_in_any_order(messages, path):
    calls = split(*messages, path=path)
    kept = [one for request_body, got in contents(calls) for one in (request_body, *got) if one]
    assert Counter(map(json.dumps, kept)) == Counter(map(json.dumps, messages))
    assert len({call.id for call in calls}) == len({call.order for call in calls}) == len(calls)
