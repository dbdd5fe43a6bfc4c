import json

from tests.support.judging import Case, each, findings, verdicts
from tests.support.traffic import (
    chat_call,
    chat_tool,
    chat_usage,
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

CALL = function_call("look_up", call_id="call_0")
OTHER = function_call("look_up", '{"id":"8"}')


CUSTOM = {"type": "custom", "name": "look_up"}
NAMESPACE = {"type": "namespace", "name": "orders", "tools": [tool("look_up")]}


def searches(times):
    ran = [{"type": "web_search_call", "id": f"ws_{n}", "status": "completed"} for n in range(times)]
    return makes(*ran, "Found.", declared={"type": "web_search"}, max_tool_calls=1)


def makes(*output, declared=None, echoed=None, **request):
    declared = declared or tool("look_up")
    echo = {"tools": [echoed or declared]} | request
    return on_responses("Hi", response(*output, **echo), tools=[declared], **request)


def with_arguments(arguments, **declared):
    return makes(function_call("look_up", arguments), declared=tool("look_up", **declared))


def chat_makes(*calls, finish, **request):
    return on_chat("Hi", completion("Here.", *calls, finish=finish), tools=[chat_tool("look_up")], **request)


def says_on_chat(finish="stop", **fields):
    reply = completion(finish=finish, usage=chat_usage(reasoning=3))
    reply["choices"][0]["message"] |= fields
    return on_chat("Hi", reply, tools=[chat_tool("look_up")])


def then(call):
    tools = [tool("look_up")]
    return [
        makes(CALL),
        on_responses([user("Hi"), CALL, function_output(CALL)], response(call, tools=tools), tools=tools),
    ]


def fails(verdict, words, call):
    return Case(verdict, words, call, makes(CALL))


@each(
    fails("error tool-call-incomplete", "call_id", makes(CALL | {"call_id": ""})),
    fails("error tool-call-incomplete", "duplicate call_id", makes(CALL, function_call("look_up", call_id="call_0"))),
    Case(
        "warning tool-call-id-reused",
        "#1",
        then(function_call("look_up", call_id="call_0")),
        then(function_call("look_up")),
    ),
    fails("error undeclared-tool-called", "refund|look_up", makes(function_call("refund"))),
    fails("error tool-arguments-not-json", "look_up|not valid JSON", with_arguments('{"id": ')),
    fails("error tool-arguments-not-json", "in a row", with_arguments('{"id":"1"}{"id":"2"}')),
    fails("error tool-arguments-not-json", "encoded twice", with_arguments(json.dumps('{"id":"1"}'))),
    fails("warning tool-arguments-not-json", "empty", with_arguments("", parameters=schema(id="string"))),
    fails("error tool-arguments-break-schema", "strict|$.id", with_arguments('{"id":7}', strict=True)),
    fails(
        "error tool-arguments-break-schema",
        "strict",
        makes(function_call("look_up", "{}"), echoed=tool("look_up", strict=True)),
    ),
    fails("warning tool-arguments-break-schema", 'required property "id"', with_arguments("{}")),
    Case(
        "error tool-choice-ignored",
        "required",
        makes("No.", tool_choice="required"),
        makes(CALL, tool_choice="required"),
    ),
    Case("error tool-choice-ignored", "none", makes(CALL, tool_choice="none"), makes("No.", tool_choice="none")),
    Case(
        "error tool-choice-ignored",
        "names look_up",
        chat_makes(finish="stop", tool_choice={"type": "function", "function": {"name": "look_up"}}),
        chat_makes(
            chat_call("look_up"), finish="stop", tool_choice={"type": "function", "function": {"name": "look_up"}}
        ),
    ),
    fails(
        "error tool-choice-ignored",
        "parallel_tool_calls",
        makes(CALL, OTHER, parallel_tool_calls=False),
    ),
    Case(
        "error tool-call-left-in-text",
        "look_up|<tool_call>",
        makes('<tool_call>{"name": "look_up"}'),
        makes("I can use look_up."),
    ),
    fails("error tool-call-left-in-text", "JSON", makes('{"name": "look_up", "arguments": {}}')),
    Case("error finish-reason-wrong", "no tool call", chat_makes(finish="tool_calls"), chat_makes(finish="stop")),
    Case(
        "warning finish-reason-wrong",
        "stop",
        chat_makes(chat_call("look_up"), finish="stop"),
        chat_makes(chat_call("look_up"), finish="tool_calls"),
    ),
    Case("warning tool-call-repeated", "look_up", makes(CALL, function_call("look_up")), makes(CALL, OTHER)),
    Case(
        "error tool-call-in-wrong-form",
        "custom_tool_call|function_call",
        makes(CALL, declared=CUSTOM),
        makes({"type": "custom_tool_call", "call_id": "call_0", "name": "look_up", "input": "7"}, declared=CUSTOM),
    ),
    Case(
        "warning tool-call-in-wrong-form",
        "namespace orders",
        makes(CALL, declared=NAMESPACE),
        makes(CALL | {"namespace": "orders"}, declared=NAMESPACE),
    ),
    Case("warning tool-choice-ignored", "max_tool_calls is 1|3 calls", searches(3), searches(1)),
    Case("note tool-choice-ignored", "max_tool_calls", searches(2), searches(1)),
    Case(
        "error tool-choice-ignored",
        "names web_search",
        makes("From memory.", declared={"type": "web_search"}, tool_choice={"type": "web_search"}),
        makes(
            {"type": "web_search_call", "id": "ws_1"},
            "Found.",
            declared={"type": "web_search"},
            tool_choice={"type": "web_search"},
        ),
    ),
    Case("error tool-call-left-in-text", "as code", makes('[look_up(id="7")]'), makes("Try look_up(id=7).")),
    fails("warning tool-call-left-in-text", "as well as", makes('<tool_call>{"name":"look_up"}', CALL)),
    fails(
        "warning tool-call-left-in-text", "in the reasoning", says_on_chat(reasoning='So <tool_call>{"name":"look_up"}')
    ),
    fails(
        "error tool-call-in-wrong-form",
        "not in tool_calls",
        says_on_chat("function_call", function_call=chat_call("look_up")["function"]),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_blank_legacy_function_call_is_no_call():
    reply = completion("Four.")
    reply["choices"][0]["message"]["function_call"] = {"name": "", "arguments": ""}
    assert verdicts(on_chat("Hi", reply)) == []


def test_calls_that_the_server_answers_itself_do_not_count_against_the_apps_settings():
    search = [{"type": "tool_search_call", "arguments": {}}, {"type": "tool_search_output", "tools": []}]
    shell = [{"type": "shell_call", "call_id": "call_s"}, {"type": "shell_call_output", "call_id": "call_s"}]
    forced = {"type": "function", "name": "look_up"}
    assert verdicts(makes(*search, *shell, CALL, parallel_tool_calls=False, tool_choice=forced)) == []


def test_arguments_that_fit_the_apps_own_schema_need_not_fit_the_echoed_one():
    own, rewritten = tool("look_up", schema("id", note="string")), tool("look_up", schema("id", "note"), strict=True)
    assert verdicts(makes(CALL, declared=own, echoed=rewritten)) == []


def test_what_only_a_parser_does_to_a_call_is_laid_at_the_server():
    def blamed(name, arguments):
        return [finding.party for finding in findings(makes(function_call(name, arguments)))]

    assert blamed("look_up<|channel|>commentary", "{}") == blamed("look_up", '{}{"id":"7"}') == ["server"]
    assert blamed("search", "{}") == blamed("look_up", "{id: 7}") == ["model"]
