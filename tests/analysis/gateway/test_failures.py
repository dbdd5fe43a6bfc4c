import pytest

from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.gateway import gateway
from tapdiff.tap.errors import TapdiffError
from tests.analysis.gateway import sides
from tests.analysis.gateway.sides import HELLO, chat, during, only, responses, serious
from tests.support.traffic import (
    api_error,
    assistant,
    capture_of,
    chat_call,
    chat_chunks,
    chat_output,
    completion,
    function_call,
    function_output,
    numbered,
    response,
    response_events,
    user,
)

EVENTS = response_events(response(HELLO))
CHUNKS = chat_chunks(completion(HELLO))
NO_ANSWER = "gateway-no-answer-compared"
WITH_USAGE = {"stream_options": {"include_usage": True}}


def through(client, upstream):
    """Beside a call that goes well."""
    well = [chat("How are you?", completion("Well.")) for _ in range(2)]
    return sides.through([client, well[0]], [upstream, well[1]])


def failing(side, status, headers=(), text="It failed.", **error):
    return side(reply=api_error(text, **error), wire={"status": status, "response_headers": list(headers)})


def test_a_failure_that_is_passed_on_is_the_providers():
    result = through(
        failing(responses, 429, code="rate_limit_exceeded"), failing(chat, 429, code="rate_limit_exceeded")
    )
    assert "HTTP 429" in only(result, "upstream-failed", "warning")
    assert result.findings[0].party == "provider"


@pytest.mark.parametrize("status", [400, 404, 429, 500])
def test_a_failure_states_its_status_once(status):
    client = failing(chat, status)
    for upstream in (client, chat(), []):
        findings = sides.through(client, upstream).findings
        assert [found.message.count(f"HTTP {status}") for found in findings] == [1]


def test_a_gateway_that_refuses_everything_leaves_nothing_upstream():
    assert "POST /v1/responses got HTTP 404" in only(sides.through(failing(responses, 404), []), "gateway-refused-call")


def test_answers_with_nothing_upstream_cannot_be_judged():
    with pytest.raises(TapdiffError, match="no calls"):
        gateway(capture_of(responses()), capture_of(), Options())


def test_a_run_whose_answers_were_not_recorded_is_no_pass():
    side = chat(reply=b"", wire={"gaps": ["response-body"]})
    assert serious(sides.through(side, side)) == [("too-few-judged", "error")] * 2


def test_a_run_in_which_no_answer_crossed_is_no_pass():
    side = responses(reply=EVENTS[:2], wire={"ending": "client-closed"})
    assert [rule for rule, severity in serious(sides.through(side, side)) if severity == "error"] == [NO_ANSWER]
    assert through(side, side).passed
    assert sides.through(side, side, ignore=(NO_ANSWER,)).passed


def test_failures_alone_are_compared_and_leave_answers_not_checked():
    side = failing(chat, 503)
    result = sides.through(side, side)
    only(result, "upstream-failed", "warning")
    assert any("does to answers" in sentence for sentence in result.not_checked)
    assert through(side, side).not_checked == []


def test_an_answer_that_broke_off_is_compared_as_far_as_it_went():
    cut = chat(reply=CHUNKS[:3])
    only(sides.through(cut, cut), "upstream-failed", "warning")


def test_a_404_for_the_path_that_the_gateway_chose():
    upstream = responses(reply=api_error(), wire={"status": 404, "url": "https://api.example.test/v1/v1/responses"})
    assert "/v1/v1/responses" in only(through(failing(responses, 404), upstream), "gateway-request-rejected")


def test_a_route_that_the_upstream_lacks():
    assert "POST /v1/responses" in only(through(failing(responses, 404), failing(responses, 404)), "upstream-failed")


def test_a_rejection_of_a_field_that_the_gateway_added():
    reply, wire = api_error(param="route_hint", code="unknown_parameter"), {"status": 400}
    result = through(chat(reply=reply, wire=wire), chat(reply=reply, wire=wire, route_hint="a"))
    assert "added route_hint" in only(result, "gateway-request-rejected")


def test_a_rejection_of_a_history_that_the_gateway_built():
    reply, wire = api_error(), {"status": 400}
    call, chat_twin = function_call("get", call_id="call_1"), chat_call("get", call_id="call_1")
    client = responses([user("Go."), call, function_output(call)], reply, wire=wire)
    upstream = chat(
        [user("Go."), chat_output(chat_twin), assistant(None) | {"tool_calls": [chat_twin]}], reply, wire=wire
    )
    assert "out of order" in only(through(client, upstream), "gateway-request-rejected")


@pytest.mark.parametrize(
    ("param", "code", "rule", "severity"),
    [
        ("max_tokens", "unsupported_parameter", "gateway-request-rejected", "error"),
        ("messages[0].role", "invalid_value", "gateway-request-rejected", "error"),
        ("tools", "empty_array", "gateway-request-rejected", "error"),
        ("parallel_tool_calls", None, "gateway-request-rejected", "error"),
        ("max_tokens", "invalid_value", "upstream-failed", "warning"),
        ("messages", "context_length_exceeded", "upstream-failed", "warning"),
    ],
)
def test_a_rejected_translation_differs_from_a_rejected_value(param, code, rule, severity):
    rejected = {"reply": api_error(param=param, code=code), "wire": {"status": 400}}
    client = responses(max_output_tokens=50, **rejected)
    assert param in only(through(client, chat(max_tokens=50, parallel_tool_calls=True, **rejected)), rule, severity)


def test_an_error_may_name_the_clients_own_field():
    limits = {responses: "max_output_tokens", chat: "max_tokens"}
    errors = {name: api_error(f"{name} is too large.", param=name) for name in limits.values()}
    result = through(
        *(side(reply=errors[name], wire={"status": 400}, **{name: 10**6}) for side, name in limits.items())
    )
    only(result, "upstream-failed", "warning")


@pytest.mark.parametrize(("at_client", "at_upstream"), [(400, 429), (429, 400), (400, 503)])
def test_a_4xx_can_change_whether_clients_retry(at_client, at_upstream):
    only(through(failing(chat, at_client), failing(chat, at_upstream)), "gateway-changed-error")


def test_a_lost_error_type():
    result = through(failing(chat, 429, type="None"), failing(chat, 429, type="insufficient_quota"))
    assert "error.type insufficient_quota" in only(result, "gateway-changed-error", "warning")


def test_an_error_masked_as_an_answer():
    client = responses(reply=response(usage=None), wire=during(0))
    upstream = chat(reply=api_error(), wire=during(0.01, 300, status=500))
    assert "HTTP 500" in only(through(client, upstream), "gateway-masked-error")


def test_a_masked_failure_does_not_also_lose_its_usage():
    failed = response(status="failed", error={"code": "server_error", "message": "It failed."})
    only(through(chat(reply=completion("", usage=None)), responses(reply=failed)), "gateway-masked-error")


def test_a_cut_stream_masked_as_completed():
    client = responses(reply=response_events(response("Hello th", usage=None)))
    assert "response.completed" in only(through(client, chat(reply=CHUNKS[:3], **WITH_USAGE)), "gateway-masked-error")


def test_a_cut_stream_reported_as_failed_is_honest():
    failed = response(status="failed", error={"code": "server_error", "message": "The upstream broke off."})
    only(
        through(responses(reply=response_events(failed)), chat(reply=CHUNKS[:3], **WITH_USAGE)),
        "upstream-failed",
        "warning",
    )


@pytest.mark.parametrize("ending", [[], ["[DONE]"]])
def test_an_error_event_that_is_swallowed(ending):
    error = {"type": "error", "code": "server_error", "message": "It failed."}
    result = through(chat(reply=CHUNKS[:3] + ending), responses(reply=numbered([*EVENTS[:6], error])))
    assert "server_error" in only(result, "gateway-masked-error")


def test_a_stream_that_the_gateway_cut():
    assert "no response.completed" in only(
        through(responses(reply=EVENTS[:6]), responses(reply=EVENTS)), "gateway-broke-answer"
    )


def test_a_gateway_timeout():
    upstream = responses(reply=b"", wire={"status": None, "ending": "client-closed", "total_ms": 60_000})
    assert "after 60.0 s" in only(through(failing(responses, 504), upstream), "gateway-broke-answer")


def test_a_client_that_leaves_is_nobodys_fault():
    left = responses(reply=EVENTS[:6], wire={"ending": "client-closed"})
    assert serious(through(left, responses(reply=EVENTS))) == []


def test_a_status_that_changes_whether_clients_retry():
    result = through(failing(chat, 500), failing(chat, 400, code="context_length_exceeded"))
    assert "the status 400 and error.code context_length_exceeded" in only(result, "gateway-changed-error")


def test_a_lost_retry_header():
    result = through(failing(chat, 429), failing(chat, 429, [("retry-after", "20")]))
    assert "retry-after" in only(result, "gateway-changed-error", "warning")


def test_502_for_the_providers_own_failure_is_fair():
    only(through(failing(chat, 502, text="Bad gateway."), failing(chat, 503)), "upstream-failed", "warning")


class TestAttribution:
    broken = numbered([event for event in EVENTS if event["type"] != "response.output_item.added"])

    def test_a_fault_on_the_client_side_alone_is_the_gateways(self):
        result = through(responses(reply=self.broken), responses(reply=EVENTS))
        assert only(result, "item-never-announced").startswith("Caused by the gateway")
        assert result.findings[0].party == "gateway"

    def test_a_fault_on_both_sides_is_the_providers_and_does_not_fail_the_gateway(self):
        result = through(responses(reply=self.broken), responses(reply=self.broken))
        assert only(result, "item-never-announced", "warning").startswith("Caused by the upstream, not the gateway")
        assert result.findings[0].party == "provider"

    def test_a_format_that_was_dropped_is_not_also_ignored(self):
        only(through(responses(text={"format": {"type": "json_object"}}), chat()), "gateway-dropped-field")
