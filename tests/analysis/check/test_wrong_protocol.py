from tests.support.judging import Case, each, refused, verdicts
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    chat_tool,
    completion,
    function_call,
    function_output,
    on_chat,
    on_responses,
    response,
    schema,
    tool,
    user,
)

SCHEMA = {"name": "order", "schema": schema("id"), "strict": True}
IMAGE = "https://images.test/cat.png"
INLINE = "data:image/png;base64," + "QUJD" * 50
CALL = chat_call("look_up")


def asks(asked="Hi", **request):
    return on_responses(asked, response('{"id": "7"}'), **request)


def chats(asked="Hi", **request):
    return on_chat(asked, completion('{"id": "7"}'), **request)


def returns(output):
    call = function_call("draw")
    return asks([user("Hi"), call, function_output(call, output)])


@each(
    Case(
        "warning chat-field-on-responses",
        "max_tokens|max_output_tokens",
        asks(max_tokens=50),
        asks(max_output_tokens=50),
    ),
    Case("error chat-field-on-responses", "ignored it", asks(max_tokens=2), asks(top_k=2)),
    Case("error chat-field-on-responses", "refused|seed", refused(seed=1, error={"param": "seed"}), asks()),
    Case("error chat-field-on-responses", "messages|input", asks(None, messages=[user("Hi")]), asks([user("Hi")])),
    Case("error chat-field-on-responses", "one answer", asks(n=3), asks()),
    Case("note chat-field-on-responses", "has n", asks(n=1), asks()),
    Case(
        "error chat-field-on-responses",
        "response_format|text.format",
        on_responses("Hi", response("Prose."), response_format={"type": "json_object"}),
        asks(text={"format": {"type": "json_object"}}),
    ),
    Case("warning responses-field-on-chat", "instructions|system message", chats(instructions="Be brief."), chats()),
    Case("error responses-field-on-chat", "previous_response_id", chats(previous_response_id="resp_1"), chats()),
    Case(
        "note responses-field-on-chat",
        "reasoning_effort",
        chats(reasoning={"effort": "low"}),
        chats(reasoning_effort="low"),
    ),
    Case(
        "error nesting-of-other-protocol",
        "tools[0]|function",
        refused(tools=[chat_tool("a")], error={"param": "tools[0].name"}),
        chats(tools=[chat_tool("a")]),
    ),
    Case("warning nesting-of-other-protocol", "Chat needs", chats(tools=[tool("a")]), chats(functions=[{"name": "a"}])),
    Case(
        "warning nesting-of-other-protocol",
        "text.format|json_schema",
        asks(text={"format": {"type": "json_schema", "json_schema": SCHEMA}}),
        asks(text={"format": {"type": "json_schema", **SCHEMA}}),
    ),
    Case(
        "warning content-part-of-other-protocol",
        "image_url|input_image",
        asks([user([{"type": "image_url", "image_url": {"url": IMAGE}}])]),
        asks([user([{"type": "input_image", "image_url": IMAGE}])]),
    ),
    Case(
        "error content-part-of-other-protocol",
        "input_text|output_text",
        refused([user("Hi"), assistant([{"type": "input_text", "text": "Yes?"}]), user("Well")]),
        asks([user("Hi"), assistant([{"type": "output_text", "text": "Yes?"}]), user("Well")]),
    ),
    Case(
        "warning content-part-of-other-protocol",
        "input_text",
        chats([user([{"type": "input_text", "text": "Hi"}])]),
        chats([user([{"type": "text", "text": "Hi"}])]),
    ),
    Case(
        "error tool-turn-of-other-protocol",
        "tool_calls|function_call_output",
        refused([user("Hi"), assistant(None) | {"tool_calls": [CALL]}, chat_output(CALL)]),
        chats([user("Hi"), assistant(None) | {"tool_calls": [CALL]}, chat_output(CALL)]),
    ),
    Case(
        "warning tool-turn-of-other-protocol",
        "function_call_output",
        chats([user("Hi"), function_output(function_call("a"))]),
        chats(),
    ),
    Case(
        "warning content-sent-as-string",
        "input[2].output|base64 image/png|input_image",
        returns(INLINE),
        returns([{"type": "input_image", "image_url": INLINE}]),
    ),
    Case("warning content-sent-as-string", "[object Object]", returns("[object Object]"), returns("{}")),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_habit_is_not_blamed_for_a_refusal_over_something_else():
    call = refused(seed=1, temperature=9, error={"param": "temperature"})
    assert verdicts(call) == ["error request-rejected", "warning chat-field-on-responses"]
