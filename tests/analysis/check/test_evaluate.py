"""Which findings stand when one call has several faults."""

import logging

import pytest

from tests.support.judging import findings, refused, verdicts, without
from tests.support.traffic import on_responses, response, response_events

USER = {"role": "user", "content": "Hi"}
UNANSWERED_CALL = [USER, {"type": "function_call", "call_id": "call_1", "name": "find", "arguments": "{}"}, USER]


def test_a_wrong_request_and_a_broken_stream_are_both_reported():
    events = without(response_events(response("The order has shipped.")), "output_item.added")
    assert verdicts(on_responses(UNANSWERED_CALL, events)) == [
        "error item-never-announced",
        "error tool-call-unanswered",
    ]


def test_the_reason_for_a_refusal_replaces_its_bare_status(caplog):
    with caplog.at_level(logging.DEBUG, "tapdiff.analysis.findings"):
        assert verdicts(refused(UNANSWERED_CALL)) == ["error tool-call-unanswered"]
    assert "Suppressed request-rejected on call #1: tool-call-unanswered explains it." in caplog.messages


@pytest.mark.parametrize(
    ("status", "error", "failure"),
    [(503, {}, "server-error"), (404, {}, "route-missing"), (400, {"param": "top_p"}, "request-rejected")],
)
def test_a_fault_in_the_request_does_not_hide_a_failure_that_it_did_not_cause(status, error, failure):
    found = verdicts(refused(UNANSWERED_CALL, status, error=error))
    assert found == [f"error {failure}", "error tool-call-unanswered"]


def test_a_400_with_a_known_reason_is_not_blamed_on_a_foreign_field():
    found = verdicts(refused(text="Incorrect API key provided.", max_tokens=50))
    assert found == ["error authentication-failed", "warning chat-field-on-responses"]


def test_an_unknown_model_is_not_blamed_on_an_unstored_response():
    first = response("Hello.")
    second = refused("More", 404, error={"code": "model_not_found"}, previous_response_id=first["id"])
    assert verdicts(on_responses("Hi", first, store=False), second) == ["error model-not-found"]


def test_an_ignored_limit_explains_its_own_echo_and_no_other():
    answer = response("word " * 80) | {"max_output_tokens": None, "temperature": 1}
    answer["usage"] = answer["usage"] | {"input_tokens": 10, "output_tokens": 90, "total_tokens": 100}
    found = findings(on_responses("Hi", answer, max_output_tokens=20, temperature=0.2))
    assert [(one.rule, one.cause) for one in found] == [
        ("output-limit-ignored", ""),
        ("setting-not-applied", "temperature"),
    ]
