"""What findings say about the SDKs' stream helpers, held against the real Python and Node ones over a socket."""

import json

import pytest

from tapdiff.analysis.check.rules.sdk_claims import BOTH_CRASH, NODE_CRASHES, PYTHON_CRASHES
from tests.support import traffic as build
from tests.support.damage import slots
from tests.support.judging import changed, findings, stripped, without
from tests.support.stream_helpers import node_helper, python_helper

HELPERS = {"python": python_helper, "node": node_helper}
CLAIMS = {"python": (PYTHON_CRASHES, BOTH_CRASH), "node": (NODE_CRASHES, BOTH_CRASH)}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
TOOLS = [build.tool("look_up")]
FINAL = build.response(REASONING, "Hello.", build.function_call("look_up"), tools=TOOLS)
EVENTS = build.response_events(FINAL)
CHUNKS = build.chat_chunks(
    build.completion("Hello.", build.chat_call("look_up"), build.chat_call("look_up", '{"id":"8"}'))
)


@pytest.fixture(scope="module", params=HELPERS)
def sdk(request):
    return request.param


@pytest.fixture(scope="module")
def read(sdk):
    with HELPERS[sdk]() as helper:
        yield helper


def body_of(events):
    return b"".join(map(build.frame, events))


def checked(body, chat=False):
    wire = {"response_body": body, "piece_sizes": [], "piece_times_us": []}
    if chat:
        return findings(build.on_chat("Hi", [], wire, tools=[build.chat_tool("look_up")]))
    return findings(build.on_responses("Hi", [], wire, tools=TOOLS))


def reorderings(events):
    for place, event in enumerate(events):
        rest = events[:place] + events[place + 1 :]
        yield f"drop {place}", rest
        yield f"cut at {place}", events[: place + 1]
        yield f"repeat {place}", [*events[:place], event, *events[place:]]
        yield f"delay {place}", [*rest[: place + 1], event, *rest[place + 1 :]]


def field_faults(events):
    """Each field that the grammar rests on, removed or changed in one event, and then in all."""
    wrong = {"output_index": 5, "content_index": 1, "index": 3, "id": "other", "item_id": "other", "call_id": "other"}
    needed = {*wrong, "delta", "item", "part", "response", "content", "text", "arguments", "choices", "output"}
    places = [(number, key) for number, (_, key) in enumerate(slots(events)) if key in needed]
    groups = [[place] for place in places] + [[place for place in places if place[1] == key] for key in sorted(needed)]
    for group in filter(None, groups):
        key = group[0][1]
        for value in {None, wrong.get(key)}:
            broken = json.loads(json.dumps(events))
            all_slots = slots(broken)
            for number, _ in group:
                all_slots[number][0].pop(key)
                if value is not None:
                    all_slots[number][0][key] = value
            yield f"{key} = {value} in events {[n for n, event in enumerate(events) if event != broken[n]]}", broken


def framing_faults(events):
    body = body_of(events)
    yield "no last blank line", body[:-1]
    yield "bad JSON", body.replace(b'"Hell"', b'"Hell', 1)
    yield "bad UTF-8", body.replace(b'"Hell"', b'"\xe4\xbd"', 1)
    yield "stray line", b'{"a": 1}\n' + body
    for name, extra in [
        ("empty data", b"data:\n\n"),
        ("early marker", b"data: [DONE]\n\n"),
        ("null", b"data: null\n\n"),
        ("comment", b": ping\n\n"),
        ("retry alone", b"retry: 3000\n\n"),
        ("event alone", b"event: ping\n\n"),
        ("id alone", b"id: 7\n\n"),
    ]:
        yield name, body_of(events[:3]) + extra + body_of(events[3:])
    yield "retry with data", b"retry: 3000\n" + body
    yield "id with data", b"id: 7\n" + body
    yield "comment after an id", b"id: 7\n" + body_of(events[:3]) + b": ping\n\n" + body_of(events[3:])
    yield "event alone at the end", body + b"event: ping\n\n"


def type_faults(events):
    """Events and parts of another type. Chunks have none."""
    for place, event in enumerate(events if events is EVENTS else ()):
        before, after = events[:place], events[place + 1 :]
        yield f"unknown event at {place}", [*before, {"type": "response.ping"}, event, *after]
        if event["type"].endswith(".delta"):
            for name in ("output_text", "function_call_arguments", "reasoning_text", "reasoning"):
                retyped = event | {"type": f"response.{name}.delta", "content_index": 0}
                yield f"{name} at {place}", [*before, retyped, *after]
        if "part" in event:
            yield f"part type at {place}", [*before, event | {"part": {"type": "text", "text": ""}}, *after]


def broken_bodies(events):
    for name, broken in (*reorderings(events), *field_faults(events), *type_faults(events)):
        yield name, body_of(broken)
    yield from framing_faults(events)


def claiming(sdk, found):
    return {finding.rule for finding in found if any(claim in finding.message for claim in CLAIMS[sdk])}


ON_BOTH = (
    "stream-start-missing event-repeated item-never-announced part-never-announced event-field-missing "
    "stream-id-changed output-index-wrong delta-for-wrong-item frame-malformed"
)
RULES_THAT_CLAIM = {
    ("python", "responses"): f"{ON_BOTH} events-after-end stream-never-finished "
    "last-frame-unterminated frame-without-data",
    ("node", "responses"): f"{ON_BOTH} event-unknown",
    ("python", "chat"): "chunk-field-missing tool-fragment-index-wrong frame-malformed frame-without-data",
    ("node", "chat"): "stream-never-finished frame-malformed",
}


@pytest.mark.parametrize("protocol", ["responses", "chat"])
def test_every_claim_of_a_crash_is_true_and_no_crash_goes_unreported(sdk, read, protocol):
    chat = protocol == "chat"
    events = CHUNKS if chat else EVENTS
    assert read(body_of(events), chat).error is None
    wrong, rules = [], set()
    for name, body in broken_bodies(events):
        error, found = read(body, chat).error, checked(body, chat)
        claims = claiming(sdk, found)
        rules |= claims
        if claims and not error:
            wrong.append(f"{name}: no crash, though {claims} says so")
        if error and not any(finding.at_least("warning") for finding in found):
            wrong.append(f"{name}: nothing reports {error}")
    assert not wrong, "\n".join(wrong)
    assert rules == set(RULES_THAT_CLAIM[sdk, protocol].split())


@pytest.mark.parametrize(
    ("body", "rule", "crashes"),
    [
        (b"retry: 3000\n\n" + body_of(EVENTS), "frame-without-data", "python"),
        (b"event: ping\n\n" + body_of(EVENTS), "frame-without-data", "python"),
        (body_of(stripped(EVENTS, "item_id")), "event-field-missing", "node"),
    ],
    ids=["retry alone", "event alone", "no item_id"],
)
def test_a_fault_that_crashes_only_one_sdk_is_an_error_and_names_it(sdk, read, body, rule, crashes):
    [finding] = checked(body)
    assert (finding.rule, finding.severity) == (rule, "error")
    assert bool(read(body).error) == bool(claiming(sdk, [finding])) == (sdk == crashes)


def test_an_empty_final_output_loses_the_text_and_a_null_one_does_not(read):
    def text_with(output):
        return read(body_of(changed(EVENTS, "completed", response=FINAL | {"output": output}))).answer["output_text"]

    assert (text_with([]), text_with(None)) == ("", "Hello.")


def test_both_do_without_sequence_numbers_event_lines_and_a_texts_done_event(read):
    events = stripped(without(EVENTS, "output_text.done"), "sequence_number")
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    assert read(body).answer["output_text"] == "Hello."


def test_only_python_passes_an_unknown_event_through(sdk, read):
    assert bool(read(body_of([*EVENTS, {"type": "response.ping"}])).error) == (sdk == "node")


def message_from(read, chunks):
    return read(body_of(chunks), chat=True).answer["choices"][0]["message"]


def test_both_do_without_the_marker_and_survive_a_finish_reason_after_each_call(read):
    assert len(message_from(read, [*CHUNKS[:7], CHUNKS[-3], *CHUNKS[7:-1]])["tool_calls"]) == 2


def test_only_python_skips_chunks_of_another_object(sdk, read):
    chunks = [CHUNKS[0], CHUNKS[1] | {"object": "chat.completion"}, *CHUNKS[2:]]
    assert message_from(read, chunks)["content"] == {"python": "o.", "node": "Hello."}[sdk]


def test_only_python_joins_a_name_in_several_fragments(sdk, read):
    [call, _] = message_from(read, [*CHUNKS[:4], *CHUNKS[3:]])["tool_calls"]
    assert call["function"]["name"] == {"python": "look_uplook_up", "node": "look_up"}[sdk]


def test_only_python_joins_a_role_in_several_chunks(sdk, read):
    role = message_from(read, [CHUNKS[0], *CHUNKS])["role"]
    assert role == {"python": "assistantassistant", "node": "assistant"}[sdk]
