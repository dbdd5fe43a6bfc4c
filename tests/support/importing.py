"""Files as other recorders write them, and what an import makes of them."""

import io
import json
import tempfile
from pathlib import Path

from mitmproxy import http
from mitmproxy.io import FlowWriter
from mitmproxy.test import tflow

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.importers import import_files
from tapdiff.tap.store.log import read_log
from tests.support.traffic import frame, response, response_events

URL = "https://api.example/v1/responses"
ASKED = '{"model":"m","input":"Où est ma commande?","stream":true}'
ANSWER = response("Déjà expédiée 📦")
EVENTS = response_events(ANSWER)
STREAM = b"".join(map(frame, EVENTS))


def stored(capture):
    """The log's exchanges in order, and its notices' messages."""
    records = list(read_log(capture))
    exchanges = sorted((one for one in records if isinstance(one, Exchange)), key=lambda one: one.order)
    return exchanges, [one.message for one in records if not isinstance(one, Exchange)]


def imported(content):
    """A file of bytes, text or JSON. Notices call it FILE."""
    text = content if isinstance(content, bytes | str) else json.dumps(content)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "FILE")
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        import_files([str(file)], Path(folder, "capture"))
        exchanges, notices = stored(Path(folder, "capture"))
    return exchanges, [notice.replace(str(file), "FILE") for notice in notices]


def only(content):
    (exchange,), notices = imported(content)
    assert notices == []
    return exchange


def har_entry(text=None, *, request=None, response=None, content=None, **fields):
    body = {"mimeType": "text/event-stream", "text": STREAM.decode() if text is None else text} | (content or {})
    sent = {"method": "POST", "url": URL, "headers": [], "postData": {"mimeType": "application/json", "text": ASKED}}
    return {
        "startedDateTime": "2026-01-01T00:00:00Z",
        "time": 1000,
        "timings": {"send": 1, "wait": 99, "receive": 900},
        "request": sent | (request or {}),
        "response": {"status": 200, "headers": [], "content": body} | (response or {}),
    } | fields


def har(*entries, creator="a browser"):
    return {"log": {"version": "1.2", "creator": {"name": creator}, "entries": list(entries)}}


def http_flow(body=STREAM, **headers):
    flow = tflow.tflow(
        req=http.Request.make("POST", URL, ASKED.encode(), {"content-type": "application/json"}),
        resp=http.Response.make(200, body, {"content-type": "text/event-stream"} | headers),
    )
    flow.request.timestamp_start, flow.request.timestamp_end = 1000.0, 1000.0
    flow.response.timestamp_start, flow.response.timestamp_end = 1000.25, 1002.0
    return flow


def flow_file(*flows):
    file = io.BytesIO()
    for flow in flows:
        FlowWriter(file).add(flow)
    return file.getvalue()


def interaction(**response):
    return {
        "request": {"method": "POST", "uri": URL, "body": ASKED, "headers": {"accept": ["*/*"]}},
        "response": {"status": {"code": 200}, "headers": {}, "body": {"string": STREAM.decode()}} | response,
    }


def claude_tap_record(**response):
    return {
        "timestamp": "2026-01-01T00:00:02+00:00",
        "duration_ms": 2000,
        "request": {"method": "POST", "path": "/v1/responses", "headers": {}, "body": json.loads(ASKED)},
        "response": {"status": 200, "headers": {"Content-Type": "application/json"}, "body": ANSWER} | response,
        "upstream_base_url": "https://api.example",
    }
