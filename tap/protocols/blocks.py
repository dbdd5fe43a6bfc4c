"""A wire message as items: its texts, with the tool calls, results and reasoning among them."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tapdiff.tap.model import Finish, Item, Part


def items_of(blocks: Iterable[Part | Item], message: Item) -> list[Item]:
    """Return a message's items in order. Each run of parts becomes a copy of `message`, which has no parts yet.

    The first run keeps the message's path and unknown fields; a later one has the path of its first part.
    """
    items: list[Item | list[Part]] = []
    for block in blocks:
        if isinstance(block, Item):
            items.append(_in_message(block, message))
        elif items and isinstance(run := items[-1], list):
            run.append(block)
        else:
            items.append([block])
    if not any(isinstance(item, list) for item in items) and (message.extra or (message.path and not items)):
        items.append([])
    read, is_first = [], True
    for item in items:
        if isinstance(item, list):
            path = message.path if is_first and message.path else item[0].path
            item = replace(message, path=path, parts=tuple(item), extra=message.extra if is_first else None)
            is_first = False
        read.append(item)
    return read


def _in_message(item: Item, message: Item) -> Item:
    """Return the item with its message's choice, and with its role where that is not the one that its kind implies."""
    implied = "user" if item.kind == "tool_result" else "assistant"
    role = None if message.role == implied and item.kind != "message" else message.role
    return replace(item, role=role, choice=message.choice) if role or message.choice else item


def finish_of(reason: str | None, early: Mapping[str, Finish], items: Iterable[Item]) -> Finish | None:
    """Return how a message ended. The items decide between the normal endings: a reason need not show a tool call."""
    if reason is None:
        return None
    return early.get(reason) or ("tool_calls" if any(item.kind == "tool_call" for item in items) else "stop")
