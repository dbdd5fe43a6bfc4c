from tapdiff.show.difference import difference
from tests.support.screen import squeezed
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    chat_tool,
    completion,
    exchange,
    function_call,
    function_output,
    on_chat,
    on_responses,
    response,
    system,
    tool,
    user,
)
from tests.support.views import diff_side, text_of


def shown(before, *after, full=False):
    """`after` is a conversation, and its last call is the one that is shown."""
    return squeezed(text_of(difference(diff_side(before), diff_side(*after), full=full)))[2:]


def test_a_faithful_chained_call_is_the_same_as_its_replayed_twin():
    old_call, new_call = chat_call("find", '{"a": 1, "b": 2}'), function_call("find", '{"b":2,"a":1}')
    history = [system("Be brief."), user("Where?"), assistant(None) | {"tool_calls": [old_call]}, chat_output(old_call)]
    before = on_chat(history, completion("Here."), max_tokens=9, tools=[chat_tool("find")], store=True)
    settings = {"instructions": "Be brief.", "max_output_tokens": 9, "tools": [tool("find", strict=False)]}
    first = on_responses("Where?", response(new_call, id="resp_a"), **settings)
    second = on_responses([function_output(new_call)], response("Here."), previous_response_id="resp_a", **settings)
    headings = ("settings", "tools", "context", "answer")
    assert shown(before, first, second)[:4] == [f"── {heading} ── the same" for heading in headings]


def test_each_change_stands_under_both_sides_names():
    tools = [chat_tool("find"), chat_tool("refund", description="Pay back.")]
    before = on_chat([system("Be brief."), user("杭州的天气")], completion("Rain."), max_tokens=200, tools=tools)
    after = on_responses("北京的天气", response("Rain."), max_output_tokens=16, tools=[tool("find", strict=True)])
    lines = shown(before, after)
    assert {"~ max_tokens → max_output_tokens [-200-]{+16+}", "- refund Pay back.", "+ find strict true"} <= set(lines)
    assert lines[lines.index("── context ──") + 1 :][:4] == [
        *("- system messages[0]", "│ Be brief."),
        *("~ user messages[1] → input", "│ [-杭州-]{+北京+}的天气"),
    ]


def test_long_unchanged_text_is_folded_unless_full():
    calls = [on_chat("same " * 500 + word, completion("Yes.")) for word in ("old", "new")]
    (folded,), (full,) = ([line for line in shown(*calls, full=full) if "{+" in line] for full in (False, True))
    assert folded == "│ … 2,380 characters … " + "same " * 24 + "[-old-]{+new+}"
    assert full.count("same") == 500


def test_other_traffic_is_compared_by_its_bodies():
    lines = shown(exchange("/embeddings", {"input": "cat"}, b"one"), exchange("/embeddings", {"input": "dog"}, b"two"))
    assert {'│ {"input": "[-cat-]{+dog+}"}', "│ [-one-]{+two+}"} <= set(lines)
