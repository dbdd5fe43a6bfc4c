import json

from tests.support.judging import Case, changed, each, place_of, stripped, verdicts
from tests.support.traffic import function_call, message, numbered, on_responses, response, response_events, tool

TOOLS = [tool("look_up")]
FINAL = response("The order has shipped.", tools=TOOLS)
EVENTS = response_events(FINAL)
CALL = function_call("look_up")
BOTH = response("One moment.", CALL, tools=TOOLS)
TWO_ITEMS = response_events(BOTH)


def stream(events, **wire):
    return on_responses("Hi", events, wire, tools=TOOLS)


def ending_with(events, **fields):
    return changed(events, "completed", response=events[-1]["response"] | fields)


def broken(verdict, words, events):
    return Case(verdict, words, stream(events), stream(TWO_ITEMS))


def framed(name_of):
    body = "".join(f"{name_of(event)}data: {json.dumps(event)}\n\n" for event in EVENTS).encode()
    return stream(EVENTS, response_body=body, piece_sizes=[], piece_times_us=[])


CITATION = {"type": "url_citation", "url": "https://shop.test", "start_index": 0, "end_index": 3}
CITING = FINAL | {"output": [message("The order.", annotations=[CITATION])]}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}


def with_event(final, name, **fields):
    """One more event about the first item, just before it is closed."""
    events = response_events(final)
    place = place_of(events, "output_item.done")
    event = {"type": f"response.{name}", "output_index": 0, "item_id": final["output"][0]["id"], "content_index": 0}
    return numbered([*events[:place], event | fields, *events[place:]])


def with_reasoning():
    events = with_event(response(THOUGHT, "Hello.", tools=TOOLS), "reasoning_text.delta", delta="Hm.")
    place = place_of(events, "output_item.done")
    events.insert(place, events[place - 1] | {"type": "response.reasoning_text.done", "text": "Hm."})
    return numbered(events)


@each(
    broken(
        "error event-field-missing", "output_index|content_index", stripped(EVENTS, "output_index", "content_index")
    ),
    broken("warning event-field-missing", "item_id", stripped(EVENTS, "item_id")),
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
    broken("warning stream-id-changed", "another id", ending_with(EVENTS, output=[FINAL["output"][0] | {"id": "x"}])),
    broken(
        "error output-index-wrong",
        "share output_index 0",
        [e | {"output_index": 0} if "output_index" in e else e for e in TWO_ITEMS],
    ),
    broken("error output-index-wrong", "but 3", changed(EVENTS, "output_text.delta", output_index=3)),
    broken(
        "warning output-index-wrong",
        "no item has 0",
        [e | {"output_index": 1} if "output_index" in e else e for e in EVENTS],
    ),
    broken("error ending-contradicts-status", "incomplete", ending_with(EVENTS, status="incomplete")),
    broken("error final-output-empty", "response.completed|output", ending_with(EVENTS, output=[])),
    broken("warning final-output-empty", "no output", ending_with(EVENTS, output=None)),
    broken("error final-output-differs", "function_call|missing", ending_with(TWO_ITEMS, output=BOTH["output"][:1])),
    broken("error final-output-differs", "never streamed", ending_with(EVENTS, output=[*FINAL["output"], CALL])),
    broken("warning event-unknown", "response.ping", numbered([*EVENTS[:2], {"type": "response.ping"}, *EVENTS[2:]])),
    Case("warning event-name-wrong", "message", framed(lambda _: "event: message\n"), stream(EVENTS)),
    Case("warning event-name-wrong", "no event: line", framed(lambda _: ""), stream(EVENTS)),
    broken(
        "error event-field-missing",
        "item.name|response.output_item.done",
        [e | {"item": CALL | {"name": ""}} if e.get("item") == CALL else e for e in TWO_ITEMS],
    ),
    broken("warning final-output-differs", "order", ending_with(TWO_ITEMS, output=BOTH["output"][::-1])),
    Case(
        "warning sequence-number-missing",
        "every event",
        stream(stripped(EVENTS, "sequence_number"), started_at=1_790_000_000.0),
        stream(EVENTS, started_at=1_790_000_000.0),
    ),
    Case(
        "warning item-detail-differs",
        "citations that no",
        stream(response_events(CITING)),
        stream(with_event(CITING, "output_text.annotation.added", annotation=CITATION)),
    ),
    broken("warning item-detail-differs", "gave citations", with_event(FINAL, "output_text.annotation.added")),
    broken("warning item-detail-differs", "reasoning was streamed", with_reasoning()),
    broken(
        "warning item-detail-differs",
        "encrypted_content",
        ending_with(
            response_events(FINAL | {"output": [THOUGHT, *FINAL["output"]]}),
            output=[THOUGHT | {"encrypted_content": "gAAA"}, *FINAL["output"]],
        ),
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


def test_the_codex_backend_leaves_the_final_output_to_its_client():
    codex = stream(ending_with(EVENTS, output=[]), url="https://host.test/backend-api/codex/responses")
    assert verdicts(codex) == ["warning final-output-empty"]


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
