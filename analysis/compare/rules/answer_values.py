"""The values in what the models wrote: choices, switches, numbers and ids. Rewording alone is never a warning."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from tapdiff.analysis.compare.answers import answering_turns, question
from tapdiff.analysis.compare.answers.values import NUMBER, ValueChanges, numbers
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.answers import RULE_OUT_CHANCE, RULES, is_comparable, severity_for
from tapdiff.analysis.compare.rules.registry import of_answer
from tapdiff.analysis.compare.turns import is_user_turn, offered_tools, text_of, tool_calls
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.json_values import JsonDifference, diff_json, parsed
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.difference import Difference, value_lines
from tapdiff.analysis.findings.evidence import in_response
from tapdiff.analysis.findings.finding import ABSENT, Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import clipped, listed, quoted
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire

_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_URL_OR_ID = re.compile(r"https?://[^\s\"'<>\\)\]]*[\w/]|\b(?=[\w-]*\d)[A-Za-z][\w-]*\w", re.ASCII)
_LARGEST_SPELT_NUMBER = 12  # prose often gives these as words, and a count or an index matches one by chance
_LONGEST_VALUE = 60  # characters of a value in a message


def _field(change: JsonDifference) -> str:
    return without_positions(path_suffix(change.keys)).lstrip(".") or Message("the whole value")


def _shown(value: Any) -> str:
    return clipped(ABSENT if value is None else wire.to_json(value), _LONGEST_VALUE)


def _evidence(turns: tuple[Turn, Turn], items: tuple[Item, Item], change: JsonDifference) -> tuple[Evidence, ...]:
    return tuple(
        in_response(turn.final, item.path, f"{_field(change)}: {ABSENT if value is None else wire.to_json(value)}")
        for turn, item, value in zip(turns, items, (change.source, change.target), strict=True)
    )


def _value_hits(
    pair: TurnPair, turns: tuple[Turn, Turn], items: tuple[Item, Item], changes: list[JsonDifference], mask: Mask
) -> Iterator[Hit]:
    """Yield a hit for each changed value, so that a baseline or `accept` can excuse one and leave the others."""
    tool = items[0].name if items[0].kind == "tool_call" else None
    where = Message("the call of {}", Name(tool)) if tool else Message("the JSON answer")
    fields = list(dict.fromkeys(map(_field, changes)))
    for change in changes:
        field, values = _field(change), (change.source, change.target)
        message = Message("In {}, {} changed from {} to {}.", where, field, *map(_shown, values))
        if others := [other for other in fields if other != field]:
            message = Message("{} {} changed too.", message, listed(others))
        difference = Difference(
            f"{tool or 'answer'}: {field}", value_lines(*values), *values, question=question(pair, mask)
        )
        yield Hit(message, _evidence(turns, items, change), tool or "", severity_for(pair), differences=(difference,))


@RULES.rule(
    "warning",
    "model",
    title="A tool is called with different arguments",
    fix=RULE_OUT_CHANCE,
    symptom_of=(Stage.CONTEXT,),
)
def tool_arguments_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model calls the same tool as in BEFORE, with different arguments.

    The finding is a warning if an argument is added or removed, if an enum value, a boolean, a number or an id changes,
    or if one name from the prompt replaces another. Reworded free text is only a note.
    """
    if not (calls := tool_calls(pair.before)) or not is_comparable(pair):
        return
    before, after = (
        sorted(items, key=lambda item: (item.name or "", text_of([item]))) for items in (calls, tool_calls(pair.after))
    )
    if [item.name for item in before] != [item.name for item in after]:
        return
    for items in zip(before, after, strict=True):
        if not (changes := diff_json(*(parsed(item.arguments or "{}") for item in items))):
            continue
        name, masked = items[0].name, comparison.equivalences.masked
        schema = next((tool.parameters for tool in offered_tools(pair.after) if tool.name == name), None)
        values = ValueChanges(*pair.turns, parsed(schema) or {"type": "object"}, comparison.texts.mask)
        if significant := list(filter(values.is_significant, changes)):
            yield from _value_hits(pair, pair.turns, items, significant, comparison.texts.mask)
        elif reworded := [change for change in changes if not masked.same_value(change.source, change.target)]:
            fields = listed(dict.fromkeys(map(_field, reworded)))
            message = Message("In the call of {}, the wording of {} changed.", Name(name), fields)
            yield Hit(message, _evidence(pair.turns, items, reworded[0]), name or "", "note")


def _structured_output(turn: Turn) -> tuple[Item, Any] | None:
    """Return the answer's last message and its value, if that is a JSON object or array. It may be in a code block."""
    message = next((item for item in reversed(turn.output) if item.kind == "message"), None)
    text = message.text if message else ""
    text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
    value = wire.parse(text) if text.lstrip().startswith(("{", "[")) else None
    return (message, value) if message and isinstance(value, dict | list) else None


@RULES.rule(
    "warning", "model", title="A value in the JSON answer changed", fix=RULE_OUT_CHANCE, symptom_of=(Stage.CONTENT,)
)
def structured_output_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Both answers are JSON, and an enum value, a boolean, a number or an id in them differs.

    Reworded free text is not reported. tapdiff compares the last answer of each side's tool loop. The finding is a note
    if the two models called different tools earlier in the conversation, since they then know different things.
    """
    if not (turns := answering_turns(pair)) or turns[0].output == turns[1].output:
        return
    before, after = map(_structured_output, turns)
    if before and after and (changes := diff_json(before[1], after[1])):
        output_format = (request := turns[1].call.request) and request.setting("output_format")
        schema = wire.mapping(output_format.meaning).get("schema") if output_format else None
        significant = list(filter(ValueChanges(*turns, schema, comparison.texts.mask).is_significant, changes))
        yield from _value_hits(pair, turns, (before[0], after[0]), significant, comparison.texts.mask)


def _facts(text: str) -> dict[str | float, str]:
    """Return the URLs, ids and numbers in a text, each with its spelling there."""
    facts: dict[str | float, str] = {found.lower(): found for found in _URL_OR_ID.findall(text)}
    rest = _URL_OR_ID.sub(" ", text)
    for number, spelt in zip(numbers(rest), NUMBER.findall(rest), strict=True):
        if abs(number) > _LARGEST_SPELT_NUMBER or not number.is_integer():
            facts[abs(number)] = spelt.lstrip("-")
    return facts


def _tool_data(turn: Turn) -> set[str | float]:
    """Return the facts in the results of the tool loop that ends with `turn`, and the ids that the tools were given."""
    data: set[str | float] = set()
    while turn.parent and not is_user_turn(turn):
        data.update(_facts(text_of(item for item in turn.new_items if item.kind == "tool_result")))
        data.update(fact for fact in _facts(text_of(tool_calls(turn.parent))) if isinstance(fact, str))
        turn = turn.parent
    return data


def _states(text: str, fact: str | float) -> bool:
    """Return whether a text has a fact. A number may be rounded."""
    if isinstance(fact, str):
        return fact in text.lower()
    stated = (Decimal(number.replace(",", "").lstrip("-")) for number in NUMBER.findall(text))
    return any(float(number) == round(fact, -int(number.as_tuple().exponent)) for number in stated)


@RULES.rule(
    "note",
    "model",
    title="The answer leaves out a tool's data",
    fix="Read both answers. To have every differing answer judged, use --judge.",
    symptom_of=(Stage.CONTENT,),
)
def answer_omits_tool_data(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer in BEFORE had a number, an id or a URL from a tool, and the answer in AFTER does not.

    A tool's arguments or result held it in both runs. A rounded number counts as kept. Whole numbers up to 12 are
    not looked for, since prose often spells them out.
    """
    if not (turns := answering_turns(pair)) or is_user_turn(turns[1]):
        return
    was, now = (turn.response.output_text for turn in turns)
    if was == now or not now or _structured_output(turns[1]):
        return
    missing = {fact: spelt for fact, spelt in _facts(was).items() if not _states(now, fact)}
    if not missing:
        return
    in_both_runs = _tool_data(turns[0]) & _tool_data(turns[1])
    if omitted := [quoted(spelt) for fact, spelt in missing.items() if fact in in_both_runs]:
        message = Message("The answer no longer gives {} from its tool calls and their results.", listed(omitted))
        yield Hit(message, tuple(map(of_answer, turns)))
