"""Logs with a record for each call: our own JSON Lines, OpenAI's batch files, and LiteLLM's logs.

tests/gateways/test_litellm_logs.py reads the logs of the real LiteLLM.
"""

import gzip
import json

import pytest

from tapdiff.sources import open_source
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.read import read_call
from tests.support import traffic as t
from tests.support.cli import reported
from tests.support.importing import imported, only

ASKED = {"model": t.MODEL, "messages": [t.user("Où est ma commande?")]}
KEY = "sk-proj-" + "Ab3dEf6hIj9kLm2n" * 3


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_a_request_and_its_response_are_enough():
    call = read_call(only(lines({"request": ASKED, "response": t.completion("Déjà là."), "tenant": "north"})))
    assert (call.protocol, call.request.items[0].text, call.gaps) == ("chat", "Où est ma commande?", ())
    assert call.response.output_text == "Déjà là."


def test_every_key_of_a_line():
    line = {
        "request": {"model": "m", "input": "Hi", "stream": True},
        "response": t.response_events(t.response("Hello.")),
        "url": "https://api.example/v1/responses",
        "status": 200,
        "started_at": "2026-01-01T00:00:00Z",
        "duration_ms": 250,
        "request_headers": {"Authorization": f"Bearer {KEY}"},
        "response_headers": {"x-request-id": "req_1"},
        "test": "test_shop.py::test_café[100%]",
        "call_site": "shop.py:5",
    }
    call = read_call(only(lines(line)))
    assert (call.test, call.call_site, call.request_id) == (line["test"], "shop.py:5", "req_1")
    assert (call.started_at, call.total_ms, call.status) == (1767225600, 250, 200)
    assert call.stream.events == len(line["response"]) and call.response.output_text == "Hello."
    assert dict(call.request_headers)["Authorization"] == "Bearer REDACTED"


def test_a_call_that_failed_to_connect_is_no_gap():
    exchange = only(lines({"request": ASKED, "response": None, "error": "Connection refused"}))
    assert (exchange.ending, exchange.gaps) == ("no-connection", [])


def test_a_bad_line_is_named_and_loses_no_other():
    good = {"request": ASKED, "response": t.completion("Hi.")}
    exchanges, notices = imported('{"request": {"mod\n' + lines(good, good | {"status": "secret"}, [], good))
    assert len(exchanges) == 2
    assert [notice.partition(": ")[0] for notice in notices] == ["FILE, entry 1", "FILE, entry 3", "FILE, entry 4"]
    assert "status" in notices[1] and "secret" not in notices[1]


def batch_request(custom_id, text="Hi"):
    body = {"model": t.MODEL, "messages": [t.user(text)]}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def batch_response(custom_id, text):
    response = {"status_code": 200, "request_id": f"req_{custom_id}", "body": t.completion(text)}
    return {"id": "batch_req_1", "custom_id": custom_id, "response": response, "error": None}


def test_a_batch_is_joined_by_custom_id_across_files(tmp_path):
    expired = {"custom_id": "c", "response": None, "error": {"code": "batch_expired", "message": "Too late."}}
    (tmp_path / "errors.jsonl").write_text(lines(expired))
    (tmp_path / "input.jsonl").write_text(lines(*(batch_request(name, f"{name}? {KEY}") for name in "abcd")))
    answers = lines(batch_response("e", "E."), batch_response("b", "B."), batch_response("a", "A."))
    (tmp_path / "output.jsonl.gz").write_bytes(gzip.compress(answers.encode()))
    a, b, c, d, e = open_source(tmp_path).calls
    assert [(call.test, call.response.output_text) for call in (a, b, e)] == [("a", "A."), ("b", "B."), ("e", "E.")]
    assert a.request.items[0].text.startswith("a? REDACTED") and (a.status, a.request_id) == (200, "req_a")
    assert c.response.error.code == "batch_expired"
    assert [call.gaps for call in (a, c, d, e)] == [(), (), ("response-body",), ("request-body",)]


def test_a_healthy_batch_in_one_file_passes(tmp_path):
    (tmp_path / "all.jsonl").write_text(lines(batch_request("a"), batch_response("a", "Hello.")))
    report = reported("check", tmp_path / "all.jsonl")
    assert report["passed"] and report["findings"] == []


def test_two_batches_with_the_same_ids_are_refused():
    with pytest.raises(TapdiffError, match="import each batch by itself"):
        imported(lines(batch_request("a"), batch_request("a"), batch_response("a", "Whose?")))


def litellm_payload(**fields):
    return {
        "call_type": "acompletion",
        "status": "success",
        "startTime": 1000.0,
        "endTime": 1000.5,
        "model": "openai/m",
        "model_group": "m",
        "messages": ASKED["messages"],
        "model_parameters": {"temperature": 0.2, "stream": True, "stream_options": {"include_usage": True}},
        "response": t.completion("Hi."),
    } | fields


@pytest.mark.parametrize(
    "written",
    [
        lines,
        lambda *records: json.dumps(records),
        lambda *records: "\n".join(json.dumps(record, indent=4) for record in records),
        lambda *records: json.dumps({"data": records, "total": 2}),
    ],
)
def test_litellm_logs_in_each_container(written):
    (exchange, _), notices = imported(written(litellm_payload(), litellm_payload()))
    assert json.loads(exchange.request_body) == {"model": "m", "messages": ASKED["messages"], "temperature": 0.2}
    assert (exchange.url, exchange.total_ms, exchange.gaps, notices) == ("/v1/chat/completions", 500, [], [])


def test_messages_that_litellm_withheld_are_not_taken_for_the_prompt():
    withheld = litellm_payload(messages=[t.user("redacted-by-litellm")], response=t.completion("redacted-by-litellm"))
    exchange = only(lines(withheld))
    assert (exchange.request_body, exchange.gaps) == (b"", ["request-body", "response-body"])
