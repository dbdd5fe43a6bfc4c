"""Changes in what the app returns for the model's tool calls."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tapdiff.analysis.compare.changes import is_reported, result_changes
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.context import attachments, moves_result_files, rewritten_tool_rounds
from tapdiff.analysis.compare.rules.history import field_changed, item_noun
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, change_hit, history_path, of_answer, of_item
from tapdiff.analysis.compare.turns import is_user_turn, text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.canonical import calls_answered
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import names, quoted_difference
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Item

RULES = PAIR_RULES.at(Stage.CONTEXT)


class _Corruption(NamedTuple):
    pattern: re.Pattern[str]
    name: Message
    fix: Message = Message("Serialise the result as JSON, once.")


_CORRUPTIONS = (
    _Corruption(re.compile(r"\A\Z"), Message("empty"), Message("Return the tool's output.")),
    _Corruption(
        re.compile(r"\[object \w+\]| object \S{0,80} ?at 0x"),
        Message("an object's name, such as [object Object], and not its data"),
    ),
    _Corruption(
        re.compile(r";base64,[\w+/]{64}"),
        Message("base64 inside a string, which the model reads as text"),
        Message("Give the result as a list of image or file parts."),
    ),
    _Corruption(re.compile(r'\A"\[?\{\\"'), Message("JSON that is encoded twice")),
    _Corruption(re.compile(r"\A\[?\{'"), Message("a Python repr")),
)


class _ToolResult(NamedTuple):
    tool: str
    call: str  # the name and the masked arguments
    item: Item
    text: str


def _results(turn: Turn, comparison: Comparison) -> list[_ToolResult]:
    results = [item for item in turn.new_items if item.kind == "tool_result"]
    answered = calls_answered([*tool_calls(turn.parent), *results]) if turn.parent else {}
    return [
        _ToolResult(tool_name(call), comparison.texts.mask(text_of([call])), item, text_of([item]))
        for item, call in answered.items()
        if call
    ]


def _evidence(turns: tuple[Turn, Turn], one: Item, another: Item) -> tuple[Evidence, ...]:
    texts = quoted_difference(text_of([one]), text_of([another]))
    return tuple(
        in_request(turn.call, history_path(turn, item), text)
        for turn, item, text in zip(turns, (one, another), texts, strict=True)
    )


@RULES.rule(
    "warning",
    "app",
    title="A tool's result changed",
    fix="Return the same result, or accept the change. If the tool's data varies, use --baseline or `volatile`.",
    root_cause=True,
    explains=("content-sent-as-string",),
)
def tool_result_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app returns a different result for the same tool call, or damages a result before it sends it.

    Results that are JSON are compared as JSON. A different result is a warning, since the tool's data may have changed.
    It is an error if the app itself is the cause: the result is now empty or encoded twice, goes to the wrong call, or
    is altered in a later request, or an approval is reversed.
    """
    before, after = (_results(turn, comparison) for turn in pair.turns)
    for result in after:
        yield from _compare_result(result, before, after, pair, comparison)
    if (rewrite := rewritten_tool_rounds(pair, comparison)) and (changed := rewrite.changed):
        noun = item_noun(changed[0][1], pair.after)
        message = Message("An earlier {} is sent again with different content. Before, results stayed the same.", noun)
        evidence = _evidence((rewrite.earlier, pair.after), *changed[0])
        yield Hit(
            message, evidence, "replayed", "error", fix=Message("Keep each result in the history as it was first sent.")
        )


def _compare_result(
    result: _ToolResult, before: list[_ToolResult], after: list[_ToolResult], pair: TurnPair, comparison: Comparison
) -> Iterator[Hit]:
    def same(one: _ToolResult, another: _ToolResult) -> bool:
        return not result_changes(one.item, another.item, pair, comparison)

    def text_has_to_differ(one: _ToolResult) -> bool:
        return bool(attachments([one.item])) and moves_result_files(pair)

    same_tool = [one for one in before if one.tool == result.tool]
    same_call = [one for one in same_tool if one.call == result.call and not text_has_to_differ(one)]
    if not same_tool or text_has_to_differ(result) or any(same(one, result) for one in same_call):
        return
    changes = result_changes(same_call[0].item, result.item, pair, comparison) if same_call else []
    changes = [change for change in changes if is_reported(change, "tool-result-changed", pair, comparison)]
    if same_call and not changes:
        return
    evidence = _evidence(pair.turns, (same_call or same_tool)[0].item, result.item)
    tool, noun = Name(result.tool), item_noun(result.item, pair.after)
    for corruption in _CORRUPTIONS if not attachments([result.item]) else ():
        search = corruption.pattern.search
        if search(result.text) and not any(search(one.text) for one in same_call or same_tool):
            severity: Severity = "error" if same_call or result.text else "warning"  # other arguments may find nothing
            message = Message("The result of {} in the {} is now {}.", tool, noun, corruption.name)
            yield Hit(message, evidence, corruption.name, severity, fix=corruption.fix)
            return
    if not same_call:
        return  # it follows from the other arguments
    original = same_call[0]
    if any(same(one, result) for one in before) and any(same(original, other) for other in after):
        message = Message("The {} for a call of {} holds the result of another call.", noun, tool)
        fix = Message("Match each result to its call by its id, not by order.")
        yield Hit(message, evidence, "swapped", "error", fix=fix)
        return
    if not all(change.keys for change in changes):
        message = Message("The same call of {} gets a different result in the {}.", tool, noun)
        yield _of_tool(tool, change_hit(pair, comparison, changes, message, result.tool, evidence=evidence))
        return
    for change in changes:
        hit = _of_tool(tool, field_changed(pair, comparison, change))
        is_the_tools_data = hit.severity == "error" and change.keys != ("approve",)
        yield replace(hit, severity="warning") if is_the_tools_data else hit


def _of_tool(tool: str, hit: Hit) -> Hit:
    """Return the hit with the tool's name in its differences, so that accepting it covers no other tool."""
    return replace(hit, differences=tuple(replace(one, field=f"{one.field} of {tool}") for one in hit.differences))


@RULES.rule(
    "error",
    "app",
    title="The app no longer answers tool calls",
    fix="Run every tool call in the answer and send back its result.",
    fixes={
        "responses": "Run every tool call in the answer and send back its result. There is no finish_reason: look for "
        "function_call items in output.",
        "gemini": "Run every tool call in the answer and send back its result. finishReason is STOP after calls too.",
    },
    stage=Stage.CONTENT,
)
def tool_loop_stopped(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """In BEFORE, the app returned a tool's result to the model. In AFTER, the model calls it and gets no result.

    The usual cause is a loop that still waits for `finish_reason: tool_calls`, and so takes the empty `output_text` for
    the answer.
    """
    if comparison.tool_loop_stopped(pair):
        follow_up = next(turn for turn in pair.before.children if not is_user_turn(turn))
        result = next(item for item in follow_up.new_items if item.kind == "tool_result")
        tools = names(dict.fromkeys(map(tool_name, tool_calls(pair.after))))
        noun = item_noun(result, pair.after)
        message = Message("The model calls {}, and no later call returns a {}. Before, one did.", tools, noun)
        yield Hit(message, (of_item(follow_up, result), of_answer(pair.after)))
