"""What the app returned for the model's tool calls."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.history import rewritten
from tapdiff.analysis.compare.rules.registry import (
    FOLLOWS_FROM_CONTEXT,
    PAIR_RULES,
    got,
    history_path,
    item_at,
    protocol,
    sent,
)
from tapdiff.analysis.compare.text_similarity import distance
from tapdiff.analysis.compare.turns import is_user_turn, text_of, tool_calls
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import listed, quoted_difference
from tapdiff.tap.model import ATTACHMENTS, Item


class _Form(NamedTuple):
    pattern: re.Pattern[str]
    name: str
    severity: Severity
    fix: str


_SERIALISE = "Serialise the result as JSON, once."
_SPOILT_FORMS = (
    _Form(re.compile(r"\A\Z"), "empty", "error", "Return what the tool gave."),
    _Form(
        re.compile(r"\[object \w+\]| object \S{0,80} ?at 0x"),
        "an object's name, such as [object Object], and not its data",
        "error",
        _SERIALISE,
    ),
    _Form(
        re.compile(r";base64,[\w+/]{64}"),
        "base64 inside a string, which the model reads as text",
        "error",
        "On Responses, give output as a list of input_image or input_file parts.",
    ),
    _Form(re.compile(r'\A"\[?\{\\"'), "JSON that is encoded twice", "warning", _SERIALISE),
    _Form(re.compile(r"\A\[?\{'"), "a Python repr", "warning", _SERIALISE),
)


class _Result(NamedTuple):
    tool: str
    call: str  # its name and arguments
    item: Item
    text: str


def _results(turn: Turn, comparison: Comparison) -> list[_Result]:
    calls = {item.call_id: item for item in tool_calls(turn.parent)} if turn.parent else {}
    return [
        _Result(call.name or str(call.wire_type), comparison.texts.mask(text_of([call])), item, text_of([item]))
        for item in turn.new_items
        if item.kind == "tool_result" and (call := calls.get(item.call_id))
    ]


def _carrier(turn: Turn) -> str:
    return "tool message" if protocol(turn) == "chat" else "function_call_output"


def _evidence(turns: tuple[Turn, Turn], one: Item, another: Item) -> tuple[Evidence, ...]:
    paths = map(history_path, turns, (one, another))
    return tuple(map(sent, turns, paths, quoted_difference(text_of([one]), text_of([another]))))


def _is_text(result: _Result) -> bool:
    return not any(part.kind in ATTACHMENTS for part in result.item.parts)


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Return the same result. If the tool itself varies, use --baseline or `volatile`.",
    explains=(*FOLLOWS_FROM_CONTEXT, "content-sent-as-string"),
)
def tool_result_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app answers the same tool call with another result, or spoils a result on the way.

    Results are compared as JSON where they are JSON. One that is newly encoded twice, or the like, is reported whatever
    the arguments were. It is an error when the data is lost, or goes to the wrong call.
    """

    def same(one: _Result, another: _Result) -> bool:
        return comparison.texts.same(pair.before, one.text, pair.after, another.text)

    before, after = (_results(turn, comparison) for turn in pair.turns)
    where = f"in the {_carrier(pair.after)}"
    for result in filter(_is_text, after):
        kin = [one for one in before if one.tool == result.tool]
        twins = [one for one in kin if one.call == result.call and _is_text(one)]
        if not kin or any(same(one, result) for one in twins):
            continue
        evidence = _evidence(pair.turns, (twins or kin)[0].item, result.item)
        forms = (form for form in _SPOILT_FORMS if form.pattern.search(result.text))
        if form := next((f for f in forms if not any(f.pattern.search(one.text) for one in twins or kin)), None):
            # Other arguments may rightly find nothing.
            severity = form.severity if twins or result.text else "warning"
            yield Hit(
                f"The result of {result.tool} {where} is now {form.name}.", evidence, form.name, severity, fix=form.fix
            )
        elif twins and any(same(one, result) for one in before) and any(same(twins[0], other) for other in after):
            message = f"The call of {result.tool} gets the result that belongs to another call, {where}."
            yield Hit(
                message, evidence, "swapped", "error", fix="Match each result to its call by call_id, not by order."
            )
        elif twins:
            size = distance(twins[0].text, result.text)
            yield Hit(f"The same call of {result.tool} gets another result {where}.", evidence, result.tool, size=size)
    if (rewrite := rewritten(pair, comparison)) and (changed := rewrite.changed):
        message = (
            f"An earlier {_carrier(pair.after)} is replayed with other content. Before, results were kept as sent."
        )
        evidence = _evidence((rewrite.earlier, pair.after), *changed[0])
        yield Hit(message, evidence, "replayed", fix="Replay each result as it was first sent.", size=len(changed))


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Run every tool call in the answer and send back its result. Responses has no finish_reason: "
    "look for function_call items in output.",
)
def tool_loop_stopped(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app returned a tool's result to the model before. After, the model calls that tool and gets none.

    The usual cause is a loop that still waits for `finish_reason: tool_calls`, and so takes the empty `output_text` for
    the answer.
    """
    if comparison.tool_loop_stopped(pair):
        calls, follow_up = tool_calls(pair.after), next(turn for turn in pair.before.children if not is_user_turn(turn))
        names = listed(dict.fromkeys(item.name or str(item.wire_type) for item in calls))
        result = next(item for item in follow_up.new_items if item.kind == "tool_result")
        evidence = (
            item_at(follow_up, result),
            got(pair.after, calls[0].path, f"calls {names}", public=True),
        )
        message = f"The model calls {names}, and no later call returns a {_carrier(pair.after)}. Before, one did."
        yield Hit(message, evidence)
