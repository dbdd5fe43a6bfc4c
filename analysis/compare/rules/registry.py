"""The rule sets of `compare`, and the evidence and phrases that its rules share."""

from typing import Any

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.turns import text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, Location, Topic
from tapdiff.analysis.diff.text import word_diff, words
from tapdiff.analysis.findings.evidence import in_request, in_response
from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.analysis.findings.formatting import counted, listed, quoted, quoted_difference
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import request_adapter

PAIR_RULES = RuleSet[[TurnPair, Comparison]](protocol_of=lambda pair, _: pair.after.call.protocol)
RUN_RULES = RuleSet[[Comparison]]()


def history_path(turn: Turn, item: Item | None = None) -> str:
    """Return where the request holds an item, or the field through which the server supplied it."""
    if item is None:
        return request_adapter(turn.call).paths.history
    return item.path if not turn.chained or item in turn.sent else str(turn.link)


def of_item(turn: Turn, item: Item) -> Evidence:
    """Return an item of the turn's context or of its answer."""
    text = quoted(text_of([item])) if canonical(item) else item.extra or str(item.wire_type)
    if item in turn.output:
        return in_response(turn.final, item.path, text)
    return in_request(turn.call, history_path(turn, item), text)


def of_answer(turn: Turn) -> Evidence:
    """Return the tools that the answer calls, or else its text."""
    if calls := tool_calls(turn):
        return in_response(turn.final, calls[0].path, f"calls {listed(map(tool_name, calls))}", public=True)
    messages = [item for item in turn.output if item.kind == "message"]
    path = messages[0].path if messages else request_adapter(turn.call).paths.output
    text = "".join(part.text for item in messages for part in item.parts)
    return in_response(turn.final, path, quoted(text))


def of_change(pair: TurnPair, change: Change) -> tuple[Evidence, Evidence]:
    """Return a change on both sides, each under its own path. Two texts are shown from where they first differ."""
    values = [ABSENT if (value := value_of(side)) is None else wire.to_json(value) for side in sides_of(change)]
    was, now = value_of(change.source), value_of(change.target)
    if change.topic is not Topic.SETTING and type(was) is type(now) is str:
        values = list(quoted_difference(was, now))
    before, after = (
        in_request(turn.call, _path(turn, side, change), value, public=change.is_public)
        for turn, side, value in zip(pair.turns, sides_of(change), values, strict=True)
    )
    return before, after


def sides_of(change: Change) -> tuple[Location | None, Location | None]:
    return change.source, change.target


def value_of(side: Location | None) -> Any:
    return side.value if side else None


def _path(turn: Turn, side: Location | None, change: Change) -> str:
    if side:
        return str(turn.link) if side.item and history_path(turn, side.item) == turn.link else side.path
    if change.topic is Topic.SETTING:
        return change.locations[0].path
    return request_adapter(turn.call).paths.tools if change.topic is Topic.TOOL else history_path(turn)


def describe_edit(before: str, after: str) -> str:
    """Return how a text changed, such as "3 words were removed and 1 added". It quotes neither text."""
    pieces = word_diff(before, after)
    removed, added = (sum(len(words(text)) for kind, text in pieces if kind == one) for one in ("removed", "added"))
    if not (removed or added):
        return "its punctuation or spacing differs"
    count, verb = (removed, "removed") if removed else (added, "added")
    clause = f"{counted(count, 'word')} {'was' if count == 1 else 'were'} {verb}"
    return f"{clause} and {added:,} added" if removed and added else clause


def crosses_protocols(pair: TurnPair) -> bool:
    return pair.before.call.protocol != pair.after.call.protocol


def crosses_vendors(pair: TurnPair) -> bool:
    return request_adapter(pair.before.call).vendor != request_adapter(pair.after.call).vendor
