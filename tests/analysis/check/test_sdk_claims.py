"""What the findings say of the Python SDK's stream helpers, held against the real ones over a socket."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from tapdiff.analysis.check.rules.sdk_claims import PYTHON_HELPER
from tests.support import traffic as build
from tests.support.damage import slots
from tests.support.judging import changed, findings, without

REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
TOOLS = [build.tool("look_up")]
FINAL = build.response(REASONING, "Hello.", build.function_call("look_up"), tools=TOOLS)
EVENTS = build.response_events(FINAL)
CHUNKS = build.chat_chunks(
    build.completion("Hello.", build.chat_call("look_up"), build.chat_call("look_up", '{"id":"8"}'))
)


class _Playing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sdk():
    """Gives a stream helper a body, and returns its final answer or what it raised."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Playing)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none", max_retries=0)

    def play(body, chat=False):
        server.body = body
        helper = (
            client.chat.completions.stream(model="m", messages=[])
            if chat
            else client.responses.stream(model="m", input="")
        )
        try:
            with helper as stream:
                list(stream)
                return stream.get_final_completion() if chat else stream.get_final_response()
        except (RuntimeError, LookupError, TypeError, AttributeError, AssertionError, ValueError) as error:
            return error

    with client:
        yield play
    server.shutdown()
    server.server_close()


def body_of(events):
    return b"".join(map(build.frame, events))


def judged(body, chat=False):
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
    ]:
        yield name, body_of(events[:3]) + extra + body_of(events[3:])


def broken_bodies(events):
    yield from ((name, body_of(broken)) for name, broken in (*reorderings(events), *field_faults(events)))
    yield from framing_faults(events)


@pytest.mark.parametrize(
    ("events", "chat", "claiming"),
    [
        (
            EVENTS,
            False,
            "stream-start-missing events-after-end event-repeated item-never-announced part-never-announced "
            "event-field-missing stream-id-changed output-index-wrong stream-never-finished frame-malformed "
            "last-frame-unterminated",
        ),
        (CHUNKS, True, "chunk-field-missing tool-fragment-index-wrong frame-malformed"),
    ],
    ids=["responses", "chat"],
)
def test_every_claim_of_a_crash_is_true_and_no_crash_goes_unreported(sdk, events, chat, claiming):
    assert not isinstance(sdk(body_of(events), chat), Exception)
    false_claims, unreported, claimed_by = [], [], set()
    for name, body in broken_bodies(events):
        outcome, found = sdk(body, chat), judged(body, chat)
        claims = {finding.rule for finding in found if PYTHON_HELPER in finding.message}
        claimed_by |= claims
        if claims and not isinstance(outcome, Exception):
            false_claims.append((name, claims))
        if isinstance(outcome, Exception) and not any(finding.at_least("warning") for finding in found):
            unreported.append((name, outcome))
    assert (false_claims, unreported) == ([], []), "\n".join(map(str, false_claims + unreported))
    assert claimed_by == set(claiming.split())


def test_an_empty_final_output_loses_the_text_and_a_null_one_does_not(sdk):
    assert sdk(body_of(changed(EVENTS, "completed", response=FINAL | {"output": []}))).output_text == ""
    assert sdk(body_of(changed(EVENTS, "completed", response=FINAL | {"output": None}))).output_text == "Hello."


def test_unknown_events_and_missing_done_events_are_survived(sdk):
    events = without([*EVENTS[:2], {"type": "response.ping"}, *EVENTS[2:]], "output_text.done", "output_item.done")
    assert sdk(body_of(events)).output_text == "Hello."


def test_chunks_of_another_object_are_skipped(sdk):
    chunks = [CHUNKS[0], CHUNKS[1] | {"object": "chat.completion"}, *CHUNKS[2:]]
    assert sdk(body_of(chunks), chat=True).choices[0].message.content == "o."


def test_a_name_in_several_fragments_is_joined(sdk):
    chunks = [*CHUNKS[:4], *CHUNKS[3:]]
    assert sdk(body_of(chunks), chat=True).choices[0].message.tool_calls[0].function.name == "look_uplook_up"


def test_a_role_in_several_chunks_is_joined(sdk):
    assert sdk(body_of([CHUNKS[0], *CHUNKS]), chat=True).choices[0].message.role == "assistantassistant"


def test_text_for_a_part_of_another_type_crashes(sdk):
    body = body_of(changed(EVENTS, "content_part.added", part={"type": "text", "text": ""}))
    assert isinstance(sdk(body), AssertionError)
    assert [finding.rule for finding in judged(body) if PYTHON_HELPER in finding.message] == ["delta-for-wrong-item"]
