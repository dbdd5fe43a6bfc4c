"""The headers that name a call's test and call site are stored, and reach no server."""

import json
import ssl

import pytest
from websockets.sync.client import connect

from tapdiff.tap.client.sending import Client
from tapdiff.tap.client.target import target_for
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.recorder.trust import CA_NAME
from tests.support.origin import EVENTS, Authority, Origin, whole_stream
from tests.support.recording import ASK, recording, stored

TEST, CALL_SITE = "tests/test_token.py::test_password[secret:1]", "app/api_key.py:1234"
LABELS = {"X-Tapdiff-Test": TEST, "x-tapdiff-call-site": CALL_SITE, "x-tapdiff-pair": "one"}


def answer(peer):
    if "upgrade" not in peer.headers:
        whole_stream(peer)
        return
    for _ in peer.messages():
        for event in EVENTS:
            peer.say(event)


def labels_received(origin):
    return [name for _, headers in origin.requests for name in headers if name.title() in map(str.title, LABELS)]


@pytest.mark.parametrize("mode", ["reverse", "forward", "forward with TLS"])
def test_the_recorder_stores_labels_and_forwards_none(tmp_path, mode):
    authority, is_secure = Authority(tmp_path), mode == "forward with TLS"
    with Origin(answer, authority.server() if is_secure else None) as origin:
        options = ["--upstream", origin.base_url] if mode == "reverse" else ["--upstream-ca", authority.pem]
        with recording(tmp_path / "c", *options) as run:
            base_url = run.settings.get("OPENAI_BASE_URL", origin.base_url)
            with run.client(headers=LABELS) as client:
                response = client.post(f"{base_url}/responses", json=ASK)
                if is_secure:
                    certificate = response.extensions["network_stream"].get_extra_info("ssl_object").getpeercert()
                    assert (("commonName", CA_NAME),) in certificate["issuer"]
                if mode != "reverse":
                    client.get(f"{origin.url}/health")  # which is streamed, and not stored
            trusted = ssl.create_default_context(cafile=run.settings["SSL_CERT_FILE"]) if is_secure else None
            url, proxy = f"{base_url.replace('http', 'ws')}/responses", run.settings.get("HTTPS_PROXY")
            with connect(url, ssl=trusted, proxy=proxy, additional_headers=LABELS) as socket:
                socket.send(json.dumps({"type": "response.create", **ASK}))
                while json.loads(socket.recv())["type"] != "response.completed":
                    pass
    assert [(call.test, call.call_site) for call in map(read_call, stored(run.capture))] == [(TEST, CALL_SITE)] * 2
    assert not labels_received(origin)


def test_the_client_of_replay_stores_labels_and_sends_none():
    with Origin() as origin, Client(target_for(origin.base_url, environ={})) as client:
        call = read_call(client.send("POST", "/responses", json.dumps(ASK).encode(), headers=LABELS.items()))
    assert (call.test, call.call_site) == (TEST, CALL_SITE)
    assert origin.requests and not labels_received(origin)
