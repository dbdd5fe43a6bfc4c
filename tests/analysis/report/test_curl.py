"""The commands run in a real shell, with the real cURL, against a local server."""

import json
import os
import shutil
import subprocess

import pytest

from tapdiff.analysis.report.curl import curl_command
from tapdiff.analysis.report.escaping import printable
from tests.support.origin import Origin
from tests.support.traffic import exchange

SHELL_TEXT = "it's $(touch ran) `touch ran` \"; touch ran; \\ \\n %s !! '; touch ran; '"


def request(body=b"{}", **fields):
    return exchange("/responses", None, b"", request_body=body, **fields)


@pytest.fixture
def send(tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    received = []

    def answer(peer):
        received.append(peer)
        peer.head(204, {"connection": "close"})

    def run(body=b"{}", path="/v1/responses", scheme="http", **fields):
        command = curl_command(request(body, url=f"{scheme}://127.0.0.1:{server.port}{path}", **fields))
        assert printable(command) == command
        environment = {"PATH": os.environ["PATH"], "API_KEY": "mine", "OPENAI_API_KEY": "not for this host"}
        subprocess.run(["sh"], input=command.encode(), cwd=tmp_path, env=environment, check=True, timeout=60)
        assert not list(tmp_path.iterdir())
        return received.pop()

    with Origin(answer) as server:
        yield run


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"input": SHELL_TEXT}).encode(),
        "@notes.txt 订单".encode(),
        b"\x1b[2J\x00\xff\r\n\t1" + SHELL_TEXT.encode() + "\u202e订单".encode(),
        SHELL_TEXT.encode() * 5000,
    ],
    ids=["shell-syntax", "at-sign", "control-bytes", "long"],
)
def test_the_body_arrives_byte_for_byte(send, body):
    assert send(body).body == body


def test_the_key_comes_from_a_variable(send):
    headers = [("Authorization", "Bearer REDACTED"), ("Content-Length", "999"), ("Cookie", "a=REDACTED")]
    got = send(path="/v1/responses?key=REDACTED&include[]=a", request_headers=headers)
    assert (got.headers["authorization"], got.path) == ("Bearer mine", "/v1/responses?key=mine&include[]=a")
    assert "cookie" not in got.headers


def test_headers_stay_text(send):
    got = send(request_headers=[("x-note", SHELL_TEXT), ("@notes.txt", "a"), ("openai-api-key", "REDACTED")])
    assert got.headers["x-note"] == SHELL_TEXT
    assert "not for this host" not in str(got.headers)


def test_the_method_is_kept(send):
    assert send(b"", method="DELETE").command == "DELETE"


def test_a_websocket_message_becomes_a_streamed_post(send):
    got = send(b'{"type":"response.create","input":"Hi"}', scheme="ws", method="GET", socket="one")
    assert (got.command, json.loads(got.body)) == ("POST", {"input": "Hi", "stream": True})


@pytest.mark.parametrize(
    ("url", "to_openai"),
    [
        ("https://api.openai.com/v1/responses", True),
        ("https://api.openai.com.example.test/v1/responses", False),
        ("http://api.openai.com/v1/responses", False),
    ],
)
def test_only_openai_gets_the_openai_key(url, to_openai):
    command = curl_command(request(url=url, request_headers=[("authorization", "Bearer REDACTED")]))
    assert ("$OPENAI_API_KEY" in command, "$API_KEY" in command) == (to_openai, not to_openai)


@pytest.mark.parametrize("url", ["", "file:///notes.txt", "--config=notes.txt"])
def test_what_is_no_web_address_becomes_a_variable(url):
    assert curl_command(request(url=url)).startswith('curl --no-buffer "$URL"')


def test_a_wholly_masked_authorization_header_gets_its_scheme_back(send):
    assert send(request_headers=[("Authorization", "REDACTED")]).headers["authorization"] == "Bearer mine"
