from tests.support.judging import Case, each, refused, verdicts
from tests.support.traffic import function_call, message, on_responses, response, response_events, tool, usage, user

FIRST = response("It has shipped.")
MESSAGE = FIRST["output"][0]
TOOLS = [tool("look_up"), tool("cancel")]


def follow_up(reply):
    return on_responses("When?", reply | {"usage": usage(40)}, previous_response_id=FIRST["id"])


def streams_two_calls(**ids):
    reply = response(function_call("look_up") | ids, function_call("cancel") | ids, tools=TOOLS)
    return on_responses("Hi", response_events(reply), tools=TOOLS)


@each(
    Case("error response-id-reused", "previous_response_id", follow_up(FIRST), follow_up(response("Monday."))),
    Case(
        "warning response-id-reused",
        "#1",
        [on_responses("Hi", FIRST), on_responses("Who?", response("Me.", id=FIRST["id"]))],
        [on_responses("Hi", FIRST), on_responses("Hi", FIRST)],
    ),
    Case("warning item-id-reused", "output[1]|output[0]", streams_two_calls(id="fc_0"), streams_two_calls()),
    Case(
        "warning item-id-reused",
        "previous response",
        [on_responses("Hi", FIRST), follow_up(response(message("Monday.") | {"id": MESSAGE["id"]}))],
        [on_responses("Hi", FIRST), follow_up(response("Monday."))],
    ),
    Case(
        "error item-sent-twice",
        "input[2]|input[1]|refused",
        refused([user("Hi"), MESSAGE, MESSAGE], text=f"Duplicate item found with id {MESSAGE['id']}."),
        on_responses([user("Hi"), MESSAGE, user("When?")], response("Monday.")),
    ),
    Case(
        "warning call-id-too-long",
        "call_id|65 characters",
        on_responses("Hi", response(function_call("look_up", call_id="c" * 65)), tools=TOOLS),
        on_responses("Hi", response(function_call("look_up", call_id="c" * 64)), tools=TOOLS),
    ),
    Case(
        "warning response-id-reused",
        "different prompt|cache",
        [on_responses("Where is it?", FIRST), on_responses("What does it cost?", FIRST)],
        [on_responses("Where is it?", FIRST), on_responses("Where is it?", FIRST)],
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_ids_that_were_scrubbed_from_a_recording_prove_nothing():
    assert verdicts(streams_two_calls(id="fc_REDACTED", call_id="<CALL_ID>")) == []
    assert verdicts(streams_two_calls(call_id="call_REDACTED_1")) == ["error tool-call-incomplete"]
