import base64
import gzip
import json

import pytest
import yaml

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.read import read_call
from tests.support.importing import ANSWER, ASKED, EVENTS, STREAM, URL, imported, interaction, only

HEAD = f"interactions:\n- request:\n    method: POST\n    uri: {URL}\n"


@pytest.mark.parametrize(
    "recorded",
    [
        interaction(),
        interaction(body={"string": gzip.compress(STREAM)}, headers={"Content-Encoding": ["gzip"]}),
        interaction(headers={"Content-Encoding": ["gzip"]}),
        interaction(body={"encoding": "UTF-8", "base64_string": base64.b64encode(STREAM).decode(), "string": ""}),
        interaction() | {"response": {"content": STREAM.decode(), "status_code": 200}},
    ],
    ids=["text", "binary", "header left on", "base64", "older form"],
)
def test_vcr_py(recorded):
    call = only(yaml.dump({"interactions": [recorded], "version": 1}))
    assert (call.url, call.status, call.request_body, call.response_body) == (URL, 200, ASKED.encode(), STREAM)
    assert (call.headers_ms, call.total_ms, call.ending, call.gaps) == (None, None, "unknown", [])


@pytest.mark.parametrize("dump", [yaml.dump, json.dumps])
def test_a_parsed_body_keeps_its_types(dump):
    body = ANSWER | {"temperature": 0.5, "store": False, "user": None, "metadata": {"a": "12", "b": "2026-01-01"}}
    assert json.loads(only(dump({"interactions": [interaction(parsed_body=body)]})).response_body) == body


def test_ruby_vcr():
    call = only(f"""---
http_interactions:
- request: {{method: post, uri: "{URL}", body: {{encoding: UTF-8, string: '{ASKED}'}}}}
  response:
    status: {{code: 200, message: OK}}
    headers: {{Vary: [a, b]}}
    body:
      encoding: ASCII-8BIT
      string: !binary |-
        {base64.b64encode(STREAM).decode()}
  recorded_at: Thu, 01 Jan 2026 00:00:00 GMT
""")
    assert (call.method, call.response_body, call.started_at) == ("POST", STREAM, 1767225600)
    assert call.response_headers == [("Vary", "a"), ("Vary", "b")]


def test_go_vcr_times_only_the_headers():
    answered = {"body": STREAM.decode(), "code": 429, "status": "429 Too Many Requests", "duration": "1m2.5s"}
    call = only(yaml.dump({"interactions": [{"request": {"method": "POST", "url": URL}, "response": answered}]}))
    assert (call.status, call.response_body, call.headers_ms, call.total_ms) == (429, STREAM, 62_500, None)


def test_tags_are_read_as_data_and_construct_nothing(tmp_path):
    call = only(f"""{HEAD}    body: !!python/object/apply:os.mkdir ["{tmp_path}/made"]
    headers:
      ? !!python/object/apply:multidict._multidict.istr [Accept]
      : &json [application/json]
      Content-Type: *json
""")
    assert call.request_headers == [("Accept", "application/json"), ("Content-Type", "application/json")]
    assert list(tmp_path.iterdir()) == []


def test_damage_keeps_the_interactions_before_it():
    calls, notices = imported(yaml.dump({"interactions": [interaction(), {}, interaction()]}) + "- request: 'cut")
    assert len(calls) == 2
    assert notices[0] == "FILE, entry 2: the request has no method or no URL"
    assert notices[1].startswith("FILE, after entry 3: invalid YAML at line")


DOUBLINGS = "".join(f"    a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("    body: " + "[" * 201 + "]" * 201, "nests deeper than 200"),
        ("    body: " + "[" * 100_000, "nest"),
        (f"    a0: &a0 text\n{DOUBLINGS}    parsed_body: *a60\n", "aliases repeat more than"),
        ("    body: &a [*a]\n", "refers to itself"),
    ],
    ids=["nesting", "endless nesting", "aliases", "cycle"],
)
def test_limits(rest, message):
    with pytest.raises(TapdiffError, match=message):
        imported(HEAD + rest)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{type: json, content: {at: 12:30, n: 1}}", b'{"at":"12:30","n":1}'),
        ("{type: text, content: 'data: [DONE]'}", b"data: [DONE]"),
        ("{type: binary, content: ff0061}", b"\xff\x00a"),
        ("{type: none}", b""),
    ],
)
def test_cassetter(body, expected):
    call = only(f"version: 1\n{HEAD}    body: {body}\n  response:\n    status: 200\n    body: {body}\n")
    assert (call.status, call.request_body, call.response_body) == (200, expected, expected)


def test_an_interaction_in_a_file_of_its_own():
    request = {"method": "POST", "url": URL, "headers": {"Accept": "application/json"}, "body": ASKED}
    call = only(json.dumps({"request": request, "response": {"status": {"code": 200}, "body": STREAM.decode()}}))
    assert (call.url, call.status, call.request_body, call.response_body) == (URL, 200, ASKED.encode(), STREAM)


def test_requests_and_responses_in_two_lists_are_paired_and_a_request_left_over_has_a_gap():
    both = [interaction(), interaction(status={"code": 500})]
    lists = {"requests": [interaction()["request"] for _ in range(3)], "responses": [one["response"] for one in both]}
    calls, notices = imported(gzip.compress(yaml.dump(lists).encode()))
    assert [(call.status, call.response_body) for call in calls] == [(200, STREAM), (500, STREAM), (None, b"")]
    assert (calls[2].gaps, notices) == (["response-body"], [])


TOML = f"""version = 1

[[interactions]]
recorded_at = "2026-01-01T00:00:00Z"

[interactions.request]
method = "POST"
uri = "{URL}"
body_type = "json"
body_content = '{ASKED}'

[interactions.response]
status = 200
body_type = "binary"
body_content = "{STREAM.hex()}"

[interactions.response.headers]
vary = ["a", "b"]
"""


def test_cassetters_toml():
    call = only(TOML)
    assert (call.status, call.request_body, call.response_body) == (200, ASKED.encode(), STREAM)
    assert (call.started_at, call.response_headers) == (1_767_225_600, [("vary", "a"), ("vary", "b")])
    with pytest.raises(TapdiffError, match="invalid TOML at line 7"):
        imported(TOML.replace('"POST"', "POST"))


def test_cassetters_websocket_becomes_a_call_for_each_response():
    def framed(direction, content):
        return {"direction": direction, "frame_type": "text", "body": {"type": "json", "content": content}}

    turn = [framed("send", {"type": "response.create", "input": "Hi"}), *(framed("recv", event) for event in EVENTS)]
    socket = {"uri": URL.replace("https", "wss"), "frames": [*turn, *turn, {"frame_type": "close"}]}
    calls, notices = imported(yaml.dump({"version": 1, "interactions": [], "ws_interactions": [socket]}))
    assert [read_call(call).response.output_text for call in calls] == [ANSWER["output"][0]["content"][0]["text"]] * 2
    assert notices == []
