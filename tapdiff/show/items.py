"""One message, tool call or result, for reading."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from tapdiff.analysis.report.messages import readable_json
from tapdiff.show.lines import Limit, Line, StyledText, quotation, spaced
from tapdiff.tap.model import ATTACHMENTS, Item, Part, Tool

_ROLE_STYLES = {"system": "magenta", "developer": "magenta", "user": "cyan", "assistant": "green"}
_ONE_LINE_OF_JSON = 100


def role_label(item: Item) -> StyledText:
    """Return the item's role or kind, and the style for that."""
    match item.kind:
        case "message":
            return item.role or "message", "bold " + _ROLE_STYLES.get(item.role or "", "")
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
    item: Item, tool_names: Mapping[str, str | None], limit: Limit | None, origin: str, *, full: bool
) -> Iterator[Line]:
    """Yield the item. `tool_names` gives the tool behind each call id, and `origin` says where the item comes from."""
    details = (
        item.call_id or (item.id if item.kind == "reference" else None),
        "encrypted" if item.encrypted else None,
        item.status if item.status != "completed" else None,
        f"choice {item.choice}" if item.choice else None,
        origin,
    )
    name = tool_name(item) or tool_names.get(item.call_id or "")
    yield Line(Text("  ").join([spaced(role_label(item), (name, "bold")), spaced(*((d, "dim") for d in details))]))
    if item.arguments:
        yield from quotation(indent_long_json(item.arguments), limit)
    for part in item.parts:
        if text := part_text(part):
            style = "yellow" if part.kind == "refusal" else "italic" if item.kind == "reasoning" else ""
            yield from quotation(indent_long_json(text) if item.kind == "tool_result" else text, limit, style)
        for citation in dict.fromkeys(part.citations):
            yield from quotation(f"[cites {citation}]", limit, "dim")
    if item.extra and (full or not (item.parts or item.arguments)):
        yield from quotation(f"[fields] {indent_long_json(item.extra)}", limit, "dim")


def part_text(part: Part) -> str:
    if part.kind in ATTACHMENTS:
        source = part.reference if part.size is None else f"{part.size:,} bytes inline, {(part.reference or '')[:15]}"
        details = (part.name, part.media_type, source, part.detail and f"detail {part.detail}")
        return f"[{part.kind}: {', '.join(filter(None, details))}]"
    if part.kind == "refusal":
        return f"[refusal] {part.text}"
    return part.text or (f"[{part.wire_type}] {part.extra or ''}" if part.kind == "other" else "")


def indent_long_json(text: str) -> str:
    """Return JSON indented if it would not fit on a line. Other text stays exactly as it was sent."""
    return readable_json(text) if len(text) > _ONE_LINE_OF_JSON else text
