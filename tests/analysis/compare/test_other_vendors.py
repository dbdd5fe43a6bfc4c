"""`compare` between OpenAI's protocols, Anthropic Messages and Gemini."""

from itertools import permutations

import pytest

from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.comparing import compared

QUESTION, ANSWER = "Where is order 7?", "Order 7 is in Leeds."
DECLARATION = {"name": "find", "description": "Finds it."}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def on_chat(**fields):
    call = t.chat_call("find", '{"id": "7"}')
    request = {
        "model": "m",
        "max_tokens": 1024,
        "tools": [{"type": "function", "function": DECLARATION | {"parameters": SCHEMA}}],
    }
    first = [t.system("Be brief."), t.user(QUESTION)]
    second = [*first, {"role": "assistant", "tool_calls": [call]}, t.chat_output(call, "Found.")]
    replies = t.completion(None, call, model="m"), t.completion(ANSWER, model="m")
    return [t.on_chat(*turn, **request | fields) for turn in zip((first, second), replies, strict=True)]


def on_messages(**fields):
    call = n.tool_use()
    request = {"model": "m", "system": "Be brief.", "tools": [DECLARATION | {"input_schema": SCHEMA}]}
    second = [t.user(QUESTION), n.assistant(call), t.user([n.tool_result(call)])]
    replies = n.message(call, model="m"), n.message(ANSWER, model="m")
    return [n.on_messages(*turn, **request | fields) for turn in zip((QUESTION, second), replies, strict=True)]


def on_gemini(**config):
    call, wire = n.function_call(), {"url": f"{n.GEMINI_BASE}/models/m:generateContent"}
    request = {
        "systemInstruction": n.content("user", "Be brief."),
        "tools": n.gemini_tools("find"),
        "generationConfig": {"maxOutputTokens": 1024} | config,
    }
    second = [n.content("user", QUESTION), n.content("model", call), n.content("user", n.function_response())]
    replies = n.generated(call, modelVersion="m"), n.generated(ANSWER, modelVersion="m")
    return [n.on_gemini(*turn, wire, **request) for turn in zip((QUESTION, second), replies, strict=True)]


def serious(before, after):
    return [finding for finding in compared(before, after).findings if finding.at_least("warning")]


@pytest.mark.parametrize(("before", "after"), list(permutations([on_chat, on_messages, on_gemini], 2)))
def test_a_faithful_move_is_quiet(before, after):
    assert [finding.message for finding in serious(before(), after())] == []


def test_a_limit_that_messages_requires_is_a_warning():
    [finding] = serious(on_chat(max_tokens=None), on_messages())
    assert (finding.severity, finding.rule) == ("warning", "parameter-changed")
    assert "Messages requires it" in finding.message


def test_a_change_is_shown_at_each_sides_own_path():
    budget = {"type": "enabled", "budget_tokens": 2000}
    [finding] = serious(on_messages(thinking=budget), on_gemini(thinking_config={"thinking_budget": 500}))
    paths = ["thinking.budget_tokens", "generationConfig.thinking_config.thinking_budget"]
    assert [evidence.path for evidence in finding.evidence] == paths

    loose = [DECLARATION | {"input_schema": SCHEMA | {"required": []}}]
    [finding] = serious(on_gemini(), on_messages(tools=loose))
    paths = ["tools[0].functionDeclarations[0].parameters.required", "tools[0].input_schema.required"]
    assert [evidence.path for evidence in finding.evidence] == paths


@pytest.mark.parametrize("ids", [False, True], ids=["no ids", "ids that the app made up"])
def test_results_of_calls_without_ids_are_matched_by_name_and_order(ids):
    def run(*texts):
        calls = [n.function_call(id="1"), n.function_call(id="2")]
        replayed = [
            {key: fields | {"id": f"c{k}"} if ids else fields}
            for k, call in enumerate(calls)
            for key, fields in call.items()
        ]
        results = [n.function_response(text=text) for text in texts]
        for k, result in enumerate(results if ids else ()):
            result["functionResponse"]["id"] = f"c{k}"
        history = [n.content("user", QUESTION), n.content("model", *replayed), n.content("user", *results)]
        tools = n.gemini_tools("find")
        return [
            n.on_gemini(QUESTION, n.generated(*calls), tools=tools),
            n.on_gemini(history, n.generated(ANSWER), tools=tools),
        ]

    assert serious(run("Leeds", "York"), run("Leeds", "York")) == []
    [finding] = serious(run("Leeds", "York"), run("York", "Leeds"))
    assert (finding.rule, finding.severity, finding.cause) == ("tool-result-changed", "error", "swapped")


def rules_of(before, after):
    return {finding.rule for finding in compared(before, after).findings}


@pytest.mark.parametrize(("level", "is_same"), [("high", True), ("low", False)])
def test_the_same_thinking_in_another_vendors_fields_is_no_change(level, is_same):
    adaptive = on_messages(thinking={"type": "adaptive"}, output_config={"effort": "high"})
    for other in (on_gemini(thinkingConfig={"thinkingLevel": level}), on_chat(reasoning_effort=level)):
        assert compared(adaptive, other).passed is compared(other, adaptive).passed is is_same
        assert (not rules_of(adaptive, other) | rules_of(other, adaptive)) is is_same


def test_thinking_that_is_lost_on_the_way_to_another_vendor_is_reported():
    assert "parameter-lost" in rules_of(on_messages(thinking={"type": "adaptive"}), on_gemini())


def test_a_format_needs_no_name_where_the_protocol_has_none():
    named = {"type": "json_schema", "json_schema": {"name": "order", "strict": True, "schema": SCHEMA}}
    unnamed = {"format": {"type": "json_schema", "schema": SCHEMA}}
    assert "output-format-changed" not in rules_of(on_chat(response_format=named), on_messages(output_config=unnamed))


def test_a_reasoning_count_is_missed_only_where_the_protocol_always_has_one():
    before = t.on_chat(QUESTION, t.completion(ANSWER, usage=t.chat_usage(40, 12, reasoning=4)))
    assert "usage-lost" not in rules_of(before, n.on_messages(QUESTION, n.message(ANSWER)))
    usage = {"prompt_tokens": 40, "completion_tokens": 12, "total_tokens": 52}
    assert "usage-lost" in rules_of(before, t.on_chat(QUESTION, t.completion(ANSWER, usage=usage)))
