"""Changes in what the app returns for the model's tool calls."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tapdiff.analysis.compare.changes import is_reported, result_changes
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.context import attachments, moves_result_files, rewritten_tool_rounds
from tapdiff.analysis.compare.rules.history import field_changed, item_noun
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, history_path, of_answer, of_item
from tapdiff.analysis.compare.turns import is_user_turn, text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.canonical import calls_answered
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import listed, quoted_difference
from tapdiff.tap.model import Item

RULES = PAIR_RULES.at(Stage.CONTEXT)


class _Corruption(NamedTuple):
    pattern: re.Pattern[str]
    name: str
    fix: str = "Serialise the result as JSON, once."


_CORRUPTIONS = (
    _Corruption(re.compile(r"\A\Z"), "empty", "Return what the tool gave."),
    _Corruption(
        re.compile(r"\[object \w+\]| object \S{0,80} ?at 0x"),
        "an object's name, such as [object Object], and not its data",
    ),
    _Corruption(
        re.compile(r";base64,[\w+/]{64}"),
        "base64 inside a string, which the model reads as text",
        "Give the result as a list of image or file parts.",
    ),
    _Corruption(re.compile(r'\A"\[?\{\\"'), "JSON that is encoded twice"),
    _Corruption(re.compile(r"\A\[?\{'"), "a Python repr"),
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
    fix="Return the same result. If the tool itself varies, use --baseline or `volatile`.",
    root_cause=True,
    explains=("content-sent-as-string",),
)
def tool_result_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app answers the same tool call with another result, or corrupts a result on the way.

    Results are compared as JSON where they are JSON. Another result is a warning, since a tool's data may have changed.
    It is an error where the app itself is the cause: the result is newly empty, encoded twice or the like, goes to the
    wrong call, or is altered when it is replayed, or an approval is reversed.
    """
    before, after = (_results(turn, comparison) for turn in pair.turns)
    for result in after:
        yield from _compare_result(result, before, after, pair, comparison)
    if (rewrite := rewritten_tool_rounds(pair, comparison)) and (changed := rewrite.changed):
        noun = item_noun(changed[0][1], pair.after)
        message = f"An earlier {noun} is replayed with other content. Before, results were kept as sent."
        evidence = _evidence((rewrite.earlier, pair.after), *changed[0])
        yield Hit(message, evidence, "replayed", "error", fix="Replay each result as it was first sent.")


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
    where = f"in the {item_noun(result.item, pair.after)}"
    for corruption in _CORRUPTIONS if not attachments([result.item]) else ():
        search = corruption.pattern.search
        if search(result.text) and not any(search(one.text) for one in same_call or same_tool):
            severity: Severity = "error" if same_call or result.text else "warning"  # other arguments may find nothing
            message = f"The result of {result.tool} {where} is now {corruption.name}."
            yield Hit(message, evidence, corruption.name, severity, fix=corruption.fix)
            return
    if not same_call:
        return  # it follows from the other arguments
    original = same_call[0]
    if any(same(one, result) for one in before) and any(same(original, other) for other in after):
        message = f"The call of {result.tool} gets the result that belongs to another call, {where}."
        yield Hit(message, evidence, "swapped", "error", fix="Match each result to its call by its id, not by order.")
        return
    if not all(change.keys for change in changes):
        message = f"The same call of {result.tool} gets another result {where}."
        yield Hit(message, evidence, result.tool)
        return
    for change in changes:
        hit = field_changed(pair, change)
        is_the_tools_data = hit.severity == "error" and change.keys != ("approve",)
        yield replace(hit, severity="warning") if is_the_tools_data else hit


@RULES.rule(
    "error",
    "app",
    fix="Run every tool call in the answer and send back its result.",
    fixes={
        "responses": "Run every tool call in the answer and send back its result. There is no finish_reason: look for "
        "function_call items in output.",
        "gemini": "Run every tool call in the answer and send back its result. finishReason is STOP after calls too.",
    },
    stage=Stage.CONTENT,
)
def tool_loop_stopped(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app returned a tool's result to the model before. After, the model calls that tool and gets none.

    The usual cause is a loop that still waits for `finish_reason: tool_calls`, and so takes the empty `output_text` for
    the answer.
    """
    if comparison.tool_loop_stopped(pair):
        follow_up = next(turn for turn in pair.before.children if not is_user_turn(turn))
        result = next(item for item in follow_up.new_items if item.kind == "tool_result")
        names = listed(dict.fromkeys(map(tool_name, tool_calls(pair.after))))
        noun = item_noun(result, pair.after)
        message = f"The model calls {names}, and no later call returns a {noun}. Before, one did."
        yield Hit(message, (of_item(follow_up, result), of_answer(pair.after)))
