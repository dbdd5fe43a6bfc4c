"""One message, tool call or result, for reading."""

from collections.abc import Iterator, Mapping

import msgspec
from rich.text import Text

from tapdiff.show.lines import Limit, Line, quotation, spaced
from tapdiff.tap.model import ATTACHMENTS, Item, Part, Tool
from tapdiff.tap.protocols import wire

_SPEAKER_STYLES = {"system": "magenta", "developer": "magenta", "user": "cyan", "assistant": "green"}
_ONE_LINE_OF_JSON = 100


def speaker(item: Item) -> tuple[str, str]:
    """Who or what it is, and the style for that."""
    match item.kind:
        case "message":
            return item.role or "message", "bold " + _SPEAKER_STYLES.get(item.role or "", "")
        case "tool_call":
            return "tool call", "bold yellow"
        case "tool_result":
            return "tool result", "bold blue"
        case "hosted":
            return "hosted tool", "bold yellow"
    return ("reasoning" if item.kind == "reasoning" else item.wire_type or item.kind), "bold"


def tool_name(item: Item) -> str | None:
    return item.name or (item.wire_type if item.kind in ("tool_call", "hosted") else None)


def tool_label(tool: Tool) -> str:
    return f"{tool.namespace}.{tool.label}" if tool.namespace else tool.label


def item_lines(
    item: Item, called: Mapping[str, str | None], limit: Limit | None, origin: str, *, full: bool
) -> Iterator[Line]:
    """`called` gives the tool behind each call id, and `origin` says where the item comes from."""
    details = (
        item.call_id or (item.id if item.kind == "reference" else None),
        "encrypted" if item.encrypted else None,
        item.status if item.status != "completed" else None,
        f"choice {item.choice}" if item.choice else None,
        origin,
    )
    name = tool_name(item) or called.get(item.call_id or "")
    yield Line(Text("  ").join([spaced(speaker(item), (name, "bold")), spaced(*((d, "dim") for d in details))]))
    if item.arguments:
        yield from quotation(readable_json(item.arguments), limit)
    for part in item.parts:
        if text := part_text(part):
            style = "yellow" if part.kind == "refusal" else "italic" if item.kind == "reasoning" else ""
            yield from quotation(readable_json(text) if item.kind == "tool_result" else text, limit, style)
        for citation in dict.fromkeys(part.citations):
            yield from quotation(f"[cites {citation}]", limit, "dim")
    if item.extra and (full or not (item.parts or item.arguments)):
        yield from quotation(f"[fields] {readable_json(item.extra)}", limit, "dim")


def part_text(part: Part) -> str:
    if part.kind in ATTACHMENTS:
        source = part.reference if part.size is None else f"{part.size:,} bytes inline, {(part.reference or '')[:15]}"
        details = (part.name, part.media_type, source, part.detail and f"detail {part.detail}")
        return f"[{part.kind}: {', '.join(filter(None, details))}]"
    if part.kind == "refusal":
        return f"[refusal] {part.text}"
    return part.text or (f"[{part.wire_type}] {part.extra or ''}" if part.kind == "other" else "")


def readable_json(text: str) -> str:
    """A long JSON object or array, indented. Other text stays as it is."""
    if len(text) <= _ONE_LINE_OF_JSON or text[0] not in "{[" or (value := wire.parse(text)) is wire.NOT_JSON:
        return text
    return msgspec.json.format(wire.to_json(value), indent=2)
