import json

import pytest

from tests.support.importing import ANSWER, ASKED, EVENTS, URL, claude_tap_record, imported, only
from tests.support.traffic import chat_chunks, completion

STREAMED = {"Content-Type": "text/event-stream"}


def bundle(*records, blobs=None):
    return {"__claude_tap_compact_trace__": {"version": 1}, "records": list(records), "blobs": blobs or {}}


def data_of(call):
    lines = [line[6:] for line in call.response_body.decode().splitlines() if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def test_a_record():
    call = only(bundle(claude_tap_record()))
    assert (call.url, call.request_body, json.loads(call.response_body)) == (URL, ASKED.encode(), ANSWER)
    assert (call.started_at, call.headers_ms, call.total_ms, call.gaps) == (1767225600, None, 2000, [])


def test_blobs_are_put_back_and_a_missing_one_loses_only_its_record():
    def compact(name):
        record, ref = claude_tap_record(), {"__claude_tap_blob_ref__": {"hash": name}}
        record["request"]["body"] = {"instructions": ref, "input": ["first", ref]}
        return {"__claude_tap_compact_record__": {"version": 1}, "record": record}

    (call,), notices = imported(bundle(compact("a"), compact("b"), blobs={"a": {"payload": "long"}}))
    assert json.loads(call.request_body) == {"instructions": "long", "input": ["first", "long"]}
    assert notices == ["FILE, entry 2: it refers to a blob that the file does not hold"]


def test_a_stream_whose_events_were_not_kept_has_its_answer_and_a_gap():
    call = only(bundle(claude_tap_record(headers=STREAMED)))
    assert (json.loads(call.response_body), call.gaps) == (ANSWER, ["response-body"])


def test_kept_events_are_framed_again_and_only_a_finished_chat_stream_gets_done():
    def streamed(events):
        kept = [{"event": event.get("type", "message"), "data": event} for event in events]
        return only(bundle(claude_tap_record(headers=STREAMED, sse_events=kept)))

    chunks = chat_chunks(completion("Hello"))
    assert data_of(streamed(EVENTS)) == EVENTS
    assert data_of(streamed(chunks[:-1])) == chunks
    assert data_of(streamed(chunks[:2])) == chunks[:2]
    assert b"event:" not in streamed(chunks[:-1]).response_body


@pytest.mark.parametrize(
    ("base", "client", "status", "url"),
    [
        ("https://h/v1", "codex", 404, "https://h/v1/responses"),
        ("https://h/backend", "codex", 200, "https://h/backend/responses"),
        ("https://h/v1", None, 200, "https://h/v1/responses"),
        ("https://h/v1", None, 404, "https://h/v1/v1/responses"),
        ("https://h/api/", None, 200, "https://h/api/v1/responses"),
        ("https://h/v1/responses", None, 200, "https://h/v1/responses"),
    ],
)
def test_the_url_is_the_one_that_went_upstream(base, client, status, url):
    record = claude_tap_record(status=status) | {"upstream_base_url": base, "capture": {"client": client}}
    assert only(bundle(record)).url == url


@pytest.mark.parametrize(
    ("kept", "pieces", "gaps"), [({"ws_events": EVENTS}, len(EVENTS), []), ({}, 1, ["response-body"])]
)
def test_a_socket(kept, pieces, gaps):
    record = claude_tap_record(status=101, **kept) | {"transport": "websocket"}
    record["request"] |= {"method": "WEBSOCKET", "body": {"type": "response.create", "input": "Hi"}}
    call = only(bundle(record))
    assert (call.method, call.status, len(call.piece_sizes), call.gaps) == ("GET", 101, pieces, gaps)
    assert json.loads(call.request_body)["input"] == "Hi"


def test_json_lines_with_a_bad_first_line():
    line = json.dumps(claude_tap_record())
    calls, notices = imported(f"{line[:50]}\n{line}\n\n{line}\r\n")
    assert len(calls) == 2
    assert [notice.split(" at ")[0] for notice in notices] == ["FILE, entry 1: invalid JSON"]
