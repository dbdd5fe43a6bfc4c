import json

from tests.support.judging import Case, all_findings, each, findings, refused, verdicts
from tests.support.traffic import (
    MODEL,
    assistant,
    exchange,
    function_call,
    function_output,
    on_responses,
    response,
    response_events,
    system,
    tool,
    usage,
    user,
)

FIRST = response("It has shipped.", usage=usage(100, 20))
SECOND = response("On Monday.", usage=usage(130, 5))
THIRD = response("By post.", usage=usage(150, 5))


def first(asked="Where is it?", wire=None, **request):
    return on_responses(asked, FIRST, wire, **request)


def follow_up(asked="When?", reply=SECOND, after=FIRST, wire=None, **request):
    return on_responses(asked, reply, wire, previous_response_id=after["id"], **request)


def counting(tokens):
    return [first(), follow_up(reply=response("On Monday.", usage=usage(tokens)))]


@each(
    Case(
        "error previous-response-not-stored",
        "previous_response_id|store: false",
        [first(store=False), refused(error={"code": "previous_response_not_found"}, previous_response_id=FIRST["id"])],
        [first(store=True), follow_up()],
    ),
    Case("warning previous-response-not-stored", "answered", [first(store=False), follow_up()], [first(store=False)]),
    Case(
        "warning previous-response-id-stale",
        "previous_response_id|#2",
        [first(), follow_up(), follow_up("How?", THIRD)],
        [first(), follow_up(), follow_up("When?", THIRD), follow_up("How?", response("So.", usage=usage(190)), THIRD)],
    ),
    Case(
        "warning history-replayed-and-chained",
        "previous_response_id|twice",
        [first(), follow_up([user("Where is it?"), assistant("It has shipped."), user("When?")])],
        [first(), on_responses([user("Where is it?"), assistant("It has shipped."), user("When?")], SECOND)],
    ),
    Case(
        "warning instructions-stopped",
        "instructions",
        [first(instructions="Be brief."), follow_up()],
        [first([system("Be brief."), user("Where is it?")]), follow_up()],
    ),
    Case(
        "warning system-prompt-repeated",
        "gains a copy",
        [first([system("Be brief."), user("Where is it?")]), follow_up([system("Be brief."), user("When?")])],
        [first(instructions="Be brief."), follow_up(instructions="Be brief.")],
    ),
    Case(
        "warning tools-stopped",
        "tools",
        [on_responses("Hi", FIRST | {"tools": [tool("a")]}, tools=[tool("a")]), follow_up()],
        [first(), follow_up()],
    ),
    Case(
        "error two-history-links",
        "conversation",
        refused(previous_response_id="a", conversation="b"),
        first(conversation="b"),
    ),
    Case("error history-ignored", "previous_response_id|input_tokens", counting(9), counting(125)),
    Case("warning history-ignored", "ignored", counting(103), counting(125)),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_storage_left_on_is_a_note_unless_the_app_relies_on_it():
    assert [(f.rule, f.severity) for f in all_findings(first())] == [("stored-by-default", "note")]
    assert all_findings(first(store=True)) == all_findings(first(), follow_up()) == []


def test_forks_that_run_side_by_side_are_not_stale():
    forks = [
        follow_up(asked, reply, wire={"started_at": at, "total_ms": 900.0})
        for asked, reply, at in [("When?", SECOND, 5.0), ("How?", THIRD, 5.01)]
    ]
    assert verdicts(first(), *forks) == []


def test_one_websocket_may_chain_unstored_responses():
    def over_socket(reply, **request):
        messages = [json.dumps(event).encode() for event in response_events(reply)]
        wire = {"socket": "s1", "status": 101, "piece_sizes": list(map(len, messages)), "piece_times_us": []}
        request |= {"type": "response.create", "model": MODEL, "store": False}
        return exchange("/responses", request, b"".join(messages), **wire)

    assert (
        verdicts(over_socket(FIRST, input="Hi"), over_socket(SECOND, input="When?", previous_response_id=FIRST["id"]))
        == []
    )


def test_reasoning_that_is_dropped_at_the_users_next_message_is_no_lost_history():
    call = function_call("a")
    thinking = response({"type": "reasoning", "id": "rs_1", "summary": []}, call, usage=usage(80, 300, reasoning=280))
    answer = response("Done.", usage=usage(420, 5))
    turns = [
        on_responses("Hi", thinking),
        follow_up([function_output(call)], answer, thinking),
        follow_up(after=answer),
    ]
    assert "history-ignored" not in [finding.rule for finding in findings(*turns)]


def test_reasoning_from_before_the_capture_may_be_dropped_too():
    call = function_call("a")
    history = [user("Hi"), {"type": "reasoning", "id": "rs_1", "summary": []}, call, function_output(call)]
    assert verdicts(first(history), follow_up(reply=response("On Monday.", usage=usage(60)))) == []


def test_separate_files_may_each_continue_one_response():
    assert verdicts(first(), follow_up(wire={"source": "a"}), follow_up("How?", THIRD, wire={"source": "b"})) == []
