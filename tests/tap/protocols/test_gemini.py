"""Reading Gemini calls."""

import json
import re

import pytest
from msgspec.structs import replace

from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols.read import read_call
from tests.support import native_traffic as n
from tests.support import traffic as t

THOUGHT = {"text": "Let me think about 订单.", "thought": True}
ANSWER = n.generated(
    THOUGHT,
    {"text": "I will look both up.", "thoughtSignature": "AAAA"},
    n.function_call(id="1"),
    n.function_call(id="2"),
)
REQUEST = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        n.content("user", "Look.", {"inlineData": {"mimeType": "image/png", "data": "A+/A"}}),
        n.content("model", n.function_call(signature=n.SIGNATURE)),
        n.content("user", n.function_response()),
    ],
    "tools": [*n.gemini_tools("find"), {"googleSearch": {}}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["find"]}},
    "generationConfig": {"maxOutputTokens": 9, "thinkingConfig": {"thinkingBudget": 0}},
}


def request_of(body):
    return read_call(n.on_gemini(body["contents"], n.generated("A"), **body)).request


def streamed(body, **wire):
    return read_call(n.on_gemini("Hi", body, wire, method="streamGenerateContent"))


def test_either_spelling_reads_the_same_and_keeps_its_own_paths():
    def underscored(key):
        return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key[0])

    text = re.sub(r'"\w+":', underscored, json.dumps(REQUEST)).replace("+", "-").replace("/A", "_A").replace("/d", "_d")
    camel, snake = request_of(REQUEST), request_of(json.loads(text))
    for request in (camel, snake):
        assert {setting.name: setting.meaning for setting in request.settings} == {
            "model": n.GEMINI,
            "tool_choice": {"type": "function", "name": "find"},
            "output_limit": 9,
            "thinking": {"type": "disabled"},
        }
        assert [item.kind for item in request.items] == ["message", "message", "tool_call", "tool_result"]
        assert [tool.label for tool in request.tools] == ["find", "web_search"]
        assert request.items[3].text == "Found."
    assert camel.items[1].parts[1].reference == snake.items[1].parts[1].reference
    assert camel.items[2].encrypted_digest == snake.items[2].encrypted_digest is not None
    assert camel.setting("output_limit").path == "generationConfig.maxOutputTokens"
    assert snake.setting("thinking").path == "generation_config.thinking_config.thinking_budget"
    assert snake.items[2].path_of("arguments") == "contents[1].parts[0].function_call.args"
    assert snake.items[2].path_of("encrypted_content") == "contents[1].parts[0].thought_signature"
    assert snake.tools[0].path == "tools[0].function_declarations[0]"


def test_an_openapi_schema_reads_as_json_schema():
    sent = {"type": "OBJECT", "properties": {"min_items": {"type": "ARRAY", "nullable": True, "min_items": "1"}}}
    config = {"responseMimeType": "application/json", "responseSchema": sent}
    schema = {"type": "object", "properties": {"min_items": {"type": ["array", "null"], "minItems": 1}}}
    assert request_of(REQUEST | {"generationConfig": config}).setting("output_format").meaning["schema"] == schema
    plain = request_of(REQUEST | {"generationConfig": {"responseMimeType": "application/json"}})
    assert plain.setting("output_format").meaning == {"type": "json_object"}


def test_json_sse_and_an_array_read_as_the_same_answer():
    chunks = n.gemini_chunks(ANSWER)
    crlf = b"".join(map(t.frame, chunks)).replace(b"\n", b"\r\n")
    plain = read_call(n.on_gemini("Hi", ANSWER)).response
    assert [item.kind for item in plain.items] == ["reasoning", "message", "tool_call", "tool_call"]
    assert (plain.output_text, plain.finish, plain.wire_finish) == ("I will look both up.", "tool_calls", "STOP")
    for call in (read_call(n.on_gemini("Hi", chunks)), streamed(crlf), streamed(n.as_array(chunks))):
        assert replace(call.response, keys="") == replace(plain, keys="")
        assert (call.stream.events, call.stream.framing_errors) == (len(chunks), ())


def test_an_array_gives_each_chunk_the_time_of_its_last_byte():
    body = n.as_array(n.gemini_chunks(n.generated("订单 one, two.")))
    first = body.index(b",\r\n")
    call = streamed(body, piece_sizes=[first, len(body) - first], piece_times_us=[5000, 9000])
    assert (call.first_token_ms, call.stream.steps[0].last_ms, call.stream.is_array) == (5, 9, True)


def test_an_array_that_breaks_off_anywhere_is_truncated():
    body = n.as_array(n.gemini_chunks(n.generated("Hello there, you.")))
    for end in range(body.index(b",\r\n"), body.rindex(b"}"), 7):
        call = streamed(body[:end])
        assert (outcome(call), call.response.output_text[:8]) == (Outcome.TRUNCATED, "Hello th"), end


def test_a_pasted_array_is_recognised():
    call = read_call(t.exchange("", None, n.as_array(n.gemini_chunks(ANSWER)), url=""))
    assert (call.protocol, call.response.finish) == ("gemini", "tool_calls")


def test_an_error_may_follow_the_chunks_in_any_framing():
    first, error = n.gemini_chunks(ANSWER)[0], n.gemini_error("Overloaded", 503, "UNAVAILABLE")
    bare = t.frame(first) + json.dumps(error, indent=2).encode()
    for body in (bare, t.frame(first) + t.frame(error), n.as_array([first, error])):
        call = streamed(body)
        assert (outcome(call), call.response.error.type) == (Outcome.API_ERROR, "UNAVAILABLE")
        assert not call.stream.framing_errors
    assert streamed(n.as_array([error]), status=503).response.error.type == "UNAVAILABLE"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"candidatesTokenCount": 5, "thoughtsTokenCount": 30, "totalTokenCount": 135}, (100, 35)),
        ({"candidatesTokenCount": 35, "thoughtsTokenCount": 30, "totalTokenCount": 135}, (100, 35)),
        ({"thoughtsTokenCount": 30, "cachedContentTokenCount": 60, "totalTokenCount": 130}, (100, 30)),
        ({"candidatesTokenCount": 5, "toolUsePromptTokenCount": 7, "totalTokenCount": 112}, (107, 5)),
        ({"totalTokenCount": 100}, (100, 0)),
    ],
)
def test_token_arithmetic(counts, expected):
    answer = n.generated("A", usageMetadata={"promptTokenCount": 100} | counts)
    usage = read_call(n.on_gemini("Hi", answer)).response.usage
    assert (usage.input, usage.output) == expected


def test_a_blocked_prompt_is_a_whole_answer_with_no_candidates():
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    for reply in (blocked, [blocked]):
        call = read_call(n.on_gemini("Hi", reply))
        assert (outcome(call), call.response.finish) == (Outcome.COMPLETE, "content_filter")
        assert call.response.finish_path == "promptFeedback.blockReason"


@pytest.mark.parametrize(
    ("path", "read"),
    [
        ("/v1beta1/projects/p/locations/l/publishers/google/models/g-1:generateContent", ("create", "g-1", None)),
        ("/gemini/v1beta/models/g-1%3AstreamGenerateContent?key=k", ("create", "g-1", True)),
        ("/v1beta/models/gemini/g-1:generateContent?alt=sse", ("create", "gemini/g-1", True)),
        ("/v1/projects/p/locations/l/endpoints/42:generateContent", ("create", "42", None)),
        ("/v1beta/models/g-1:countTokens", ("count", "g-1", None)),
        ("/v1beta/models/g-1:embedContent", ("other", None, None)),
        ("/v1beta/cachedContents", ("other", None, None)),
    ],
)
def test_routes(path, read):
    reply = {"name": "cachedContents/1", "usageMetadata": {"totalTokenCount": 9}}
    call = read_call(n.on_gemini("Hi", reply, {"url": f"https://a.test{path}"}))
    assert (call.operation, call.model, call.value("stream")) == read


def test_enums_may_be_numbers():
    chunks = n.gemini_chunks(n.generated("Hello there.", finish=2))
    chunks[0]["candidates"][0]["finishReason"] = 0
    tools = [{"functionDeclarations": [{"name": "find", "parameters": {"type": 6}}]}]
    method, config = "streamGenerateContent?%24alt=json%3Benum-encoding%3Dint", {"functionCallingConfig": {"mode": 2}}
    call = read_call(n.on_gemini("Hi", n.as_array(chunks), method=method, tools=tools, toolConfig=config))
    assert [step.status for step in call.stream.steps if step.status] == ["MAX_TOKENS"]
    assert (call.response.finish, call.request.setting("tool_choice").meaning) == ("length", "required")
    assert call.request.tools[0].parameters == '{"type":"object"}'
