"""Who wrote the value that the upstream rejected. The errors are worded as each provider words its own."""

import pytest

from tests.analysis.gateway.sides import chat, only, responses, serious, through
from tests.support import native_traffic as native
from tests.support.traffic import (
    api_error,
    assistant,
    chat_call,
    chat_output,
    chat_tool,
    completion,
    schema,
    tool,
    user,
)

REJECTED = "gateway-request-rejected"
DEVELOPER = [{"role": "developer", "content": "Be brief."}, user("Hi")]
MARKED = [user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])]


def rejected(text, status=400, **error):
    return {"reply": api_error(text, **error), "wire": {"status": status}}


def rejection(result):
    [found] = [one for one in result.findings if one.rule in (REJECTED, "upstream-failed")]
    return found


@pytest.mark.parametrize(
    "text",
    [
        "messages[0].role: unknown variant `developer`, expected one of `system`, `user`",
        "Input should be 'system' or 'user' at messages.0.role",
        "[{'type': 'literal_error', 'loc': ('body', 'messages', 0, 'typed-dict', 'role')}]",
        "Invalid role 'developer'. Use 'user'.",
        "developer is not one of ['system', 'assistant', 'user', 'tool']",
        "Unexpected message role.",
    ],
)
@pytest.mark.parametrize("client", [responses, chat])
def test_a_role_that_the_upstream_lacks_is_the_gateways_to_translate(client, text):
    message = only(through(client(DEVELOPER, **rejected(text)), chat(DEVELOPER, **rejected(text))), REJECTED)
    assert "the role developer at messages[0].role" in message


@pytest.mark.parametrize(
    ("error", "party"),
    [
        (rejected("Unknown parameter: 'user'."), "gateway"),
        (rejected("user: Extra inputs are not permitted"), "gateway"),
        (rejected("Unsupported parameter.", param="user", code="unsupported_parameter"), "gateway"),
        (rejected("Invalid 'user': string too long.", param="user", code="string_above_max_length"), "app"),
    ],
)
def test_a_field_that_the_upstream_lacks_differs_from_a_value_out_of_range(error, party):
    assert rejection(through(responses(user="ada", **error), chat(user="ada", **error))).party == party


@pytest.mark.parametrize(
    ("request_fields", "error"),
    [
        ({"temperature": 0.2}, rejected("Not with this model.", param="temperature", code="unsupported_parameter")),
        ({"temprature": 0.2}, rejected("Unknown parameter: 'temprature'.", param="temprature")),
    ],
)
def test_behind_a_plain_proxy_the_clients_choice_of_model_or_its_typo_is_the_apps(request_fields, error):
    result = through(chat(**request_fields, **error), chat(**request_fields, **error))
    assert "the client sent" in only(result, "upstream-failed", "warning")
    assert rejection(result).party == "app"


def test_a_field_of_a_part_that_a_gateway_with_aliases_forwards():
    error = rejected("messages.0.content.0.text.cache_control: Extra inputs are not permitted")
    result = through(chat(MARKED, model="alias", **error), chat(MARKED, **error))
    assert "messages[0].content[0].cache_control" in only(result, REJECTED)


def test_a_schema_keyword_that_gemini_lacks():
    text = """Unknown name "additionalProperties" at 'tools[0].function_declarations[0].parameters': Cannot find it."""
    tools = [{"functionDeclarations": [{"name": "find", "parameters": schema("id")}]}]
    upstream = native.on_gemini("Hi", native.gemini_error(text), {"status": 400}, tools=tools)
    result = through(
        chat("Hi", tools=[chat_tool("find", schema("id"))], model=native.GEMINI, **rejected(text)), upstream
    )
    assert "functionDeclarations[0].parameters.additionalProperties" in only(result, REJECTED)


def test_a_required_field_that_the_translation_left_out():
    text = "max_tokens: Field required"
    upstream = native.on_messages("Hi", native.messages_error(text), {"status": 400}, max_tokens=None)
    assert "max_tokens" in only(through(chat("Hi", model=native.CLAUDE, **rejected(text)), upstream), REJECTED)


def test_a_thinking_budget_that_the_gateway_chose_above_the_clients_limit():
    text = "`max_tokens` must be greater than `thinking.budget_tokens`."
    thinking = {"type": "enabled", "budget_tokens": 4096}
    upstream = native.on_messages("Hi", native.messages_error(text), {"status": 400}, thinking=thinking)
    client = chat("Hi", model=native.CLAUDE, max_tokens=1024, reasoning_effort="high", **rejected(text))
    assert "added thinking" in only(through(client, upstream), REJECTED)


def test_a_tools_name_in_a_plain_sentence_is_not_what_the_error_names():
    side = chat(tools=[chat_tool("read")], **rejected("Cannot read the body."))
    assert "It rejected" not in only(through(side, side), "upstream-failed", "warning")


def test_a_change_that_is_rejected_is_one_finding():
    error = rejected("temperature must be at most 1.")
    assert "from 0.5 to 2" in only(through(chat(temperature=0.5, **error), chat(temperature=2, **error)), REJECTED)


def test_a_value_that_the_gateway_gave_the_client_in_an_earlier_answer():
    call = chat_call("find")
    given = call | {"route": "eu-1"}
    history = [user("Go."), assistant(None) | {"tool_calls": [given]}, chat_output(call)]
    error = rejected("Unknown parameter.", param="messages[1].tool_calls[0].route")
    result = through(
        [chat("Go.", completion(None, given), tools=[chat_tool("find")]), chat(history, **error)],
        [chat("Go.", completion(None, call), tools=[chat_tool("find")]), chat(history, **error)],
    )
    assert "as choices[0].message.tool_calls[0].route in an earlier answer" in only(result, REJECTED)


def test_a_model_name_that_was_accepted_in_another_form():
    error = rejected("No such model.", 404, param="model")
    result = through([chat("One"), chat("Two", **error)], [chat("One", model="lab/test-model"), chat("Two", **error)])
    assert "the gateway sent lab/test-model" in only(result, REJECTED)


class TestAnErrorThatNamesNothing:
    error = rejected("Bad request.")

    def test_is_the_gateways_if_only_its_addition_differs_from_an_accepted_call(self):
        result = through([chat("One"), chat("Two", **self.error)], [chat("One"), chat("Two", route="a", **self.error)])
        assert "differs in route. The gateway added route" in only(result, REJECTED)

    def test_shows_what_differs_if_the_client_sent_it(self):
        calls = [chat("One"), chat("Two", seed=7, **self.error)]
        assert "differs in seed" in only(through(calls, calls), "upstream-failed", "warning")


@pytest.mark.parametrize(
    "error",
    [
        rejected("The maximum context length is 8 tokens. Shorten 'messages'.", code="context_length_exceeded"),
        rejected("The arguments for 'find' did not match its schema.", code="tool_use_failed"),
    ],
)
def test_an_error_that_only_mentions_a_field_is_not_about_it(error):
    result = through(responses(tools=[tool("find", strict=False)], **error), chat(tools=[chat_tool("find")], **error))
    assert serious(result) == [("upstream-failed", "warning")]
