import io
import json

import pytest
from mitmproxy.io import FlowReader
from msgspec.structs import replace

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.har.export import export_har
from tests.support.importing import EVENTS, STREAM, imported
from tests.support.traffic import on_responses, write_capture

EXCHANGES = [
    on_responses("Où?", EVENTS, wire={"started_at": 1_790_000_000.123456, "http_version": "HTTP/2"}),
    on_responses("cut", b"data: \xe9", wire={"ending": "upstream-closed", "failure": "reset", "request_body": b"\xff"}),
    on_responses("empty", b"", wire={"url": "https://h:8443/é?a=1&b", "redacted": ["url"]}),
    on_responses("odd", b"{}", wire={"url": "https://<HOST>/v1", "response_headers": [("Content-Encoding", "a, b")]}),
    on_responses("packed", b"{}", wire={"response_headers": [("content-encoding", "gzip")]}),
    on_responses("refused", b"", wire={"status": None, "ending": "no-connection", "headers_ms": None}),
    on_responses(
        "socket", b"{}\xff\xfe", wire={"socket": "s", "status": 101, "piece_sizes": [2, 2], "piece_times_us": []}
    ),
    Exchange(id="pasted", order=1 << 60, method="POST", url="", response_body=STREAM, gaps=["request-body"]),
]


@pytest.fixture
def exported(tmp_path):
    capture = write_capture(tmp_path / "capture", Notice("calls-lost", "the disk was full", 3), *reversed(EXCHANGES))
    file = io.BytesIO()
    assert export_har(capture, file, tmp_path) == len(EXCHANGES)
    assert list(tmp_path.iterdir()) == [capture]
    return file.getvalue()


def test_export_then_import_loses_nothing(exported):
    def anonymous(exchanges):
        return [replace(one, id="", order=0, source=None) for one in exchanges]

    again, notices = imported(exported)
    assert anonymous(again) == anonymous(EXCHANGES)
    assert notices == ["the disk was full"]


def test_mitmproxy_opens_it(exported):
    flows = list(FlowReader(io.BytesIO(exported)).stream())
    assert [flow.response.status_code for flow in flows] == [one.status or 0 for one in EXCHANGES]
    assert (flows[0].response.content, flows[1].response.content) == (STREAM, b"data: \xe9")


def test_it_has_what_har_requires_and_underscores_on_the_rest(exported):
    def standard(fields):
        return {name for name in fields if not name.startswith("_")}

    message = {"httpVersion", "cookies", "headers", "headersSize", "bodySize"}
    log = json.loads(exported)["log"]
    assert (standard(log), log["version"]) == ({"version", "creator", "entries"}, "1.2")
    for entry in log["entries"]:
        assert standard(entry) == {"startedDateTime", "time", "request", "response", "cache", "timings"}
        assert standard(entry["request"]) - {"postData"} == message | {"method", "url", "queryString"}
        assert standard(entry["response"]) == message | {"status", "statusText", "content", "redirectURL"}
        assert entry["time"] == sum(entry["timings"].values())
        assert min(entry["timings"].values()) >= 0


def test_an_edited_body_drops_the_piece_times_that_no_longer_fit(exported):
    call = imported(exported.replace(b"response.created", b"response.made"))[0][0]
    assert (call.piece_sizes, call.piece_times_us, call.ending) == ([], [], "complete")


def test_an_empty_capture_is_refused(tmp_path):
    with pytest.raises(TapdiffError, match="no requests"):
        export_har(write_capture(tmp_path / "capture"), io.BytesIO())
