"""The content of an item, apart from how a protocol writes it."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.tap.model import ATTACHMENTS, Item
from tapdiff.tap.protocols import wire

_sorted_json = msgspec.json.Encoder(order="sorted").encode
_packed = msgspec.msgpack.Encoder().encode


class CanonicalItem(NamedTuple):
    role: str  # "system", "user", "assistant", "call" or "result"
    text: str
    attachments: tuple[str, ...] = ()


@capture_cache(maxsize=1 << 16)
def canonical(item: Item) -> CanonicalItem | None:
    """Return the content, or None for an empty answer and for what not every protocol carries, such as reasoning."""
    if item.kind == "tool_call":
        return CanonicalItem("call", f"{item.name or item.wire_type}({canonical_json(item.arguments or '{}')})")
    if item.kind not in ("message", "tool_result"):
        return None
    text = "".join([part.text for part in item.parts if part.kind not in ("image", "file")]).strip()
    attachments = tuple([part.reference or part.kind for part in item.parts if part.kind in ATTACHMENTS])
    if item.kind == "tool_result":
        return CanonicalItem("result", canonical_json(text), attachments)
    if item.role == "assistant":
        return CanonicalItem("assistant", canonical_json(text)) if text else None
    return CanonicalItem("system" if item.is_instruction else "user", text, attachments)


def canonical_json(text: str) -> str:
    """Return one spelling for a JSON object, array or string. Other text stays as it is."""
    if text.lstrip()[:1] not in ("{", "[", '"') or (value := wire.parse(text)) is wire.NOT_JSON:
        return text
    return _sorted_json(value).decode()


def stable_hash(value: object) -> int:
    """Return 64 bits for some strings and numbers that, unlike their `hash`, are the same in every process."""
    return int.from_bytes(hashlib.blake2b(_packed(value), digest_size=8).digest(), signed=True)


def by_model(item: Item) -> bool:
    return item.kind in ("tool_call", "reasoning", "hosted") or item.role == "assistant"


def in_dialogue(item: Item) -> bool:
    """Return whether every protocol can carry it, and it is no system prompt."""
    return (content := canonical(item)) is not None and content.role != "system"


def dialogue(items: Iterable[Item]) -> list[Item]:
    return list(filter(in_dialogue, items))


def calls_answered(items: Iterable[Item], *, by_name: bool = False) -> dict[Item, Item | None]:
    """Return each tool result with the earlier call that it answers, if any.

    A result names its call by id. Where the call has none, as on Gemini, it is the earliest unanswered one with the
    result's name. `by_name` takes all calls that way.
    """
    by_id: dict[str, Item] = {}
    waiting: dict[str | None, deque[Item]] = defaultdict(deque)
    answered: dict[Item, Item | None] = {}
    for item in items:
        if item.kind == "tool_call" and item.call_id and not by_name:
            by_id[item.call_id] = item
        elif item.kind == "tool_call":
            waiting[item.name].append(item)
        elif item.kind == "tool_result":
            named = waiting[item.name]
            answered[item] = by_id.get(item.call_id or "") or (named.popleft() if named else None)
    return answered
