"""Facts about the turns of one run that pairing and the rules both need."""

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.canonical import by_model, canonical, in_dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import Item, Tool


def is_user_turn(turn: Turn) -> bool:
    """Return whether the turn brings a new message. Any other turn is a tool round: it returns tool results."""
    since_last_answer = takewhile(lambda item: not by_model(item), reversed(turn.new_items))
    return turn.parent is None or not any(item.kind == "tool_result" for item in since_last_answer)


def offered_tools(turn: Turn) -> tuple[Tool, ...]:
    return turn.call.request_or_empty.tools


def tool_calls(turn: Turn) -> list[Item]:
    return [item for item in turn.output if item.kind == "tool_call"]


def tool_name(call: Item) -> str:
    """Return the function's name, or the item's type for a built-in tool such as `shell_call`."""
    return call.name or str(call.wire_type)


def answered_tools(turn: Turn) -> tuple[str, ...]:
    """Return the sorted names of the tools that the model called in the turn before."""
    return tuple(sorted(item.name or "" for item in tool_calls(turn.parent))) if turn.parent else ()


def text_of(items: Iterable[Item]) -> str:
    return "\n".join([content.text for item in items if (content := canonical(item))])


@capture_cache(maxsize=1 << 16)  # an app that edits its history has all of it looked at on every turn
def in_history(item: Item) -> bool:
    """Return whether an item is part of the dialogue, or of a type that tapdiff has no special knowledge of.

    That leaves out the system prompt, which is compared by itself, and reasoning and hosted tool calls, which the model
    writes in some runs and not in others.
    """
    return in_dialogue(item) or (item.kind == "other" and item.wire_type != "compaction")


class ContextSize(NamedTuple):
    """The size of the history that the model saw, without the system prompt."""

    items: int = 0
    text_bytes: int = 0
    attachments: int = 0


@capture_cache(maxsize=1 << 16)
def _size_of(item: Item) -> ContextSize:
    if not in_history(item):
        return ContextSize()
    content = canonical(item)
    return (
        ContextSize(1, len(content.text.encode(errors="replace")), len(content.attachments))
        if content
        else ContextSize(1)
    )


def context_sizes(traffic: Traffic) -> dict[Turn, ContextSize]:
    """Return each turn's size. A turn that extends its parent adds to the parent's, so no chain is walked twice."""
    sizes: dict[Turn, ContextSize] = {}
    for turn in traffic.turns:
        parent = turn.parent if turn.extends_parent else None
        inherited = sizes[parent] if parent else ContextSize()
        added = map(_size_of, (*parent.output, *turn.new_items) if parent else turn.context())
        sizes[turn] = ContextSize(*map(sum, zip(inherited, *added, strict=True)))
    return sizes
