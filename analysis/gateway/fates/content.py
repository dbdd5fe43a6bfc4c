"""The fates of messages, attachments, tool calls and reasoning. They are judged alike in requests and in answers."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from analysis.findings import Severity
from analysis.gateway.fates.pieces import Link, Piece
from analysis.gateway.fates.trace import Route, Spot, Topic, Trace, differences, general, intact, parsed
from analysis.phrases import quoted, quoted_difference
from tap.model import ATTACHMENTS, Protocol
from tap.protocols import wire

# Bookkeeping that gateways and SDKs put on items.
_UNREAD_FIELDS = ("provider_specific_fields", "parsed", "parsed_arguments", "index")
_RESPONSES_ONLY = ("phase", "encrypted_content")
_ASSISTANTS_TURN = ("call", "result", "reasoning")


def trace_content(topic: Topic, route: Route, links: list[Link], names: Mapping[str, str]) -> Iterator[Trace]:
    for relation, source, target in links:
        if source and target:
            yield from _arrived(topic, Link(relation, source, target), route.source_protocol, route.target_protocol)
            if source.kind == target.kind == "call" and relation == "altered":
                yield from _altered_call(topic, source, target, names)
        elif source:
            yield _lost(topic, route, source)
        elif target:
            yield _new(topic, target, doubled=relation == "doubled")


def describe(piece: Piece) -> str:
    """Such as "the file rota.pdf (input_file at input[0].content[1])"."""
    if piece.path == "instructions" and not piece.inherited:
        return "instructions"
    where = "earlier in the chain" if piece.inherited else f"at {piece.path}"
    item, part = piece.item, piece.part
    if piece.kind == "text":
        return f"the {item.role} text {where}"
    if part and piece.kind in ATTACHMENTS:
        return f"the {' '.join(filter(None, [piece.kind, part.name or _file_name(piece)]))} ({part.wire_type} {where})"
    if piece.kind in ("call", "result"):
        what = f"the tool call {item.name or ''}" if piece.kind == "call" else "the tool result"
        return f"{what.strip()} ({', '.join(filter(None, [item.call_id, f'{piece.wire_type} {where}']))})"
    encrypted = " with encrypted_content" if item.encrypted else ""
    return f"the {piece.wire_type}{encrypted} {where}"


def _file_name(piece: Piece) -> str | None:
    """A file id, or the end of a URL, whose query may hold a signature."""
    reference = (piece.part and piece.part.reference) or ""
    return None if reference.startswith("sha256:") else reference.partition("?")[0].rpartition("/")[2][-100:]


def _spot(piece: Piece) -> Spot:
    return Spot("(history)" if piece.inherited else piece.path, quoted(piece.content or piece.wire_type))


def _lost(topic: Topic, route: Route, piece: Piece) -> Trace:
    severity: Severity | None = "error"
    no_form = route.target_protocol == "chat" and route.translates and not _fits_chat(piece)
    if piece.kind == "reasoning":
        severity = _lost_reasoning(topic, route, piece)
    elif no_form and piece.kind == "other" and piece.item.kind == "hosted":
        severity = "note" if topic == "answer" else "warning"
    elif piece.item.choice:
        return Trace(topic, "choices[]", "dropped", _spot(piece), None, "error", f"choices[{piece.item.choice}]")
    echo = route.source.answer.echo
    echoed = piece.path == "instructions" and echo is not None and bool(echo.items)
    remark = route.no_form if no_form else ""
    return Trace(
        topic, piece.row, "echoed" if echoed else "dropped", _spot(piece), None, severity, describe(piece), remark
    )


def _fits_chat(piece: Piece) -> bool:
    if piece.kind == "call":
        return piece.item.wire_type in ("function_call", "custom_tool_call")
    by_url = piece.kind == "file" and "://" in piece.content
    return piece.kind not in ("other", "reasoning") and not by_url


def _lost_reasoning(topic: Topic, route: Route, piece: Piece) -> Severity | None:
    """Chat proper cannot carry reasoning, but many servers take and give its text as `reasoning_content`."""
    if piece.inherited:
        return None
    if not route.translates:
        return "error" if piece.content or piece.item.encrypted else "warning"
    if route.source_protocol == "chat":
        return "warning"
    return "warning" if piece.content and (topic == "answer" or not piece.item.encrypted) else "note"


def _new(topic: Topic, piece: Piece, *, doubled: bool) -> Trace:
    severity: Severity | None = "error" if doubled or topic == "answer" else "warning"
    if piece.kind == "reasoning" and not doubled:
        severity = "note" if piece.content and not piece.inherited else None
    elif piece.kind == "other":
        severity = "note"
    remark = "it is there twice" if doubled else ""
    return Trace(topic, piece.row, "added", None, _spot(piece), severity, describe(piece), remark)


@lru_cache(maxsize=1 << 16)
def _arrived(topic: Topic, link: Link, source_protocol: Protocol, target_protocol: Protocol) -> tuple[Trace, ...]:
    relation, source, target = link
    assert source and target
    changed = Trace(topic, source.row, "changed", _spot(source), _spot(target), "error", describe(source))
    if relation == "altered" and source.kind != "call":
        mine, theirs = quoted_difference(source.content, target.content)
        changed = changed._replace(source=Spot(source.path, mine), target=Spot(target.path, theirs))
        if source.kind in ATTACHMENTS and source.content.startswith("sha256:") != target.content.startswith("sha256:"):
            return (changed._replace(severity="note", remark="one side has the data, and the other a link to it"),)
        sizes = f"{len(source.content):,} characters became {len(target.content):,}"
        return (changed._replace(remark="its data differ" if source.kind in ATTACHMENTS else sizes),)
    if relation == "recast":
        mild = source.speaker == "system" and target.speaker == "user"
        return (changed._replace(severity="warning" if mild else "error", remark=f"it became {describe(target)}"),)
    if relation == "moved" and topic != "answer" and not _may_move(source):
        return (changed._replace(remark=f"it is out of order, at {target.path}"),)
    details = () if source.inherited or target.inherited else _details(topic, source, target, target_protocol)
    if (source.item.role, target.item.role) == ("developer", "system") and target.path != "instructions":
        return (changed._replace(severity="warning", remark="its role developer became system"), *details)
    if relation == "altered":
        return tuple(details)
    return (intact(topic, "(history)" if source.inherited else source.row, target.row), *details)


def _may_move(piece: Piece) -> bool:
    """System text is gathered at the top, and the protocols order one turn's calls, results and reasoning freely."""
    return piece.speaker == "system" or piece.kind in _ASSISTANTS_TURN or piece.kind in ATTACHMENTS


def _details(topic: Topic, source: Piece, target: Piece, protocol: Protocol) -> Iterator[Trace]:
    """What a piece carries beside its content."""
    for of_part in (True, False):
        mine, theirs = (_fields(piece, of_part) for piece in (source, target))
        holders = [(piece.part if of_part and piece.part else piece.item).path for piece in (source, target)]
        for difference in differences(mine, theirs) if mine != theirs else ():
            key = difference.keys[0]
            severity: Severity | None = "warning"
            no_form = difference.fate == "dropped" and not _has_form(key, source, protocol)
            if difference.fate == "added" or not difference.source or (key, protocol) == ("namespace", "chat"):
                severity = None
            elif no_form and key in _RESPONSES_ONLY:
                severity = "note"
            elif key in ("encrypted_content", "media_type", "annotations") and not no_form:
                severity = "error"
            spots = difference.spots(*holders)
            subject = f"{difference.suffix[1:]} of {describe(source)}"
            remark = f"{protocol.capitalize()} has no form for it" if no_form else ""
            public = key in ("detail", "filename", "media_type", "phase")
            yield Trace(
                topic, general(spots[0].path), difference.fate, *spots, severity, subject, remark, public=public
            )


def _has_form(key: str, piece: Piece, protocol: Protocol) -> bool:
    if protocol == "responses":
        return key != "name"
    cites_files = key == "annotations" and piece.part and not any("://" in cited for cited in piece.part.citations)
    return key not in _RESPONSES_ONLY and not cites_files and (key, piece.kind) != ("detail", "file")


def _fields(piece: Piece, of_part: bool) -> wire.Object:
    item, part = piece.item, piece.part
    fields: wire.Object = {}
    if not of_part:
        fields = {"name": item.name if item.kind == "message" else None, "encrypted_content": item.encrypted or None}
        fields |= {"arguments": item.arguments} if piece.kind == "other" else {}
    elif part:
        fields = {"filename": part.name, "media_type": part.media_type and part.media_type.replace("mpeg", "mp3")}
        fields |= {"detail": None if part.detail == "auto" else part.detail, "annotations": [*part.citations] or None}
    holder = part if of_part else item
    extra = wire.mapping(parsed(holder.extra if holder else None))
    return fields | {key: value for key, value in extra.items() if key not in _UNREAD_FIELDS}


def _altered_call(topic: Topic, source: Piece, target: Piece, names: Mapping[str, str]) -> Iterator[Trace]:
    mine, theirs = source.item, target.item
    trace = Trace(topic, source.row, "changed", severity="error")
    client, upstream = (theirs, mine) if topic == "answer" else (mine, theirs)
    if client.name != names.get(upstream.name or "", upstream.name):
        spots = Spot(f"{mine.path}.name", mine.name or '""'), Spot(f"{theirs.path}.name", theirs.name or '""')
        yield trace._replace(source=spots[0], target=spots[1], subject=f"the name of {describe(source)}", public=True)
    if _wraps(source, target) or _wraps(target, source):
        yield intact(topic, source.row, target.row)
    elif source.content != target.content:
        before, after = quoted_difference(source.content, target.content)
        spots = Spot(f"{mine.path}.arguments", before), Spot(f"{theirs.path}.arguments", after)
        yield trace._replace(source=spots[0], target=spots[1], subject=f"the arguments of {describe(source)}")


def _wraps(function: Piece, custom: Piece) -> bool:
    """A custom tool's free text travels as the one argument of a function."""
    is_custom = (custom.item.wire_type or "").startswith("custom")
    return is_custom and list(wire.mapping(wire.parse(function.content)).values()) == [custom.item.arguments]
