import pytest

from tests.analysis.gateway.sides import chat, only, responses, serious, through
from tests.support.traffic import chat_call, chat_tool, completion, function_call, holding, response, schema, tool

ORDER = schema("id", note="string")


def offered(sent, forwarded, **options):
    return through(responses(tools=sent), chat(tools=forwarded), **options)


def test_no_name_is_hidden_by_a_long_list():
    names = [f"tool_{n}_x" for n in range(40)]
    calls = [responses(f"Question {n}", tools=[tool(name) for name in names[n::2]]) for n in (0, 1)]
    message = only(through(calls, [chat("Question 0"), chat("Question 1")]), "gateway-dropped-tool")
    assert all(name in message for name in names)


def test_a_hosted_tool_has_no_form_in_chat():
    message = only(offered([{"type": "file_search", "vector_store_ids": ["vs_1"]}], None), "gateway-dropped-tool")
    assert "file_search" in message
    assert "Chat has no equivalent" in message


def test_web_search_has_one():
    assert through(responses(tools=[{"type": "web_search"}]), chat(web_search_options={})).findings == []


@pytest.mark.parametrize(
    ("schema_upstream", "found"),
    [
        (ORDER | {"$schema": "draft", "title": "Order"}, []),
        (ORDER | {"required": ["id", "note"]}, [("gateway-changed-tool", "error")]),
        (ORDER | {"properties": {"id": {"type": "string"}}}, [("gateway-dropped-tool", "error")]),
        (ORDER | {"additionalProperties": None}, [("gateway-dropped-tool", "warning")]),
    ],
)
def test_a_schema_is_compared_by_what_it_allows(schema_upstream, found):
    assert serious(offered([tool("get", ORDER, strict=False)], [chat_tool("get", schema_upstream)])) == found


def test_a_property_named_like_a_keyword_matters():
    result = offered([tool("get", schema("id", title="string"), strict=False)], [chat_tool("get", schema("id"))])
    assert "tools[0].parameters.properties.title of the tool get" in only(result, "gateway-dropped-tool")


@pytest.mark.parametrize(
    ("sent", "forwarded", "found"),
    [
        (True, True, []),
        (False, None, []),
        (None, True, []),
        (True, None, [("gateway-dropped-tool", "error")]),
        (None, None, [("gateway-changed-tool", "warning")]),
    ],
)
def test_strict_is_compared_by_meaning(sent, forwarded, found):
    assert serious(offered([tool("get", strict=sent)], [chat_tool("get", strict=forwarded)])) == found


def test_an_omitted_strict_turns_on_at_responses():
    result = through(chat(tools=[chat_tool("get", ORDER)]), responses(tools=[tool("get", ORDER)]))
    assert "tools[0].function.strict" in only(result, "gateway-changed-tool", "warning")


def test_one_field_of_all_tools_can_be_ignored():
    assert offered([tool("get", strict=True)], [chat_tool("get")], ignore_fields=("tools[*].strict",)).findings == []


def test_a_tool_left_in_the_other_protocols_shape():
    assert "shape" in only(offered([tool("get", strict=True)], [tool("get", strict=True)]), "gateway-changed-tool")


def test_a_flattened_namespace_must_be_undone_in_the_answer():
    def called(name):
        namespace = {"type": "namespace", "name": "shop", "tools": [tool("get", strict=True)]}
        call = function_call(name, call_id="call_1") | {"namespace": "shop"}
        client = responses(reply=response(call), tools=[namespace])
        reply = completion(None, chat_call("shop__get", call_id="call_1"))
        return through(client, chat(reply=reply, tools=[chat_tool("shop__get", strict=True)]))

    assert serious(called("get")) == []
    assert "shop__get" in only(called("shop__get"), "gateway-changed-output")


def test_properties_that_were_sorted():
    sent, forwarded = schema("reason", "answer"), schema("answer", "reason")
    result = offered([tool("get", sent, strict=False)], [chat_tool("get", forwarded)])
    assert "reordered" in only(result, "gateway-changed-tool", "warning")


def test_a_secret_is_compared_by_presence():
    def offering(secret):
        return responses(tools=[{"type": "mcp", "server_label": "shop", "authorization": secret}])

    assert through(offering("one"), offering("another")).findings == []
    assert "authorization" in only(through(offering("one"), offering(None)), "gateway-dropped-tool")


def test_an_omitted_strict_is_harmless_where_it_binds_no_more_or_stays_off():
    assert serious(through(chat(tools=[chat_tool("get")]), responses(tools=[tool("get")]))) == []
    lax = responses(
        reply=response("Hello there.", tools=[tool("get", ORDER, strict=False)]), tools=[tool("get", ORDER)]
    )
    assert serious(through(chat(tools=[chat_tool("get", ORDER)]), lax)) == []


UNIT = {"type": "string", "enum": ["kg"]}
REFERRING = holding({"$ref": "#/$defs/Unit"}, **{"$defs": {"Unit": UNIT}})
RECURSIVE = holding({"$ref": "#"})


@pytest.mark.parametrize(
    ("sent", "forwarded", "same"),
    [
        (REFERRING, holding(UNIT), True),
        (REFERRING, holding({"type": "string"}), False),
        (REFERRING, holding({"$ref": "#/$defs/Unit"}), False),
        (RECURSIVE, holding(RECURSIVE), True),
        (*(REFERRING | {"$defs": {"Unit": {"$ref": "#/$defs/B"}, "B": one}} for one in (UNIT, {})), False),
        (holding({"type": ["string", "null"]}), holding({"anyOf": [{"type": "null"}, {"type": "string"}]}), True),
        (holding({"type": ["string", "null"]}), holding({"type": "string"}), False),
        (holding({"type": "string", "const": "kg"}, additionalProperties=True), holding(UNIT), True),
    ],
)
def test_a_schema_may_be_written_another_way(sent, forwarded, same):
    assert through(*(chat(tools=[chat_tool("get", one)]) for one in (sent, forwarded))).passed == same
    formats = ({"type": "json_schema", "json_schema": {"name": "a", "schema": one}} for one in (sent, forwarded))
    assert through(*(chat(response_format=one) for one in formats)).passed == same
