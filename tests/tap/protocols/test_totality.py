"""The readers keep every wire value: change one, or add a field anywhere, and the model changes."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdiff.tap.protocols.read import read_call
from tests.support import generated_calls
from tests.support import native_traffic as n
from tests.support import traffic as t

NEW_VALUES = ["changed", 4711, {"changed": 1}, ["changed"]]
# These only label or number their object. A wrong one is a schema violation, which is `check`'s business.
LABELS = ("object", "index")
PNG = "data:image/png;base64,AAAA"
SCORES = [{"token": "Hi", "logprob": -0.5}]
CITATION = {"url": "https://example.com", "title": "A", "start_index": 0, "end_index": 2}

CHAT_REQUEST = {
    "model": "m",
    "stream_options": {"include_usage": True},
    "web_search_options": {"user_location": {"type": "approximate", "approximate": {"city": "Leeds"}}},
    "tools": [t.chat_tool("find"), {"type": "custom", "custom": {"name": "c", "format": {"grammar": {"syntax": "l"}}}}],
    "messages": [
        t.user(
            [
                {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
                {"type": "file", "file": {"file_id": "f", "file_data": PNG, "filename": "a.png"}},
                {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
                {"type": "hologram", "depth": 3},
            ]
        ),
        {"role": "assistant", "name": "bot", "tool_calls": [t.chat_call("find", call_id="c")]},
        {"role": "assistant", "content": "A", "reasoning": "R", "reasoning_content": "R", "audio": {"id": "a"}},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
    ],
}
RESPONSES_REQUEST = {
    "model": "m",
    "instructions": "Be brief.",
    "include": ["reasoning.encrypted_content"],
    "tools": [
        {"type": "namespace", "name": "shop", "description": "Orders", "tools": [t.tool("find")]},
        {"type": "mcp", "server_label": "docs"},
    ],
    "input": [
        t.user([{"type": "input_image", "image_url": PNG, "file_id": "f"}]),
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "S"}], "encrypted_content": "E"},
        {"type": "computer_call", "call_id": "c", "action": {"x": 1}},
        {"type": "hologram", "depth": 3},
    ],
}
COMPLETION = t.completion("Hi", t.chat_call("find"), system_fingerprint="fp")
COMPLETION["choices"][0] |= {"logprobs": {"content": SCORES}}
COMPLETION["choices"][0]["message"] |= {
    "annotations": [{"type": "url_citation", "url_citation": CITATION}],
    "audio": {"id": "a", "data": "AAAA", "transcript": "Hi", "expires_at": 1},
}
RESPONSE = t.response(
    t.message("Hi", annotations=[{"type": "url_citation"} | CITATION], logprobs=SCORES),
    {"type": "image_generation_call", "id": "i", "result": "AAAA"},
    status="incomplete",
    incomplete_details={"reason": "max_output_tokens"},
)
CACHED = {"cache_control": {"type": "ephemeral"}}
MESSAGES_REQUEST = {
    "model": "m",
    "system": [n.text_block("Be brief.") | CACHED],
    "tool_choice": {"type": "tool", "name": "find", "disable_parallel_tool_use": True},
    "output_config": {"effort": "low"},
    "tools": [n.messages_tool() | CACHED, {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}],
    "messages": [
        t.user(
            [
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                {"type": "document", "title": "A", "context": "B", "source": {"type": "url", "url": "https://a.test"}},
            ]
        ),
        n.assistant(n.thinking(), {"type": "redacted_thinking", "data": "E"}, n.tool_use()),
        t.user([{"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": [n.text_block("No")]}]),
    ],
}
MESSAGE = n.message(n.thinking(), n.text_block("Hi") | {"citations": [CITATION]}, n.tool_use(), stop_sequence="END")
GEMINI_ROUTE = "beta/models/m:generateContent"
GEMINI_REQUEST = {
    "system_instruction": {"parts": [{"text": "Be brief."}]},
    "generationConfig": {"topK": 3, "thinking_config": {"thinkingBudget": 9}},
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["find"]}},
    "tools": [*n.gemini_tools("find"), {"fileSearch": {"topK": 2}}],
    "contents": [
        n.content("user", {"fileData": {"fileUri": "gs://a", "mimeType": "video/mp4"}, "videoMetadata": {"fps": 1}}),
        n.content("model", n.function_call(signature="AAAA"), {"executableCode": {"code": "1"}}),
        n.content("user", n.function_response()),
    ],
}
GENERATED = n.generated({"text": "Hm.", "thought": True}, {"inlineData": {"data": "AAAA"}}, n.function_call())
GENERATED["candidates"][0] |= {"groundingMetadata": {"webSearchQueries": ["tea"]}, "logprobsResult": {"top": [1]}}


def edits(value, path=()):
    """Yield the path of each value, and of a new field in each object."""
    if isinstance(value, dict):
        yield (*path, "x_new")
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        if key not in LABELS:
            yield (*path, key)
            yield from edits(child, (*path, key))


def edited(body, path, value):
    holder = body = deepcopy(body)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return body


def read_request(route, body):
    return read_call(t.exchange(route, body, b"")).request


def read_response(route, body):
    response = read_call(t.exchange(route, {"model": "m"}, body)).response
    return replace(response, keys="", schema_violations=(), excerpt="")


def assert_kept(read, route, body, paths):
    """Two new values must differ from each other too: a reader that only lost the old one has kept nothing."""
    for path in paths:
        models = {read(route, edited(body, path, value)) for value in NEW_VALUES} | {read(route, body)}
        assert len(models) == len(NEW_VALUES) + 1, path


@pytest.mark.parametrize(
    ("read", "route", "body"),
    [
        (read_request, "/chat/completions", CHAT_REQUEST),
        (read_request, "/responses", RESPONSES_REQUEST),
        (read_response, "/chat/completions", COMPLETION),
        (read_response, "/responses", RESPONSE),
        (read_request, "/messages", MESSAGES_REQUEST),
        (read_response, "/messages", MESSAGE),
        (read_request, GEMINI_ROUTE, GEMINI_REQUEST),
        (read_response, GEMINI_ROUTE, GENERATED),
        (read_response, "/responses", {"error": {"message": "No", "code": "c", "inner": {"why": "w"}}}),
    ],
)
def test_every_value_of_an_unusual_body_is_kept(read, route, body):
    assert_kept(read, route, body, edits(body))


@pytest.mark.parametrize(
    ("read", "route", "bodies"),
    [
        (read_request, "/chat/completions", generated_calls.chat_requests()),
        (read_request, "/responses", generated_calls.responses_requests()),
        (read_response, "/chat/completions", generated_calls.completions()),
        (read_response, "/responses", generated_calls.responses()),
    ],
)
@settings(max_examples=10)
@given(data=st.data())
def test_every_value_of_a_generated_body_is_kept(read, route, bodies, data):
    body = data.draw(bodies)
    assert_kept(read, route, body, edits(body))


@pytest.mark.parametrize("place", [(), ("choices", 0), ("choices", 0, "delta")])
def test_an_unknown_field_of_any_chat_chunk_is_kept(place):
    chunks = t.chat_chunks(t.completion("Hello there"))
    for position in range(3):
        assert_kept(read_response, "/chat/completions", chunks, [(position, *place, "x_new")])
