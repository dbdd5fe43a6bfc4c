import pytest

from tapdiff.analysis.compare.checklist import SCENARIOS
from tests.support import traffic as t
from tests.support.comparing import compared

FORMAT = {"format": {"type": "json_schema", "name": "x", "schema": t.schema("id")}}
OFFERED = [t.tool("a", strict=False), t.tool("b", strict=False)]


def one(reply, wire=None, **request):
    return [t.on_responses("Hi", reply, wire, **request)]


def chain(turns):
    replies = [t.response(f"Answer {n}") for n in range(turns)]
    return [
        t.on_responses(f"Q{n}", replies[n], previous_response_id=(n and replies[n - 1]["id"]) or None)
        for n in range(turns)
    ]


def failed_tool():
    call = t.function_call("a")
    history = [t.user("Hi"), call, t.function_output(call, '{"error": "down"}')]
    return [t.on_responses(history, t.response("Sorry."), tools=OFFERED)]


EVENTS = t.response_events(t.response("Some words"))
CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
REFUSAL = t.message("") | {"content": [{"type": "refusal", "refusal": "No."}]}
SHOWN_BY = {
    "turns": (chain(3), {"chained"}),
    "chained": (chain(2), set()),
    "replayed": ([t.on_responses([t.user("A"), t.assistant("B"), t.user("C")], t.response("D"))], set()),
    "tools": (one(t.response(t.function_call("a"), t.function_call("b")), tools=OFFERED), {"parallel"}),
    "parallel": (one(t.response(t.function_call("a"), t.function_call("a")), tools=OFFERED), set()),
    "failed tool": (failed_tool(), {"replayed"}),
    "invalid arguments": (one(t.response(t.function_call("a", '{"id": 7}')), tools=OFFERED), set()),
    "cut off": (one(t.response("So", **CUT)), set()),
    "empty": (one(t.response()), set()),
    "failed": (one(t.api_error(), {"status": 500}), set()),
    "whole stream": (one(EVENTS), set()),
    "broken stream": (one(EVENTS[:5]), set()),
    "repeated": (one(EVENTS[:5] + EVENTS[4:]), {"whole stream"}),
    "valid output": (one(t.response('{"id": "7"}'), text=FORMAT), set()),
    "invalid output": (one(t.response("{}"), text=FORMAT), set()),
    "refusal": (one(t.response(REFUSAL)), set()),
    "cached": (one(t.response("A", usage=t.usage(2000, 5, cached=1024))), set()),
    "error": (one(t.api_error(), {"status": 400, "response_headers": [("x-request-id", "req_1")]}), set()),
    "rate limit": (one(t.api_error(), {"status": 429}), set()),
    "timeout": (one(b"", {"status": None, "ending": "timeout"}), set()),
    "fall-back": ([*one(b"Not Found", {"status": 404}), t.on_chat("Hi", t.completion("A"))], set()),
}


def outcomes(before, after):
    rows = compared(before, after).tables[0].rows
    return {key: row[1].text for key, row in zip(SCENARIOS, rows, strict=True) if row[1].text != "not covered"}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_is_covered_only_by_traffic_that_shows_it(scenario):
    run, also = SHOWN_BY[scenario]
    run = [*run, t.on_responses("A plain call", t.response("A"))]
    assert outcomes(run, run) == dict.fromkeys({scenario, *also}, "passed")


def test_a_plain_call_covers_nothing():
    assert outcomes(one(t.response("A")), one(t.response("B"))) == {}


def test_a_scenario_fails_with_a_regression_on_its_calls():
    assert outcomes(one(EVENTS), one(EVENTS[:5])) == {"broken stream": "failed"}
