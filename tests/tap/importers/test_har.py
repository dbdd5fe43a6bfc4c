import base64
import gzip
import json

import brotli
import pytest
from mitmproxy.addons.savehar import SaveHar

from tapdiff.tap.errors import TapdiffError
from tests.support.importing import ASKED, EVENTS, STREAM, URL, har, har_entry, http_flow, imported, only
from tests.support.traffic import frame

GZIP = {"headers": [{"name": "Content-Encoding", "value": "gzip"}]}


def b64(data):
    return base64.b64encode(data).decode()


def test_an_entry():
    call = only(har(har_entry()))
    assert (call.method, call.url, call.status, call.started_at) == ("POST", URL, 200, 1767225600)
    assert (call.request_body, call.response_body) == (ASKED.encode(), STREAM)
    assert call.response_headers == [("content-type", "text/event-stream")]
    assert (call.headers_ms, call.total_ms, call.piece_times_us) == (100, 1000, [])
    assert (call.ending, call.gaps) == ("unknown", [])


def test_no_time_in_receive_leaves_the_time_of_the_headers_unknown():
    call = only(har(har_entry(timings={"send": 0, "wait": 1000, "receive": 0, "dns": -1})))
    assert (call.headers_ms, call.total_ms) == (None, 1000)


PACKED = gzip.compress(STREAM)


@pytest.mark.parametrize(
    "entry",
    [
        har_entry(b64(STREAM), content={"encoding": "base64"}),
        har_entry(b64(PACKED), content={"encoding": "base64"}, response=GZIP),
        har_entry(json.dumps([b64(PACKED[:10]), b64(PACKED[10:])]), content={"encoding": "base64"}, response=GZIP),
        har_entry(b64(PACKED), content={"encoding": "base64"}),
        har_entry(b64(brotli.compress(STREAM)), content={"encoding": "base64"}),
        har_entry(response=GZIP),
        har_entry(response={"headers": [["content-encoding", "br"]], "status": "200"}),
    ],
    ids=["base64", "gzip", "chunks", "header scrubbed", "br header scrubbed", "header left on", "loose types"],
)
def test_bodies_are_decoded(entry):
    call = only(har(entry))
    assert (call.status, call.response_body) == (200, STREAM)


@pytest.mark.parametrize("content_type", ["text/event-stream", "text/event-stream; charset=utf-8"])
@pytest.mark.parametrize("body", [STREAM, STREAM + b"data: half \xe9\n\n"])
def test_mitmproxy_s_own_export_gives_the_bytes_back(content_type, body):
    exported = SaveHar().make_har([http_flow(body, **{"content-type": content_type})])
    call = only(exported)
    assert (call.request_body, call.response_body) == (ASKED.encode(), body)


@pytest.mark.parametrize(
    ("entry", "gaps"),
    [
        (har_entry(""), ["response-body"]),
        (har_entry("", response={"headers": [{"name": "Content-Length", "value": "0"}]}), []),
        (har_entry("", response={"status": 204}), []),
        (har_entry(request={"postData": None}), ["request-body"]),
        (har_entry(request={"postData": None, "method": "GET"}), []),
        (har_entry("x" * 2**20, content={"size": 3_000_000}), ["response-body"]),
        (har_entry("data: {", content={"size": 3000}), []),
    ],
)
def test_what_the_recorder_lost_is_a_gap(entry, gaps):
    assert only(har(entry)).gaps == gaps


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        ("net::ERR_ABORTED", "client-closed"),
        ("net::ERR_CONNECTION_REFUSED", "no-connection"),
        ("net::ERR_TIMED_OUT", "timeout"),
        ("net::ERR_EMPTY_RESPONSE", "upstream-closed"),
        ("peer closed connection", "unknown"),
    ],
)
def test_a_request_that_failed(error, ending):
    call = only(har(har_entry("", response={"status": 0, "_error": error})))
    assert (call.status, call.ending, call.failure, call.gaps) == (None, ending, error, [])


def test_chrome_s_list_of_events_stands_in_for_a_body():
    listed = [
        {"time": 1767225600 + n, "eventName": event["type"], "data": json.dumps(event, ensure_ascii=False)}
        for n, event in enumerate(EVENTS)
    ]
    call = only(har(har_entry("", _eventSourceMessages=listed)))
    assert (call.response_body, call.gaps) == (STREAM, [])
    assert (call.piece_sizes[1], call.piece_times_us[1]) == (len(frame(EVENTS[1])), 1_000_000)
    assert only(har(har_entry("", _eventSourceMessages=[{"eventName": "sanitised"}]))).gaps == ["response-body"]


def test_a_socket_becomes_a_call_for_each_response():
    turn = [{"type": "send", "time": 5, "data": '{"type":"response.create"}'}]
    turn += [{"type": "receive", "time": 6, "data": json.dumps(event)} for event in EVENTS]
    socket = har_entry("", request={"method": "GET"}, response={"status": 101}, _webSocketMessages=turn * 2)
    calls, _ = imported(har(socket, har_entry()))
    assert [(call.order, call.status, len(call.piece_sizes)) for call in calls] == [
        (0, 101, len(EVENTS)),
        (1, 101, len(EVENTS)),
        (2, 200, 0),
    ]
    assert calls[0].socket == calls[1].socket is not None
    assert len({call.id for call in calls}) == 3


def test_a_bad_entry_is_named_and_loses_no_other():
    bad_base64 = har_entry("?", content={"encoding": "base64"})
    calls, notices = imported(har(har_entry(), {"request": 5}, bad_base64, har_entry()))
    assert len(calls) == 2
    assert notices == [
        "FILE, entry 2: Expected `object`, got `int` - at `$.request`",
        "FILE, entry 3: a body that is marked as base64 is not base64",
    ]


def test_a_file_that_is_cut_short_keeps_its_whole_entries():
    whole = json.dumps(har(*[har_entry()] * 3), ensure_ascii=False).encode()
    calls, notices = imported(whole[: whole.rindex("📦".encode()) + 2])
    assert [call.response_body for call in calls] == [STREAM] * 2
    assert notices == ["FILE, after entry 2: the JSON is truncated"]


def test_a_file_saved_in_a_legacy_encoding_is_refused_rather_than_blamed_on_the_server():
    with pytest.raises(TapdiffError, match="save the file as UTF-8"):
        imported(json.dumps(har(har_entry("é")), ensure_ascii=False).encode("cp1252"))
