"""The rule sets of `compare`, and the evidence and phrases that its rules share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.differences import differences
from tapdiff.analysis.compare.text_edits import sentences
from tapdiff.analysis.compare.turns import text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, Location, Topic
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.text import word_diff, words
from tapdiff.analysis.findings.evidence import changed_value, in_request, in_response
from tapdiff.analysis.findings.finding import ABSENT, Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import counted, listed, names, quoted, quoted_difference
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.report.shared_paths import inner_path
from tapdiff.tap.model import Item
from tapdiff.tap.protocols.registry import request_adapter

PAIR_RULES = RuleSet[[TurnPair, Comparison]](protocol_of=lambda pair, _: pair.after.call.protocol)
RUN_RULES = RuleSet[[Comparison]]()


SEND_SAME_TEXT = (
    "Restore the text, or accept the change. If part of it differs on every run, add a pattern to `volatile`."
)


def history_path(turn: Turn, item: Item | None = None) -> WirePath:
    """Return where the request holds an item, or the field through which the server supplied it."""
    if item is None:
        return WirePath(request_adapter(turn.call).paths.history)
    return WirePath(item.path if not turn.chained or item in turn.sent else turn.link)


def protocol_title(turn: Turn) -> Message:
    return title_of(request_adapter(turn.call))


def of_item(turn: Turn, item: Item) -> Evidence:
    """Return an item of the turn's context or of its answer."""
    text = quoted(text_of([item])) if canonical(item) else item.extra or Name(item.wire_type)
    if item in turn.output:
        return in_response(turn.final, item.path, text)
    return in_request(turn.call, history_path(turn, item), text)


def of_answer(turn: Turn) -> Evidence:
    """Return the tools that the answer calls, or else its text."""
    if calls := tool_calls(turn):
        return in_response(turn.final, calls[0].path, Message("calls {}", names(map(tool_name, calls))))
    messages = [item for item in turn.output if item.kind == "message"]
    path = messages[0].path if messages else request_adapter(turn.call).paths.output
    text = "".join(part.text for item in messages for part in item.parts)
    return in_response(turn.final, path, quoted(text))


def of_change(pair: TurnPair, change: Change) -> tuple[Evidence, Evidence]:
    """Return a change on both sides, each under its own path. Two texts are shown from where they first differ."""
    values = [shown_value(change, side) for side in sides_of(change)]
    was, now = value_of(change.source), value_of(change.target)
    if change.topic is not Topic.SETTING and type(was) is type(now) is str and not change.is_public:
        values = list(quoted_difference(was, now))
    before, after = (
        in_request(turn.call, _path(turn, side, change), value)
        for turn, side, value in zip(pair.turns, sides_of(change), values, strict=True)
    )
    return before, after


def change_hit(
    pair: TurnPair,
    comparison: Comparison,
    changes: Sequence[Change],
    message: Message,
    cause: str = "",
    severity: Severity | None = None,
    *,
    fix: Message | None = None,
    evidence: tuple[Evidence, ...] = (),
) -> Hit:
    """Return a hit that states these changes, so that it can be accepted. By default the first is its evidence."""
    evidence = evidence or of_change(pair, changes[0])
    return Hit(message, evidence, cause, severity, fix=fix, differences=differences(changes, pair, comparison))


def shown_value(change: Change, side: Location | None) -> str:
    """Return one side's value as JSON, marked as fit for a shared report where it is."""
    if (value := value_of(side)) is None:
        return ABSENT
    return changed_value(change, value)


def inner_paths(changes: Iterable[Change]) -> Message:
    """Return where the changes lie inside their tool or setting."""
    return listed(inner_path(path_suffix(change.keys)[1:]) for change in changes)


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


@capture_cache(maxsize=256)  # a system prompt is the same on many turns
def describe_edit(before: str, after: str) -> Message:
    """Return how a text changed, such as "1 sentence was removed". It quotes neither text."""
    old, new = Counter(sentences(before)), Counter(sentences(after))
    removed, added = (old - new).total(), (new - old).total()
    if bool(removed) != bool(added):
        return _were(counted(removed or added, "sentence"), removed, added)
    pieces = word_diff(before, after)
    removed, added = (sum(len(words(text)) for kind, text in pieces if kind == one) for one in ("removed", "added"))
    if not (removed or added):
        return Message("its punctuation or spacing differs")
    return _were(counted(removed or added, "word"), removed, added)


def _were(subject: Message, removed: int, added: int) -> Message:
    verb = Message("was" if (removed or added) == 1 else "were")
    if removed and added:
        return Message("{} {} removed and {:,} added", subject, verb, added)
    return Message("{} {} removed" if removed else "{} {} added", subject, verb)


def crosses_protocols(pair: TurnPair) -> bool:
    return pair.before.call.protocol != pair.after.call.protocol


def crosses_vendors(pair: TurnPair) -> bool:
    return request_adapter(pair.before.call).vendor != request_adapter(pair.after.call).vendor
