from tests.support.judging import Case, each, findings, refused, verdicts
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    completion,
    function_call,
    function_output,
    on_chat,
    on_responses,
    response,
    tool,
    user,
)

ONE, TWO = function_call("look_up"), function_call("cancel")
TOOLS = [tool("look_up"), tool("cancel")]
CALLING = response(ONE, TWO, tools=TOOLS)
CHAT_CALL = chat_call("look_up")
CHAT_CALLING = assistant(None) | {"tool_calls": [CHAT_CALL]}


def replay(*items):
    return on_responses([user("Hi"), *items], response("Done."))


def chained(*items):
    first = on_responses("Hi", CALLING, tools=TOOLS)
    return [
        first,
        on_responses(list(items), response("Done.", tools=TOOLS), tools=TOOLS, previous_response_id=CALLING["id"]),
    ]


def on_chat_with(*messages):
    return on_chat([user("Hi"), *messages], completion("Done."))


BOTH = (function_output(ONE), function_output(TWO))


@each(
    Case(
        "error tool-result-without-call",
        "function_call_output|No tool call is replayed",
        replay(BOTH[0]),
        replay(ONE, BOTH[0]),
    ),
    Case(
        "error tool-result-without-call",
        f"item id|{ONE['call_id']}",
        chained(BOTH[0] | {"call_id": ONE["id"]}, BOTH[1]),
        chained(*BOTH),
    ),
    Case(
        "error tool-result-without-call",
        "tool_call_id",
        on_chat_with(chat_output(CHAT_CALL)),
        on_chat_with(CHAT_CALLING, chat_output(CHAT_CALL)),
    ),
    Case(
        "error tool-result-without-call",
        "refused",
        refused([BOTH[0]], text=f"No tool call found for {ONE['call_id']}.", previous_response_id="resp_unseen"),
        on_responses([BOTH[0]], response("Done."), previous_response_id="resp_unseen"),
    ),
    Case("error tool-call-unanswered", f"cancel|{TWO['call_id']}", chained(BOTH[0]), chained(*BOTH)),
    Case("error tool-call-unanswered", "look_up", on_chat_with(CHAT_CALLING, user("Well?")), replay(ONE, TWO, *BOTH)),
    Case("error tool-result-out-of-order", "before", replay(BOTH[0], ONE), replay(ONE, assistant("Wait."), BOTH[0])),
    Case(
        "warning tool-result-out-of-order",
        "separated",
        on_chat_with(CHAT_CALLING, user("Hurry."), chat_output(CHAT_CALL)),
        replay(ONE, BOTH[0]),
    ),
    Case(
        "warning tool-result-repeated",
        "duplicate",
        replay(ONE, BOTH[0], BOTH[0]),
        replay(ONE, BOTH[0], user("Again."), ONE | {"id": "fc_again"}, BOTH[0]),
    ),
    Case(
        "warning tool-result-without-call",
        "no call_id",
        replay({"type": "function_call_output", "output": "done"}),
        replay(ONE, BOTH[0]),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_fault_in_the_history_is_reported_on_the_turn_that_brought_it():
    history = [user("Hi"), BOTH[0]]
    turns = [
        on_responses(history, response("Done.")),
        on_responses([*history, assistant("Done."), user("Thanks.")], response("Bye.")),
    ]
    [finding] = findings(*turns)
    assert [call.number for call in finding.calls] == [1]


def test_a_background_answer_that_nobody_fetched_may_hold_the_call():
    queued = on_responses("Hi", CALLING | {"status": "queued", "output": []}, tools=TOOLS, background=True)
    assert verdicts(queued, chained(*BOTH)[1]) == []
