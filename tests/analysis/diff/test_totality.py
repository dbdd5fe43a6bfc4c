"""No difference is silent: change any value of a call, and a change or a named equivalence results."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.analysis.diff import Equivalence, Same, diff_requests, diff_responses
from tests.analysis.diff.calls import equivalences
from tests.support.traffic import capture_of, chat_usage, exchange, usage

quick = settings(max_examples=150)

SCHEMA = {
    "type": "object",
    "title": "Order",
    "properties": {"id": {"type": "string", "description": "Its number"}, "unit": {"$ref": "#/$defs/Unit"}},
    "required": ["id"],
    "additionalProperties": False,
    "$defs": {"Unit": {"enum": ["kg", "lb"], "x-vendor": 1}},
}
FUNCTION = {"name": "get", "description": "Get an order.", "parameters": SCHEMA, "strict": False}
FORMAT = {"name": "reply", "description": "A reply.", "schema": SCHEMA, "strict": True}
CITATION = {"url": "https://example.test/a", "title": "A", "start_index": 0, "end_index": 2}
PNG = "data:image/png;base64,iVBORw0KGgo="
SETTINGS = {"model": "m", "temperature": 0.5, "metadata": {"team": "north"}, "vendor": {"deep": [{"on": True}]}}
CHAT_CALL = {"id": "call_1", "type": "function", "function": {"name": "get", "arguments": '{"id":"7"}', "sig": "a"}}
CHAT_MESSAGE = {
    "role": "assistant",
    "content": "See this.",
    "reasoning_content": "Hm.",
    "annotations": [{"type": "url_citation", "url_citation": CITATION}],
    "tool_calls": [CHAT_CALL],
    "vendor": 1,
}
CHAT_REQUEST = SETTINGS | {
    "max_tokens": 50,
    "stop": ["END"],
    "response_format": {"type": "json_schema", "json_schema": FORMAT},
    "tool_choice": {"type": "function", "function": {"name": "get"}},
    "tools": [{"type": "function", "function": FUNCTION}],
    "web_search_options": {"search_context_size": "low"},
    "messages": [
        {"role": "system", "content": "Be brief.", "name": "house"},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "What is this?", "cache_control": {"type": "ephemeral"}},
                {"type": "image_url", "image_url": {"url": PNG, "detail": "high"}},
                {"type": "file", "file": {"file_id": "file-1", "filename": "a.pdf"}},
                {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
                {"type": "hologram", "depth": 3},
            ],
        },
        CHAT_MESSAGE,
        {"role": "tool", "tool_call_id": "call_1", "content": "In transit."},
        {"role": "assistant", "content": "", "vendor": {"a": 1}},
    ],
}
OUTPUT = [
    {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "Hm."}],
        "encrypted_content": "gA",
    },
    {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "rain"}},
    {"type": "mcp_call", "id": "mcp_1", "name": "find", "server_label": "wiki", "arguments": "{}", "output": "Found."},
    {
        "type": "message",
        "role": "assistant",
        "phase": "commentary",
        "content": [{"type": "output_text", "text": "See.", "annotations": [{"type": "url_citation", **CITATION}]}],
    },
    {"type": "function_call", "call_id": "call_1", "name": "get", "namespace": "shop", "arguments": '{"id":"7"}'},
    {"type": "shell_call", "call_id": "call_2", "action": {"commands": ["ls"]}},
    {"type": "next_years_call", "id": "ny_1", "result": {"rows": [1, 2]}},
]
RESPONSES_REQUEST = SETTINGS | {
    "instructions": "Be brief.",
    "reasoning": {"effort": "low", "vendor": 1},
    "include": ["reasoning.encrypted_content"],
    "text": {"format": {"type": "json_schema", **FORMAT}},
    "tools": [
        {"type": "namespace", "name": "shop", "description": "Orders.", "tools": [{"type": "function", **FUNCTION}]},
        {"type": "mcp", "server_label": "wiki", "require_approval": {"never": {"tool_names": ["find"]}}},
        {"type": "next_years_tool", "limit": 3},
    ],
    "input": [
        {"role": "user", "content": [{"type": "input_file", "file_url": "https://example.test/a.pdf"}]},
        *OUTPUT,
        {"type": "function_call_output", "call_id": "call_1", "output": [{"type": "input_image", "image_url": PNG}]},
        {"type": "shell_call_output", "call_id": "call_2", "output": [{"stdout": "a", "outcome": {"exit_code": 0}}]},
        {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True},
        {"type": "configuration_update", "reasoning": {"effort": "high"}},
        {"type": "item_reference", "id": "msg_0"},
    ],
}
CHOICE = {
    "message": CHAT_MESSAGE,
    "finish_reason": "tool_calls",
    "logprobs": {"content": [{"token": "See", "logprob": -0.5}]},
    "content_filter_results": {"hate": {"filtered": False}},
}
ENVELOPE = {"id": "r_1", "model": "m", "service_tier": "default", "vendor": {"region": "north"}}
COMPLETION = ENVELOPE | {"created": 1, "choices": [CHOICE, CHOICE], "usage": chat_usage() | {"cost": 0.5}}
RESPONSE = ENVELOPE | {"status": "completed", "output": OUTPUT, "usage": usage() | {"vendor": {"tokens": 2}}}
CALLS = {"/chat/completions": (CHAT_REQUEST, COMPLETION), "/responses": (RESPONSES_REQUEST, RESPONSE)}


class Exact(Equivalence):
    def same_id(self, field, source, target):
        return False


EXACT = Exact()


def leaves(value, keys=()):
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(member, (*keys, key))
    elif value not in (None, ""):
        yield keys


def with_other_value(document, keys):
    holder = document = copy.deepcopy(document)
    for key in keys[:-1]:
        holder = holder[key]
    value = holder[keys[-1]]
    holder[keys[-1]] = not value if isinstance(value, bool) else value + ("x" if isinstance(value, str) else 1)
    return document


def read(path, request, response):
    return capture_of(exchange(path, request, response)).calls[0]


def without_a_change(path, request, response, *, in_response=False):
    """Return the equivalences of each leaf whose change gave no `Change`, by the leaf's last key."""
    original, found = read(path, request, response), {}
    for keys in leaves(response if in_response else request):
        if in_response:
            diff = diff_responses(original, read(path, request, with_other_value(response, keys)), EXACT)
        else:
            diff = diff_requests(original, read(path, with_other_value(request, keys), response), EXACT)
        if not diff.changes:
            found[keys] = equivalences(diff)
    return found


@pytest.mark.parametrize("path", CALLS)
def test_every_value_of_a_request_counts_but_a_schemas_title(path):
    found = without_a_change(path, *CALLS[path])
    assert {keys[-1]: same for keys, same in found.items()} == {"title": {Same.SCHEMA_SPELLING}}


@pytest.mark.parametrize(
    ("path", "excused"), [("/chat/completions", {("created",): {Same.BOOKKEEPING}}), ("/responses", {})]
)
def test_every_value_of_a_response_counts_but_its_time(path, excused):
    assert without_a_change(path, *CALLS[path], in_response=True) == excused


KEYS = st.sampled_from(
    [
        *("type", "role", "content", "text", "name", "id", "call_id", "output", "arguments", "summary", "status"),
        *("image_url", "url", "function", "parameters", "properties", "tools", "tool_calls", "x"),
    ]
)
WORDS = st.sampled_from(
    [
        "user",
        "assistant",
        "tool",
        "function",
        "function_call",
        "function_call_output",
        "reasoning",
        "text",
        "input_image",
    ]
)
JSON = st.recursive(
    st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
OBJECTS = st.lists(st.dictionaries(KEYS, JSON, min_size=1, max_size=4), max_size=2)


@quick
@given(st.sampled_from([("/chat/completions", "messages"), ("/responses", "input")]), OBJECTS, OBJECTS, JSON)
def test_any_changed_value_of_any_request_is_a_change_or_a_named_equivalence(route, items, tools, setting):
    path, history = route
    request = {history: items, "tools": tools, "tool_choice": setting, "x": setting}
    found = without_a_change(path, request, CALLS[path][1])
    assert [keys for keys, same in found.items() if not same] == []


@quick
@given(OBJECTS, OBJECTS)
def test_rows_hold_every_item_once(one, another):
    source, target = read("/responses", {"input": one}, RESPONSE), read("/chat/completions", {"messages": another}, {})
    rows = diff_requests(source, target).items.rows
    for call, held in ((source, [row.sources for row in rows]), (target, [row.targets for row in rows])):
        assert sorted((item for items in held for item in items), key=repr) == sorted(call.request.items, key=repr)
