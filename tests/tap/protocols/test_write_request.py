import pytest
from hypothesis import given

from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.strict_mode import fits_strict_mode
from tapdiff.tap.protocols.write import write_request
from tests.support import traffic as t
from tests.support.generated_calls import PDF, PICTURE, SEEDED, chat_requests, responses_requests
from tests.support.round_trip import OTHER, read_back, request_facts, rewritten_request, unreported
from tests.support.sdk_types import request_faults

REQUESTS = chat_requests().map(lambda body: ("chat", body)) | responses_requests().map(lambda body: ("responses", body))


def to_responses(*messages, **fields):
    body = {"model": "m", "messages": list(messages or [t.user("Hi")])} | fields
    return write_request(read_back(body, "chat"), "chat", "responses")


def to_chat(*items, **fields):
    body = {"model": "m", "input": list(items) or "Hi"} | fields
    return write_request(read_back(body, "responses"), "responses", "chat")


def lost(written):
    return [loss.path for loss in written.losses]


@SEEDED
@given(REQUESTS)
def test_writing_on_its_own_protocol_loses_nothing(drawn):
    protocol, body = drawn
    request = read_back(body, protocol)
    written, read = rewritten_request(request, protocol, protocol)
    assert written.losses == ()
    assert unreported(request_facts(request, protocol), request_facts(read, protocol), ()) == []
    assert unreported(request_facts(read, protocol), request_facts(request, protocol), ()) == []
    assert request_faults(written.body, protocol) == []


@SEEDED
@given(REQUESTS)
def test_there_and_back_keeps_the_meaning_or_reports_the_loss(drawn):
    source, body = drawn
    request = read_back(body, source)
    for origin in (source, OTHER[source]):
        written, read = rewritten_request(request, origin, OTHER[origin])
        assert unreported(request_facts(request, origin), request_facts(read, OTHER[origin]), written.losses) == []
        assert request_faults(written.body, OTHER[origin]) == []
        request = read


def test_the_judges_of_these_properties_can_fail():
    body = {"model": "m", "messages": [t.system("Be brief."), t.user("Hi")], "seed": 1}
    poorer = {"model": "m", "messages": [t.user("Hi")]}
    before, after = (request_facts(read_back(one, "chat"), "chat") for one in (body, poorer))
    assert [path for path, _ in unreported(before, after, ())] == ["messages[0].content", "seed"]
    assert request_faults({"input": "Hi", "max_tokens": 1}, "responses") == ["body.max_tokens: unknown"]
    assert request_faults({"input": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]}, "responses")


def test_a_whole_chat_request_as_responses():
    call = t.chat_call("track", call_id="call_1")
    written = to_responses(
        t.system("Be brief."),
        t.user([{"type": "text", "text": "This?"}, {"type": "image_url", "image_url": {"url": PICTURE}}]),
        t.assistant(None) | {"tool_calls": [call]},
        t.chat_output(call),
        tools=[t.chat_tool("track")],
        max_tokens=50,
        response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": t.schema("id")}},
        stream=True,
        stream_options={"include_usage": True},
        n=1,
    )
    assert written.losses == ()
    assert written.body == {
        "model": "m",
        "instructions": "Be brief.",
        "input": [
            t.user(
                [
                    {"type": "input_text", "text": "This?"},
                    {"type": "input_image", "image_url": PICTURE, "detail": "auto"},
                ]
            ),
            {"type": "function_call", "call_id": "call_1", "name": "track", "arguments": '{"id":"7"}'},
            {"type": "function_call_output", "call_id": "call_1", "output": "done"},
        ],
        "tools": [t.tool("track", strict=False)],
        "max_output_tokens": 50,
        "text": {"format": {"type": "json_schema", "name": "r", "schema": t.schema("id"), "strict": False}},
        "stream": True,
        "store": False,
    }


def test_what_responses_lacks_is_reported():
    written = to_responses(t.user("Hi") | {"name": "ann"}, seed=1, stop="x", n=2, top_k=3, max_tokens=5)
    assert lost(written) == ["messages[0].name", "seed", "stop", "n", "top_k", "max_tokens"]
    assert written.body == {"model": "m", "input": [t.user("Hi")], "max_output_tokens": 16, "store": False}


def test_responses_defaults_are_spelt_out_on_chat():
    written = to_chat(tools=[t.tool("tight"), t.tool("loose", t.schema("id", note="string"))], stream=True)
    assert [tool["function"]["strict"] for tool in written.body["tools"]] == [True, False]
    assert lost(written) == ["tools[1].strict"]
    assert (written.body["store"], written.body["stream_options"]) == (True, {"include_usage": True})


@pytest.mark.parametrize("fields", [{"response_format": {"type": "json_object"}}, {"messages": [t.system("JSON.")]}])
def test_the_system_prompt_stays_in_the_input_where_responses_needs_it_there(fields):
    body = to_responses(t.system("JSON."), t.user("Hi"), **fields).body
    assert "instructions" not in body
    assert body["input"][0] == t.system("JSON.")


def test_chat_gets_no_tool_options_without_tools():
    written = to_chat(tools=[{"type": "image_generation"}], tool_choice="required", parallel_tool_calls=True)
    assert written.body.keys() == {"model", "messages", "store"}
    assert lost(written) == ["tools[0]", "tool_choice"]


def test_legacy_functions_become_tools_with_matching_ids():
    body = to_responses(
        t.user("Hi"),
        t.assistant(None) | {"function_call": {"name": "track", "arguments": "{}"}},
        {"role": "function", "name": "track", "content": "done"},
        functions=[{"name": "track", "parameters": t.schema("id")}],
        function_call={"name": "track"},
    ).body
    assert body["input"][1]["call_id"] == body["input"][2]["call_id"]
    assert (body["tools"], body["tool_choice"]) == (
        [t.tool("track", strict=False)],
        {"type": "function", "name": "track"},
    )


@pytest.mark.parametrize("between", [[t.message("One moment.")], [t.message("One moment."), t.message("Or two.")]])
def test_results_follow_their_calls_on_chat(between):
    first, second = t.function_call("track"), t.function_call("track")
    items = [t.user("Hi"), first, *between, second, t.function_output(second), t.function_output(first)]
    waiting = set()
    for message in to_chat(*items).body["messages"]:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = {call["id"] for call in message.get("tool_calls", ())}
    assert not waiting


def test_inline_data_that_was_not_restored_is_a_loss_and_never_its_digest():
    body = {"messages": [t.user([{"type": "file", "file": {"file_data": PDF}}])]}
    written = write_request(adapter("chat").read_request(body), "chat", "responses")
    assert lost(written) == ["messages[0].content[0]"]
    assert "sha256" not in str(written.body)


def test_responses_own_tools_and_items_are_written_as_they_were_sent():
    tools = [
        {"type": "mcp", "server_label": "shop", "server_url": "https://example.test", "allowed_tools": []},
        {"type": "namespace", "name": "crm", "description": "Customers", "tools": [t.tool("find", strict=True)]},
    ]
    click = {"type": "computer_call", "call_id": "c", "action": {"type": "wait"}, "pending_safety_checks": []}
    body = {"model": "m", "input": [click], "tools": tools}
    assert write_request(read_back(body, "responses"), "responses", "responses") == (body, ())


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (t.schema("id"), True),
        (t.schema("id", note="string"), False),
        ({"type": "object", "properties": {}}, False),
        (t.schema() | {"properties": {"a": {"type": "array", "items": {"type": "object"}}}, "required": ["a"]}, False),
        (t.schema() | {"properties": {"a": {}}, "required": ["a"]}, False),
    ],
)
def test_strict_schemas(schema, strict):
    assert fits_strict_mode(schema) is strict


def test_chat_gets_metadata_only_where_it_stores():
    kept, unstored = to_chat(metadata={"team": "a"}), to_chat(metadata={"team": "a"}, store=False)
    assert (kept.body["metadata"], kept.body["store"], lost(kept)) == ({"team": "a"}, True, [])
    assert ("metadata" in unstored.body, unstored.body["store"], lost(unstored)) == (False, False, ["metadata"])


def test_unknown_fields_around_a_tool_call_are_reported():
    call = t.chat_call("track")
    call["function"]["hint"] = 1
    written = to_responses(t.user("Hi"), t.assistant(None) | {"tool_calls": [call], "signature": "sealed"})
    assert lost(written) == ["messages[1].tool_calls[0].function.hint", "messages[1].signature"]
