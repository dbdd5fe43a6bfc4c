"""Parameters and tools."""

import pytest

from tapdiff.analysis.report.sharing import shared
from tests.support import traffic as t
from tests.support.comparing import compared, finding, serious, shown, verdict

SCHEMA = t.schema("id", "name")
FORMAT = {"name": "order", "schema": SCHEMA, "strict": True}
CHAT_FORMAT = {"response_format": {"type": "json_schema", "json_schema": FORMAT}}
TWO = {"tools": [t.chat_tool("a"), t.chat_tool("b")]}, {"tools": [t.tool("b", strict=False), t.tool("a", strict=False)]}
ANSWER = '{"id": "7", "name": "x"}'


def runs(chat, responses, **echo):
    return (
        t.on_chat("Hi", t.completion(ANSWER), **chat),
        t.on_responses("Hi", t.response(ANSWER, **echo), **{"store": False} | responses),
    )


def text_format(**changes):
    return {"text": {"format": {"type": "json_schema"} | FORMAT | changes}}


@pytest.mark.parametrize(
    ("chat", "responses"),
    [
        ({"max_tokens": 50}, {"max_output_tokens": 50}),
        (
            {"reasoning_effort": "low", "verbosity": "low"},
            {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}},
        ),
        ({"temperature": 1.0, "n": 1, "stop": None, "presence_penalty": 0}, {"top_p": 1, "truncation": "disabled"}),
        ({"logprobs": True}, {"include": ["message.output_text.logprobs", "reasoning.encrypted_content"]}),
        ({"user": "u1"}, {"safety_identifier": "u1"}),
        ({"top_k": 4}, {"top_k": 4}),
        ({"model": "gpt-x"}, {"model": "openai/gpt-x-2026-01-01"}),
        (CHAT_FORMAT, text_format(schema=SCHEMA | {"required": ["name", "id"], "title": "Order"})),
        ({"web_search_options": {}}, {"tools": [{"type": "web_search_preview", "search_context_size": "medium"}]}),
        ({"functions": [{"name": "a", "parameters": t.schema("id")}]}, {"tools": [t.tool("a", strict=False)]}),
        (
            TWO[0] | {"tool_choice": {"type": "function", "function": {"name": "a"}}},
            TWO[1] | {"tool_choice": {"type": "function", "name": "a"}},
        ),
        (
            TWO[0] | {"tool_choice": "auto"},
            TWO[1]
            | {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "a"}, {"name": "b"}]}},
        ),
    ],
)
def test_a_renamed_or_moved_field_is_no_difference(chat, responses):
    before, after = runs(chat, responses)
    found = compared(before, after).findings + compared(after, before).findings
    assert [f.rule for f in found if f.status == "new" and f.severity != "note" and f.party == "app"] == []


@pytest.mark.parametrize(
    ("chat", "responses", "rule", "severity", "paths"),
    [
        ({"max_tokens": 50}, {}, "parameter-lost", "error", ["max_tokens", "max_output_tokens"]),
        ({"reasoning_effort": "low"}, {}, "parameter-lost", "error", ["reasoning_effort", "reasoning.effort"]),
        *(({name: 1}, {}, "parameter-lost", "warning", [name] * 2) for name in ("seed", "frequency_penalty", "top_k")),
        ({"stop": "END"}, {}, "parameter-lost", "warning", ["stop"] * 2),
        (TWO[0] | {"tool_choice": "none"}, TWO[1], "parameter-lost", "error", ["tool_choice"] * 2),
        (TWO[0] | {"parallel_tool_calls": False}, TWO[1], "parameter-lost", "error", ["parallel_tool_calls"] * 2),
        ({"temperature": 0}, {"temperature": 0.7}, "parameter-changed", "error", ["temperature"] * 2),
        ({}, {"truncation": "auto"}, "parameter-changed", "warning", ["truncation"] * 2),
        ({}, {"model": "other"}, "model-changed", "warning", ["model"] * 2),
        ({"n": 3}, {}, "choices-changed", "warning", ["n"] * 2),
        (CHAT_FORMAT, {}, "output-format-changed", "error", ["response_format", "text.format"]),
        (
            CHAT_FORMAT,
            text_format(strict=False),
            "output-format-changed",
            "error",
            ["response_format.json_schema.strict", "text.format.strict"],
        ),
        (TWO[0], {"tools": TWO[1]["tools"][:1]}, "tool-lost", "error", ["tools[0]", "tools"]),
        (TWO[0], {}, "tool-lost", "error", ["tools[0]", "tools"]),
        ({"web_search_options": {}}, {}, "tool-lost", "error", ["web_search_options", "tools"]),
        ({"tools": TWO[0]["tools"][:1]}, TWO[1], "tool-added", "error", ["tools", "tools[0]"]),
        (
            {"tools": [t.chat_tool("a", description="Finds.")]},
            {"tools": [t.tool("a", strict=False)]},
            "tool-changed",
            "error",
            ["tools[0].function.description", "tools[0].description"],
        ),
        (
            {"tools": [t.chat_tool("a", t.schema("id", title="string"))]},
            {"tools": [t.tool("a", strict=False)]},
            "tool-changed",
            "error",
            ["tools[0].function.parameters.properties.title", "tools[0].parameters.properties.title"],
        ),
        (
            {"tools": [t.chat_tool("a", strict=True)]},
            {"tools": [t.tool("a", strict=False)]},
            "tool-strictness-changed",
            "error",
            ["tools[0].function.strict", "tools[0].strict"],
        ),
        ({"store": True}, {"store": False}, "storage-changed", "warning", ["store"] * 2),
    ],
)
def test_a_difference_is_shown_under_both_sides_own_names(chat, responses, rule, severity, paths):
    result = compared(*runs(chat, responses, store=False))
    assert serious(result) == {rule: severity}
    assert [path for path, _ in shown(finding(result, rule))] == paths


@pytest.mark.parametrize("name", ["output_limit", "max_tokens", "max_*"])
def test_an_ignored_field_is_no_difference(name):
    assert verdict(*runs({"max_tokens": 50}, {}), ignore_fields=(name,)) == {}


def test_a_limit_raised_to_the_least_that_responses_takes_is_no_warning():
    assert verdict(*runs({"max_completion_tokens": 5}, {"max_output_tokens": 16})) == {}


def test_n_identical_calls_replace_n():
    def after(calls):
        return [t.on_responses("Hi", t.response(f"Name {n}"), store=False) for n in range(calls)]

    choices = [t.completion("A")["choices"][0] | {"index": index} for index in range(3)]
    before = t.on_chat("Hi", t.completion(choices=choices), n=3)
    result = compared(before, after(3))
    assert (serious(result), len(result.pairs), result.unpaired) == ({}, 3, [])
    assert verdict(after(3), before) == {}
    assert verdict(before, after(2)) == {"choices-changed": "warning"}


def test_storage_that_the_answer_shows_as_on_is_one_warning_for_the_run():
    before = [t.on_chat(prompt, t.completion("A")) for prompt in ("One", "Two")]
    after = [t.on_responses(prompt, t.response("A", store=True)) for prompt in ("One", "Two")]
    result = compared(before, after)
    assert [(f.rule, len(f.calls)) for f in result.findings] == [("storage-changed", 2)]
    assert verdict(*runs({}, {"store": None}, store=False)) == {}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [(t.schema("id", shelf="string"), {"tool-strictness-changed": "error"}), (t.schema("id"), {})],
)
def test_an_omitted_strict_that_flips_matters_where_an_argument_was_optional(schema, expected):
    echo = [t.tool("a", schema, strict=True)]
    assert (
        verdict(*runs({"tools": [t.chat_tool("a", schema)]}, {"tools": [t.tool("a", schema)]}, tools=echo)) == expected
    )


def test_a_message_quotes_no_value_that_could_be_a_prompt():
    result = compared(*runs({"stop": "my secret plan", "metadata": {"note": "my secret plan"}}, {}))
    assert len(serious(result)) == 1
    public = [text for f in result.findings for text in (f.message, f.hint, *(shared(e.value) for e in f.evidence))]
    assert not any("secret" in text for text in public)
