import json

from tests.support.judging import Case, changed, each, findings, moved, repeated, stripped, verdicts, without
from tests.support.traffic import MODEL, exchange, message, numbered, on_responses, response, response_events

FINAL = response("The order has shipped.")
EVENTS = response_events(FINAL)
TWO_ITEMS = response_events(response("One moment.", "It has shipped."))


def stream(events, **wire):
    return on_responses("Hi", events, wire)


def broken(verdict, words, events):
    return Case(verdict, words, stream(events), stream(EVENTS))


def resumed(after, events):
    return exchange(f"/responses/{FINAL['id']}?stream=true&starting_after={after}", None, events, method="GET")


@each(
    broken("error stream-start-missing", "response.created|never", without(EVENTS, "created")),
    broken("error stream-start-missing", "later", moved(EVENTS, "created", "in_progress")),
    broken("error stream-start-missing", "keepalive", numbered([{"type": "keepalive"}, *EVENTS])),
    broken("error events-after-end", "response.completed|starts again", EVENTS + EVENTS),
    broken("error events-after-end", "response.output_item.done", moved(EVENTS, "output_item.done", "completed")),
    broken("error events-after-end", "[DONE]", [*EVENTS[:-1], "[DONE]", EVENTS[-1]]),
    broken("error event-repeated", "response.output_item.added", repeated(EVENTS, "output_item.added")),
    broken("error event-repeated", "response.output_item.done", repeated(EVENTS, "output_item.done")),
    broken("warning event-repeated", "response.created", repeated(EVENTS, "created")),
    broken("error item-never-announced", "response.output_item.added", without(EVENTS, "output_item.added")),
    broken("error item-never-announced", "before its", moved(EVENTS, "output_item.added", "output_text.delta")),
    broken("error part-never-announced", "response.content_part.added", without(EVENTS, "content_part.added")),
    broken("error part-never-announced", "content_index 1", changed(EVENTS, "output_text.delta", content_index=1)),
    broken(
        "error event-out-of-order", "response.output_text.done", moved(EVENTS, "output_text.done", "output_text.delta")
    ),
    broken("warning event-out-of-order", "content_part.done", moved(EVENTS, "content_part.done", "output_item.done")),
    broken("error closing-event-missing", "response.output_item.done", without(EVENTS, "output_item.done")),
    broken("warning closing-event-missing", "response.output_text.done", without(EVENTS, "output_text.done")),
    broken("warning sequence-broken", "from 0 to 2|gap", [EVENTS[0], *EVENTS[2:]]),
    broken("warning sequence-broken", "repeat", [event | {"sequence_number": 0} for event in EVENTS]),
    broken(
        "error delta-for-wrong-item",
        "message|takes response.output_text.delta",
        changed(EVENTS, "output_text.delta", type="response.function_call_arguments.delta"),
    ),
    broken(
        "error part-never-announced",
        "content_index 1|skips",
        [e | {"content_index": 1} if "content_index" in e else e for e in EVENTS],
    ),
    broken(
        "warning sequence-broken", "starts at 1", [e | {"sequence_number": e["sequence_number"] + 1} for e in EVENTS]
    ),
    broken("error stream-restarted", "different response id", [*EVENTS[:6], *response_events(response("It left."))]),
    broken("error stream-restarted", "response.created", [*EVENTS[:6], *EVENTS]),
    broken(
        "warning delta-for-wrong-item",
        "content_part.done|reasoning_text",
        changed(EVENTS, "content_part.done", part={"type": "reasoning_text", "text": "Hm."}),
    ),
    Case("warning sequence-broken", "starting_after 5", resumed(5, EVENTS), resumed(5, EVENTS[6:])),
    broken(
        "error output-index-wrong",
        "share output_index 0",
        [e | {"output_index": 0} if "output_index" in e else e for e in TWO_ITEMS],
    ),
    broken("error output-index-wrong", "but output_index 3", changed(EVENTS, "output_text.delta", output_index=3)),
    broken(
        "warning output-index-wrong",
        "output_index 1|skips",
        [e | {"output_index": 1} if "output_index" in e else e for e in EVENTS],
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_missing_event_is_placed_where_it_should_have_been():
    [finding] = findings(stream(without(EVENTS, "content_part.added")))
    assert (finding.evidence[0].path, finding.evidence[0].event) == ("response.content_part.added", 3)


def test_items_may_interleave_and_keepalives_take_a_number():
    events = response_events(response("First answer.", "Second answer."))
    first, second = ([event for event in events if event.get("output_index") == index] for index in (0, 1))
    mixed = [event for pair in zip(first, second, strict=True) for event in pair]
    events = numbered([*events[:2], {"type": "keepalive"}, *mixed, events[-1]])
    assert verdicts(stream([*events, "[DONE]"])) == []


def test_a_resumed_stream_starts_in_the_middle():
    cut = on_responses("Hi", EVENTS[:6], {"ending": "client-closed"}, background=True)
    rest = exchange(f"/responses/{FINAL['id']}?stream=true&starting_after=5", None, EVENTS[6:], method="GET")
    assert verdicts(cut, rest) == []


def test_a_websocket_has_no_framing_and_events_of_its_own():
    messages = [json.dumps(event).encode() for event in [{"type": "rate_limits"}, *EVENTS]]
    request = {"type": "response.create", "model": MODEL, "input": "Hi"}
    wire = {"socket": "s1", "status": 101, "piece_sizes": list(map(len, messages)), "piece_times_us": []}
    assert verdicts(exchange("/responses", request, b"".join(messages), **wire)) == []


def test_an_item_that_first_comes_after_the_end_is_no_part_of_the_answer():
    empty = response_events(FINAL | {"output": []})
    assert verdicts(stream(numbered([*empty, *EVENTS[2:-1]]))) == ["error answer-empty", "error events-after-end"]


def test_a_minor_violation_does_not_hide_a_later_error_of_the_same_rule():
    events = repeated(repeated(EVENTS, "created"), "output_item.done")
    assert verdicts(stream(events)) == ["error event-repeated"]


def test_a_missing_field_does_not_hide_a_missing_event():
    events = stripped(without(EVENTS, "output_item.done"), "item_id")
    assert verdicts(stream(events)) == ["error closing-event-missing", "error event-field-missing"]


def test_parts_without_an_index_are_taken_in_their_order():
    item = message("First part.")
    item["content"] += message("Second part.")["content"]
    found = verdicts(stream(stripped(response_events(response(item)), "content_index")))
    assert found == ["error event-field-missing"]
