"""Both protocols read into the same neutral call."""

import json

import pytest

from tapdiff.tap.model import Usage
from tapdiff.tap.protocols.read import read_call
from tests.support import traffic as t

PNG = "data:image/png;base64,AAAA"


def neutral(items):
    return [(i.kind, i.role if i.kind == "message" else None, i.call_id, i.name, i.arguments, i.text) for i in items]


def test_one_request_reads_the_same_from_both_protocols():
    call = t.chat_call("find", call_id="c1")
    history = [t.system("Be brief."), t.user("Hi"), t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call)]
    chat = read_call(
        t.on_chat(history, t.completion("A"), max_tokens=9, reasoning_effort="low", tools=[t.chat_tool("find")])
    )
    call = t.function_call("find", call_id="c1")
    fields = {
        "instructions": "Be brief.",
        "max_output_tokens": 9,
        "reasoning": {"effort": "low"},
        "tools": [t.tool("find")],
    }
    responses = read_call(t.on_responses([t.user("Hi"), call, t.function_output(call)], t.response("A"), **fields))

    assert (
        neutral(chat.request.items)
        == neutral(responses.request.items)
        == [
            ("message", "system", None, None, None, "Be brief."),
            ("message", "user", None, None, None, "Hi"),
            ("tool_call", None, "c1", "find", '{"id":"7"}', ""),
            ("tool_result", None, "c1", None, None, "done"),
        ]
    )
    for read in (chat, responses):
        assert (read.value("output_limit"), read.value("reasoning_effort")) == (9, "low")
        assert [(tool.name, json.loads(tool.parameters)) for tool in read.request.tools] == [("find", t.schema("id"))]
    assert [item.path for item in chat.request.items][1:3] == ["messages[1]", "messages[2].tool_calls[0]"]
    assert [item.path for item in responses.request.items][:2] == ["instructions", "input[0]"]


@pytest.mark.parametrize("streamed", [False, True])
def test_one_answer_reads_the_same_from_both_protocols_streamed_or_not(streamed):
    counts = {"sent": 30, "made": 12, "cached": 8, "reasoning": 4}
    completion = t.completion(
        "Voilà 你好", t.chat_call("a", call_id="c1"), t.chat_call("b", call_id="c2"), usage=t.chat_usage(**counts)
    )
    response = t.response(
        "Voilà 你好", t.function_call("a", call_id="c1"), t.function_call("b", call_id="c2"), usage=t.usage(**counts)
    )
    wire = {"response_headers": [("X-Request-Id", "req_9")]}
    chat = read_call(t.on_chat("Hi", t.chat_chunks(completion) if streamed else completion, wire))
    responses = read_call(t.on_responses("Hi", t.response_events(response) if streamed else response, wire))

    assert neutral(chat.response.items) == neutral(responses.response.items)
    for read in (chat, responses):
        assert (read.response.output_text, read.response.finish, read.request_id) == (
            "Voilà 你好",
            "tool_calls",
            "req_9",
        )
        assert read.response.usage == Usage(read.protocol, 30, 12, 42, cached=8, reasoning=4)
    assert (chat.first_token_ms, responses.first_token_ms) == ((120, 180) if streamed else (None, None))


def test_attachments_are_known_by_their_data_on_both_protocols():
    chat = [
        {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
        {"type": "file", "file": {"file_id": "f1"}},
    ]
    responses = [{"type": "input_image", "image_url": PNG, "detail": "low"}, {"type": "input_file", "file_id": "f1"}]
    calls = read_call(t.on_chat([t.user(chat)], b"")), read_call(t.on_responses([t.user(responses)], b""))
    one, another = ([(p.kind, p.reference, p.size, p.detail) for p in call.request.items[0].parts] for call in calls)
    assert one == another
    assert [(kind, size, detail) for kind, _, size, detail in one] == [("image", 3, "low"), ("file", None, None)]


def test_refusals_and_reasoning_are_no_output_text():
    refusal = t.message("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "x"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "q"}}
    answer = read_call(t.on_responses("Hi", t.response(thought, search, refusal, "A", "B"))).response
    assert answer.output_text == "AB"
    assert [item.kind for item in answer.items] == ["reasoning", "hosted", "message", "message", "message"]
    assert (answer.items[0].encrypted, answer.items[2].parts[0].kind) == (True, "refusal")


def test_unknown_fields_items_and_events_are_kept():
    events = t.response_events(t.response({"type": "vendor:thing", "id": "v1", "colour": "red"}))
    call = read_call(t.on_responses("Hi", [*events[:2], {"type": "vendor.ping"}, *events[2:]], top_k=4))
    assert [(s.path, s.value) for s in call.request.settings if s.name is None] == [("top_k", 4)]
    assert (call.response.items[0].wire_type, call.response.items[0].extra) == ("vendor:thing", '{"colour":"red"}')
    assert call.stream.steps[2].type == "vendor.ping"


def test_usage_that_is_not_reported_is_not_zero():
    assert read_call(t.on_chat("Hi", t.completion("A", usage=None))).response.usage is None
    assert read_call(t.on_chat("Hi", t.completion("A", usage={"prompt_tokens": 3}))).response.usage == Usage("chat", 3)


@pytest.mark.parametrize(
    ("body", "status", "shape"),
    [
        (b"<!DOCTYPE html><p>", 200, "html"),
        (b"Bad gateway", 502, "text"),
        (b"", 200, "empty"),
        (t.api_error(), 200, "error"),
    ],
)
def test_a_body_is_read_as_what_it_is(body, status, shape):
    call = read_call(t.on_responses("Hi", body, {"status": status}))
    assert (call.response.shape, call.answered) == (shape, False)


@pytest.mark.parametrize(
    ("method", "path", "status", "expected"),
    [
        ("POST", "/openai/deployments/d/chat/completions?api-version=1", 200, ("chat", "create")),
        ("POST", "/responses?beta=true", 200, ("responses", "create")),
        ("GET", "/responses/resp_1", 200, ("responses", "retrieve")),
        ("POST", "/responses/compact", 200, ("responses", "compact")),
        ("POST", "/response", 404, ("responses", "create")),
        ("POST", "/embeddings", 404, (None, "other")),
        ("GET", "/models", 200, (None, "other")),
    ],
)
def test_routes(method, path, status, expected):
    call = read_call(t.exchange(path, {"model": "m", "input": "Hi"}, {}, method=method, status=status))
    assert (call.protocol, call.operation) == expected


def test_a_websocket_call_reads_as_its_stream_would():
    events = t.response_events(t.response("Hello there"))
    messages = [json.dumps(event).encode() for event in events]
    wire = {
        "method": "GET",
        "status": 101,
        "socket": "s1",
        "response_body": b"".join(messages),
        "piece_sizes": list(map(len, messages)),
    }
    call = read_call(t.on_responses("Hi", events, wire, type="response.create"))
    assert (call.generates, call.response, call.stream.events) == (
        True,
        read_call(t.on_responses("Hi", events)).response,
        len(events),
    )
    assert [setting.path for setting in call.request.settings if setting.name is None] == []


def test_an_answer_shows_a_call_whose_url_and_request_were_scrubbed():
    call = read_call(t.on_responses("Hi", t.response("Hello."), {"url": "REDACTED", "request_body": b"REDACTED"}))
    assert (call.protocol, call.operation, call.request) == ("responses", "create", None)


def test_usage_keeps_the_details_that_it_has_no_name_for():
    counts = t.chat_usage() | {"prompt_tokens_details": {"cached_tokens": 2, "audio_tokens": 7}, "cost": 0.5}
    usage = read_call(t.on_chat("Hi", t.completion("A", usage=counts))).response.usage
    assert (usage.cached, usage.extra) == (2, '{"prompt_tokens_details":{"audio_tokens":7},"cost":0.5}')


def test_a_chat_streams_unknown_fields_add_up_to_the_completions():
    call = t.chat_call("a", call_id="c1") | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call["function"]["hint"] = "x"
    whole, thought = t.completion(None, call), {"type": "reasoning.text", "index": 0, "format": "v1"}
    first, *rest = t.chat_chunks(whole)
    deltas = [{"reasoning_details": [thought | {"text": text}]} for text in ("One", " two")]
    chunks = [first, *(first | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas), *rest]
    whole["choices"][0]["message"]["reasoning_details"] = [thought | {"text": "One two"}]
    [plain], [streamed] = (read_call(t.on_chat("Hi", reply)).response.items for reply in (whole, chunks))
    assert plain == streamed
    assert "c2ln" in plain.extra and "One two" in plain.beside and "hint" in plain.beside


def test_fields_that_rules_ask_about_are_typed_and_not_found_in_text():
    call = t.function_call("find") | {"namespace": "shop", "async": True, "caller": {"caller_id": "call_p"}}
    lookalike = t.function_call("find") | {"note": {"namespace": "shop", "async": True, "phase": "commentary"}}
    reply = t.response(t.message("One moment") | {"phase": "commentary"}, call, lookalike)
    items = read_call(t.on_responses("Hi", reply)).response.items
    assert [(item.phase, item.namespace, item.is_async, item.caller_id) for item in items] == [
        ("commentary", None, False, None),
        (None, "shop", True, "call_p"),
        (None, None, False, None),
    ]


def test_a_generated_image_reads_the_same_from_both_protocols():
    data = "iVBORw0KGgoAAAANSUhEUg=="
    completion = t.completion("")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    completion["choices"][0]["message"]["images"] = [image]
    response = t.response({"type": "image_generation_call", "id": "ig_1", "result": data})
    for exchange in (t.on_chat("Draw", completion), t.on_responses("Draw", response)):
        (item,) = read_call(exchange).response.items
        assert [(part.kind, part.size, item.image_data(part)) for part in item.images] == [("image", 16, data)]


def test_steps_have_the_same_kinds_on_both_protocols():
    chat = t.on_chat("Hi", t.chat_chunks(t.completion("Hello", t.chat_call("find"))))
    responses = t.on_responses("Hi", t.response_events(t.response("Hello", t.function_call("find"))))
    for exchange in (chat, responses):
        kinds = dict.fromkeys(step.kind for step in read_call(exchange).stream.steps)
        assert [kind for kind in kinds if kind not in ("other", "usage", "done")] == ["text", "arguments", "end"]


def test_an_answer_keeps_its_own_protocol_on_another_route():
    call = read_call(t.on_responses("Hi", t.completion("Hello")))
    assert (call.protocol, call.response.protocol, call.response.output_text) == ("responses", "chat", "Hello")


def test_a_stream_of_an_unknown_api_keeps_its_event_types_and_its_error():
    events = [{"type": "started"}, {"type": "error", "error": {"message": "Overloaded"}}]
    call = read_call(t.exchange("/unknown", {"text": "Hi"}, events))
    assert [step.type for step in call.stream.steps] == ["started", "error"]
    assert (call.protocol, call.response.error.message) == (None, "Overloaded")
