"""Items cut into segments: the units that a translation may regroup without changing what the model reads."""

from dataclasses import dataclass
from typing import Literal

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.diff.change import Location
from tapdiff.tap.model import Item, Part

type SegmentKind = Literal["text", "refusal", "image", "file", "audio", "call", "result", "reasoning", "other", "empty"]


@dataclass(frozen=True, slots=True)
class Segment:
    """One part of a message, a result or reasoning, or else a whole item."""

    kind: SegmentKind
    role: str  # system and developer are one, and a result's is "tool"
    content: str  # the text, a call's arguments, an attachment's reference, or the type of anything else
    item: Item
    part: Part | None = None

    @property
    def location(self) -> Location:
        return Location((self.part or self.item).path, self.content, item=self.item, part=self.part)


def role_of(item: Item) -> str:
    if item.kind in ("tool_call", "reasoning"):
        return "assistant"
    if item.kind == "message":
        return "system" if item.is_instruction else item.role or "user"
    return "tool" if item.kind == "tool_result" else ""


@capture_cache(maxsize=1 << 16)
def segments_of(item: Item) -> tuple[Segment, ...]:
    """Return an item's segments. Every item has at least one."""
    role = role_of(item)
    if item.kind == "tool_call":
        return (Segment("call", role, canonical_json(item.arguments or "{}"), item),)
    if item.kind not in ("message", "tool_result", "reasoning"):
        return (Segment("other", role, f"{item.wire_type or item.kind} {item.name or ''}".strip(), item),)
    segments = [_of_part(part, item, role) for part in item.parts]
    if any(segment.kind != "empty" for segment in segments):
        return tuple(segments)
    # With no content, a result still answers its call, and reasoning may be encrypted or stored.
    is_reasoning = item.kind == "reasoning" and (item.encrypted or item.id)
    if item.kind == "tool_result" or is_reasoning:
        return (Segment("reasoning" if is_reasoning else "result", role, "", item), *segments)
    if item.images:
        return (Segment("other", role, "images", item),)
    return tuple(segments) or (Segment("empty", role, "", item),)


def _of_part(part: Part, item: Item, role: str) -> Segment:
    if part.kind in ("image", "file", "audio"):
        return Segment(part.kind, role, part.text or part.reference or "", item, part)
    if part.kind == "other" and not part.text:
        return Segment("other", role, part.wire_type or "", item, part)
    if not (text := part.text.strip()):
        return Segment("empty", role, "", item, part)
    if item.kind == "tool_result":
        return Segment("result", role, canonical_json(text), item, part)
    if item.kind == "reasoning":
        return Segment("reasoning", role, text, item, part)
    return Segment("refusal" if part.kind == "refusal" else "text", role, text, item, part)


def segment_at(location: Location | None) -> Segment | None:
    """Return the segment that a location lies in, if it lies in an item."""
    if location is None or location.item is None:
        return None
    return next((one for one in segments_of(location.item) if one.part == location.part), None)
