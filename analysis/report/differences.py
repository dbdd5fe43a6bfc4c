"""Two calls side by side, for the page and for `show --diff`. The diff engine alone decides what differs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import DEFAULT, Change, Equivalence, Reason, Row, Same, diff_items, diff_requests
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.segments import segments_of
from tapdiff.analysis.diff.tools import renamed_tools
from tapdiff.analysis.findings.message import NOTHING, Message
from tapdiff.tap.model import Call, Item, Setting, Tool
from tapdiff.tap.protocols.fields import field_named
from tapdiff.tap.protocols.registry import request_adapter

# Reasons that the two values alone do not show.
_REASONS: dict[Reason | Same | None, Message] = {
    Reason.NO_FORM: Message("the other protocol has no such field"),
    Reason.WRONG_NAME: Message("sent under another protocol's name"),
    Reason.WRONG_SHAPE: Message("sent in another protocol's shape"),
    Reason.DEFAULT_DIFFERS: Message("the defaults differ"),
    Reason.RAISED_TO_MINIMUM: Message("raised to the minimum"),
    Reason.SAME_MODEL: Message("another name for the model"),
    Reason.MADE_STRICT: Message("rewritten for strict mode"),
    Reason.PROPERTY_ORDER: Message("properties in another order"),
    Reason.REORDERED: Message("moved"),
    Reason.SYSTEM_MOVED: Message("moved"),
    Reason.SYSTEM_HOISTED: Message("moved"),
    Reason.REASONING_MOVED: Message("moved"),
    Reason.DUPLICATED: Message("duplicated"),
    Reason.ROLE: Message("another role"),
    Reason.DEVELOPER_AS_SYSTEM: Message("another role"),
    Reason.CALL_ID_MISMATCH: Message("no longer has its call's id"),
    Reason.ATTACHMENT_SOURCE: Message("attached in another way"),
    Reason.ATTACHMENT_EMPTY: Message("the attachment is empty"),
    Reason.DATA_AS_LINK: Message("data where a URL belongs"),
    Reason.LINK_AS_DATA: Message("a URL where data belongs"),
}


class ShownCall(NamedTuple):
    """A call with the context that the model was given for it."""

    call: Call
    turn: Turn | None  # whose `call` it is; without one, the call is shown only as it was sent

    @classmethod
    def of(cls, call: Call, turn: Turn | None) -> Self:
        """Return any call of a turn. A retry shares the turn's context, unlike a poll or a fall-back."""
        if turn is None or call is turn.call:
            return cls(call, turn)
        request, last_request = call.request, turn.call.request
        if call.protocol == turn.call.protocol and request and last_request and request.items == last_request.items:
            return cls(call, replace(turn, call=call, final=call))
        return cls(call, None)

    @property
    def final(self) -> Call:
        """The call that holds the answer. For a background response, that is the last poll."""
        return self.turn.final if self.turn else self.call

    def context(self) -> Sequence[Item]:
        if self.turn:
            return self.turn.context()
        return self.call.request_or_empty.items


class CallDiff(NamedTuple):
    settings: Sequence[Row[Setting]]
    tools: Sequence[Row[Tool]]
    context: Sequence[Row[Item]]
    answer: Sequence[Row[Item]]


def diff_calls(
    source: ShownCall,
    target: ShownCall,
    equivalence: Equivalence = DEFAULT,
    contexts: Sequence[Sequence[Item]] | None = None,
) -> CallDiff:
    """Return the rows of two calls. `equivalence` is for the requests: answers are always compared exactly.

    `contexts` are the items of each side to align, where that is less than its whole context.
    """
    source_items, target_items = contexts or (source.context(), target.context())
    request = diff_requests(source.call, target.call, equivalence, ((), ()))
    tool_names = renamed_tools(request.tools)
    context = diff_items(source_items, target_items, equivalence, tool_names=tool_names).rows
    answers = source.final.response.items, target.final.response.items
    answer = diff_items(*answers, tool_names=tool_names, in_response=True).rows
    return CallDiff(list(map(_without_state, request.settings.rows)), request.tools.rows, context, answer)


def answers_differ(source: Call, target: Call) -> bool:
    """Return whether the diff finds any change in two answers' items."""
    answers = source.response.items, target.response.items
    # The list of turns asks this of every pair, and most answers are one text, which needs no alignment.
    match [[segment for item in items for segment in segments_of(item)] for items in answers]:
        case [[one], [another]] if one.kind == another.kind == "text" and one.content != another.content:
            return True
    return bool(diff_items(*answers, in_response=True).changes)


def _without_state(row: Row[Setting]) -> Row[Setting]:
    """Drop the changes of a field such as `previous_response_id`. The context that it gives is compared instead."""
    field = field_named(row.changes[0].name) if row.changes else None
    return replace(row, changes=()) if field and field.effect == "state" else row


def change_field(change: Change) -> str:
    """Return where a change lies inside its setting, tool or item, such as "parameters.required". It may be empty."""
    return path_suffix(change.keys).removeprefix(".")


def change_reason(change: Change) -> Message:
    """Return what a reader must know beyond the change's two values. It is often empty."""
    return _REASONS.get(change.reason, NOTHING)


def default_values(change: Change, calls: Sequence[Call]) -> list[Any]:
    """Return what omitting the changed setting means for each call."""
    return [request_adapter(call).default_of(change.name) for call in calls]
