import json

import pytest
from mitmproxy import flow as flows
from mitmproxy.io import tnetstring
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from tapdiff.tap.errors import TapdiffError
from tests.support.importing import ASKED, EVENTS, STREAM, URL, flow_file, http_flow, imported, only


@pytest.mark.parametrize("coding", ["identity", "gzip", "br", "zstd"])
def test_a_flow(coding):
    flow = http_flow()
    flow.request.encode(coding)
    flow.response.encode(coding)
    call = only(flow_file(tflow.ttcpflow(), flow))
    assert (call.url, call.request_body, call.response_body) == (URL, ASKED.encode(), STREAM)
    assert (call.headers_ms, call.total_ms, call.ending, call.gaps) == (250, 2000, "complete", [])


def test_a_streamed_body_that_was_not_stored_is_a_gap_and_an_empty_one_is_not():
    lost = http_flow()
    lost.response.raw_content = None
    calls, _ = imported(flow_file(lost, http_flow(b"")))
    assert [call.gaps for call in calls] == [["response-body"], []]


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        ("Client disconnected.", "client-closed"),
        ("HTTP/1 protocol error: peer closed connection without sending complete message body", "upstream-closed"),
        ("[Errno 111] Connect call failed ('127.0.0.1', 9)", "no-connection"),
        ("Certificate verify failed: self-signed certificate", "no-connection"),
        (None, "interrupted"),
    ],
)
def test_a_flow_that_did_not_finish(error, ending):
    flow = http_flow()
    flow.response, flow.error = None, error and flows.Error(error, 1003.0)
    call = only(flow_file(flow))
    assert (call.status, call.ending, call.failure) == (None, ending, error)


def test_a_socket_that_the_server_closed_in_the_middle_of_a_response():
    flow = http_flow(b"")
    flow.websocket = WebSocketData(closed_by_client=False, timestamp_end=1009.0)
    for events in (EVENTS, EVENTS[:3]):
        flow.websocket.messages.append(WebSocketMessage(1, True, b'{"type":"response.create"}', 1004.0))
        flow.websocket.messages += [WebSocketMessage(1, False, json.dumps(one).encode(), 1005.0) for one in events]
    calls, _ = imported(flow_file(flow))
    assert [(call.ending, call.total_ms) for call in calls] == [("complete", 1000), ("upstream-closed", 5000)]


def test_a_bad_flow_and_a_torn_tail_lose_no_other():
    good = flow_file(http_flow())
    newer = tnetstring.dumps(http_flow().get_state() | {"version": 9999})
    calls, notices = imported(good + tnetstring.dumps({"version": 1, "a": "private"}) + newer + good + good[:-9])
    assert len(calls) == 2
    assert notices == [
        "FILE, entry 2: mitmproxy cannot load this flow",
        "FILE, entry 3: flow format 9999 is newer than this tapdiff reads: upgrade tapdiff, or save as HAR",
        "FILE, after entry 4: the flow file is truncated",
    ]


def test_a_flow_file_whose_line_ends_were_changed_says_so():
    with pytest.raises(TapdiffError, match="saved as text"):
        imported(flow_file(http_flow()).replace(b"\n", b"\r\n"))
