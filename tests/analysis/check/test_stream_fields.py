import json

from tests.analysis.check.tool_streams import BOTH, CALL, EVENTS, FINAL, TOOLS, TWO_ITEMS, broken, ending_with, stream
from tests.support.judging import Case, changed, each, stripped, verdicts
from tests.support.traffic import numbered, response, response_events, usage

UNNAMED_CALL = {key: value for key, value in CALL.items() if key != "id"} | {"arguments": ""}
ONE_CALL = response_events(response(CALL, tools=TOOLS))


def framed(name_of, **wire):
    body = "".join(f"{name_of(event)}data: {json.dumps(event)}\n\n" for event in EVENTS).encode()
    return stream(EVENTS, response_body=body, piece_sizes=[], piece_times_us=[], **wire)


REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def open_responses_reasoning():
    item = REASONING | {"content": [{"type": "reasoning_text", "text": "Hm."}]}
    events = response_events(response(item, "Hello.", tools=TOOLS, usage=usage(20, 30, reasoning=12)))
    place = {"item_id": "rs_1", "output_index": 0, "content_index": 0}
    reasoning = [
        {"type": "response.reasoning.delta", "delta": "Hm.", **place},
        {"type": "response.reasoning.done", "text": "Hm.", **place},
    ]
    return numbered([*events[:3], *reasoning, *events[3:]])


@each(
    broken(
        "error event-field-missing", "output_index|content_index", stripped(EVENTS, "output_index", "content_index")
    ),
    broken("error event-field-missing", "item_id|Node", stripped(EVENTS, "item_id")),
    broken(
        "error event-field-missing",
        "item.content",
        changed(EVENTS, "output_item.added", item=FINAL["output"][0] | {"content": None}),
    ),
    broken("note sequence-number-missing", "every event", stripped(EVENTS, "sequence_number")),
    broken("warning sequence-number-missing", "response.completed", changed(EVENTS, "completed", sequence_number=None)),
    broken("error stream-id-changed", "response id", ending_with(EVENTS, id="resp_other")),
    broken("error stream-id-changed", "item_id", changed(EVENTS, "output_text.delta", item_id="msg_other")),
    broken(
        "error stream-id-changed",
        "call_id",
        ending_with(TWO_ITEMS, output=[BOTH["output"][0], CALL | {"call_id": "x"}]),
    ),
    broken(
        "warning stream-id-changed",
        "has one id|and another in",
        ending_with(EVENTS, output=[FINAL["output"][0] | {"id": "x"}]),
    ),
    broken("warning event-unknown", "response.ping", numbered([*EVENTS[:2], {"type": "response.ping"}, *EVENTS[2:]])),
    broken("warning event-unknown", "response.reasoning.delta|Node", open_responses_reasoning()),
    broken(
        "error stream-id-changed",
        "item.id|Node",
        changed(ONE_CALL, "output_item.added", item=UNNAMED_CALL),
    ),
    Case("warning event-name-wrong", "message", framed(lambda _: "event: message\n"), stream(EVENTS)),
    Case("warning event-name-wrong", "no event: line", framed(lambda _: ""), stream(EVENTS)),
    broken(
        "error event-field-missing",
        "item.name|response.output_item.done",
        [e | {"item": CALL | {"name": ""}} if e.get("item") == CALL else e for e in TWO_ITEMS],
    ),
    Case(
        "warning sequence-number-missing",
        "every event",
        stream(stripped(EVENTS, "sequence_number"), started_at=1_790_000_000.0),
        stream(EVENTS, started_at=1_790_000_000.0),
    ),
    broken(
        "error stream-id-changed",
        "two names",
        changed(response_events(FINAL | {"output": [CALL]}), "output_item.done", item=CALL | {"name": "look"}),
    ),
    broken("warning event-field-missing", "response.output", changed(EVENTS, "created", response={"id": FINAL["id"]})),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_patch_streams_its_diff():
    patch = {"type": "apply_patch_call", "id": "apc_1", "call_id": "call_p", "operation": {"diff": "+a"}}
    events = response_events(response(patch, tools=TOOLS))
    name, at = "response.apply_patch_call_operation_diff", {"item_id": "apc_1", "output_index": 0}
    diff = [{"type": f"{name}.delta", "delta": "+a", **at}, {"type": f"{name}.done", "diff": "+a", **at}]
    assert verdicts(stream(numbered([*events[:3], *diff, *events[3:]]))) == []


def test_the_codex_backend_is_known_by_its_header_where_the_url_was_scrubbed():
    events = numbered([EVENTS[0], {"type": "response.metadata"}, *ending_with(EVENTS, output=[])[1:]])
    scrubbed = {"response_headers": [("content-type", "**REDACTED**")]}
    assert verdicts(stream(events, **scrubbed)) == ["error final-output-empty", "warning event-unknown"]
    codex = scrubbed | {"request_headers": [("ChatGPT-Account-Id", "**REDACTED**")]}
    assert verdicts(stream(events, **codex)) == ["note event-unknown", "warning final-output-empty"]


def test_a_space_after_the_event_name_counts_only_on_the_wire():
    def spaced(event):
        return f"event: {event['type']} \n"

    assert verdicts(framed(spaced)) == ["warning event-name-wrong"]
    assert verdicts(framed(spaced, url="")) == []
