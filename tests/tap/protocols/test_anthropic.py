"""Reading Anthropic Messages calls."""

import pytest
from anthropic.lib.streaming._messages import accumulate_event
from msgspec.structs import replace

from tapdiff.analysis.findings.outcomes import describe
from tapdiff.tap.model import EncryptedDigest
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols.read import read_call
from tests.support import native_traffic as n
from tests.support import traffic as t

CALL = n.tool_use()
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"type": "web_search_result"}]}
CITED = n.text_block("Tea is a drink.") | {
    "citations": [{"type": "web_search_result_location", "url": "https://a.test"}]
}
ANSWER = n.message(n.thinking(), {"type": "redacted_thinking", "data": "abcd"}, SEARCH, FOUND, CITED, "Ask?", CALL)


def request_of(prompt="Hi", **fields):
    return read_call(n.on_messages(prompt, n.message("Hello."), **fields)).request


def test_a_history_becomes_items_in_order_each_at_its_own_path():
    pdf = {
        "type": "document",
        "title": "A",
        "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"},
    }
    history = [
        t.user([n.text_block("Read"), pdf]),
        n.assistant(n.thinking(), n.text_block("One moment."), CALL),
        t.user([n.tool_result(CALL), n.text_block("Go on.")]),
    ]
    items = request_of(history, system=[n.text_block("Be brief.") | {"cache_control": {"type": "ephemeral"}}]).items
    assert [(item.kind, item.role, item.path) for item in items] == [
        ("message", "system", "system"),
        ("message", "user", "messages[0]"),
        ("reasoning", None, "messages[1].content[0]"),
        ("message", "assistant", "messages[1]"),
        ("tool_call", None, "messages[1].content[2]"),
        ("tool_result", None, "messages[2].content[0]"),
        ("message", "user", "messages[2]"),
    ]
    assert items[0].outside_history
    assert items[0].parts[0].extra == '{"cache_control":{"type":"ephemeral"}}'
    assert (items[1].parts[1].kind, items[1].parts[1].size, items[1].parts[1].name) == ("file", 3, "A")
    assert items[2].encrypted_digest == EncryptedDigest.of(n.SIGNATURE)
    assert items[4].call_id == items[5].call_id == CALL["id"]
    assert items[4].path_of("arguments") == "messages[1].content[2].input"


@pytest.mark.parametrize(
    ("fields", "name", "meaning"),
    [
        ({"tool_choice": {"type": "any"}}, "tool_choice", "required"),
        ({"tool_choice": {"type": "tool", "name": "find"}}, "tool_choice", {"type": "function", "name": "find"}),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, "tool_choice", "auto"),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, "parallel_tool_calls", False),
        ({"output_config": {"effort": "low"}}, "reasoning_effort", "low"),
        ({"metadata": {"user_id": "u"}}, "user", "u"),
        ({"stop_sequences": ["END"]}, "stop", ["END"]),
        *[
            (fields, "output_format", {"type": "json_schema", "strict": True, "schema": {}})
            for wanted in [{"type": "json_schema", "schema": {}}]
            for fields in ({"output_format": wanted}, {"output_config": {"format": wanted}})
        ],
    ],
)
def test_settings_have_their_neutral_meaning(fields, name, meaning):
    assert request_of(**fields).setting(name).meaning == meaning


def test_a_stream_reads_as_the_same_answer_as_json_and_as_the_sdk_builds():
    events, snapshot, buffers = n.message_events(ANSWER), None, {}
    for event in events:
        if event["type"] != "ping":
            snapshot = accumulate_event(event=event, current_snapshot=snapshot, json_bufs=buffers)
    streamed, plain, built = (
        read_call(n.on_messages("Hi", one)).response for one in (events, ANSWER, snapshot.to_dict())
    )
    assert replace(streamed, keys="") == replace(plain, keys="") == replace(built, keys="")
    assert [item.kind for item in plain.items] == ["reasoning", "reasoning", "hosted", "hosted", "message", "tool_call"]
    assert (plain.output_text, plain.finish) == ("Tea is a drink.Ask?", "tool_calls")


def test_input_tokens_include_the_cache_and_a_streams_last_counts_win():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 9}
    events = n.message_events(n.message("Hello.", usage=usage))
    events[-2]["usage"] |= {"input_tokens": 5, "cache_read_input_tokens": None}
    read = read_call(n.on_messages("Hi", events)).response.usage
    assert (read.input, read.cached, read.cache_write, read.output, read.total) == (125, 100, 20, 9, 134)


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "content_filter"),
        ("pause_turn", "incomplete"),
    ],
)
def test_stop_reasons(reason, finish):
    assert read_call(n.on_messages("Hi", n.message("A", stop_reason=reason))).response.finish == finish


def test_only_message_stop_makes_a_stream_whole():
    events = n.message_events(n.message("Hello there."))
    overloaded = n.messages_error("Overloaded", "overloaded_error")
    assert outcome(read_call(n.on_messages("Hi", events[:-1]))) is Outcome.TRUNCATED
    failed = read_call(n.on_messages("Hi", [*events[:4], overloaded]))
    assert (describe(failed), failed.response.output_text) == ("an error (overloaded_error) under HTTP 200", "Hello th")


@pytest.mark.parametrize(
    ("path", "status", "routed"),
    [
        ("/anthropic/v1/messages?beta=true", 529, ("anthropic", "create")),
        ("/v1/messages/count_tokens", 200, ("anthropic", "count")),
        ("/messages", 404, ("anthropic", "create")),
        ("/chat/completion", 404, ("chat", "create")),
        ("/channels/7/messages", 400, (None, "other")),
        ("/v1/messages/batches", 200, (None, "other")),
        ("/v1/threads/t/messages", 200, (None, "assistants")),
    ],
)
def test_routes(path, status, routed):
    call = read_call(n.on_messages("Hi", {}, {"url": f"https://a.test{path}", "status": status}))
    assert (call.protocol, call.operation) == routed


def test_on_vertex_the_model_is_in_the_url():
    url = "https://a.test/v1/projects/p/locations/l/publishers/anthropic/models/claude-x%402025:streamRawPredict"
    call = read_call(n.on_messages("Hi", n.message_events(n.message("A")), {"url": url}, model=None))
    assert (call.protocol, call.model) == ("anthropic", "claude-x@2025")
