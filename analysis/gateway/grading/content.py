"""The fates of messages, attachments, tool calls and reasoning. They are judged alike in requests and in answers."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.findings.formatting import counted, quoted, quoted_difference
from tapdiff.analysis.gateway.grading.pieces import Link, Piece
from tapdiff.analysis.gateway.grading.trace import (
    Fate,
    Location,
    Route,
    Topic,
    Trace,
    differences,
    general,
    intact,
    parsed,
)
from tapdiff.tap.model import ATTACHMENTS, Part, Protocol, inline_reference
from tapdiff.tap.protocols import wire

# Bookkeeping that gateways and SDKs put on items.
_UNREAD_FIELDS = ("provider_specific_fields", "parsed", "parsed_arguments", "index", "token_id", "padding")
_RESPONSES_ONLY = ("phase", "encrypted_content", "caller", "created_by")
_DECISIVE = ("encrypted_content", "media_type", "annotations")
# Clients act on these, or must send them back. Only a translation may have no place for them.
_DECISIVE_UNTRANSLATED = re.compile(
    r"phase|namespace|extra_content|images|reasoning_details|thinking_blocks|.*signatures?", re.IGNORECASE
)
_SIGNED = re.compile(r'signature|"data"|"image')
_HOSTED_ARGUMENTS = {"web_search_call": "action", "file_search_call": "queries", "code_interpreter_call": "code"}
_LINK = re.compile(r"\w+://|file")


def trace_content(topic: Topic, route: Route, links: list[Link], names: Mapping[str, str]) -> Iterator[Trace]:
    for relation, source, target in links:
        if source and target:
            yield from _arrived(topic, Link(relation, source, target), route.source_protocol, route.target_protocol)
            if source.kind == target.kind == "call" and relation == "altered":
                yield from _altered_call(topic, source, target, names)
        elif source:
            yield _lost(topic, route, source)
        elif target:
            # Gateways give the same reasoning as both an item's summary and its content.
            thought = target.kind == "reasoning" and len({part.kind for part in target.item.parts}) > 1
            yield _new(topic, target, doubled=relation == "doubled" and not thought)


def describe(piece: Piece) -> str:
    """Such as "the file rota.pdf (input_file at input[0].content[1])"."""
    if piece.path == "instructions" and not piece.inherited:
        return "instructions"
    where = "earlier in the chain" if piece.inherited else f"at {piece.path}"
    item, part = piece.item, piece.part
    if piece.kind == "text":
        return f"the {item.role} text {where}"
    if part and piece.kind in ATTACHMENTS:
        return f"the {' '.join(filter(None, [piece.kind, part.name or _file_name(piece)]))} ({piece.wire_type} {where})"
    if piece.kind in ("call", "result"):
        what = f"the tool call {item.name or ''}" if piece.kind == "call" else "the tool result"
        return f"{what.strip()} ({', '.join(filter(None, [item.call_id, f'{piece.wire_type} {where}']))})"
    encrypted = " with encrypted_content" if item.encrypted else ""
    return f"the {piece.wire_type}{encrypted} {where}"


def _file_name(piece: Piece) -> str | None:
    """A file id, or the end of a URL, whose query may hold a signature."""
    reference = (piece.part and piece.part.reference) or ""
    return None if reference.startswith("sha256:") else reference.partition("?")[0].rpartition("/")[2][-100:]


def shown(piece: Piece) -> Location:
    return Location("(history)" if piece.inherited else piece.path, quoted(piece.content or piece.wire_type))


def _lost(topic: Topic, route: Route, piece: Piece) -> Trace:
    severity: Severity | None = "error"
    no_form = route.target_protocol == "chat" and route.translates and not _fits_chat(piece)
    if piece.kind == "reasoning":
        severity = _lost_reasoning(topic, route, piece)
    elif no_form and _is_hosted_step(piece) and not _is_made_image(topic, piece):
        severity = "note" if topic == "answer" else "warning"
    elif piece.item.choice:
        return Trace(topic, "choices[]", "dropped", shown(piece), None, "error", f"choices[{piece.item.choice}]")
    echo = route.source.response.echo
    echoed = piece.path == "instructions" and echo is not None and bool(echo.items)
    remark = route.no_form if no_form else ""
    fate: Fate = "echoed" if echoed else "dropped"
    return Trace(topic, piece.row, fate, shown(piece), None, severity, describe(piece), remark, group=_group(piece))


def _group(piece: Piece) -> str:
    """A history that was cut short or sent twice is one fault, whatever it holds."""
    return "dialogue" if piece.kind in ("text", "call", "result") and piece.speaker != "system" else ""


def _is_hosted_step(piece: Piece) -> bool:
    return piece.item.kind == "hosted" or '"execution":"server"' in (piece.item.extra or "")


def _is_made_image(topic: Topic, piece: Piece) -> bool:
    """Other hosted calls are steps towards the answer. This one is the answer."""
    return topic == "answer" and piece.wire_type == "image_generation_call"


def _fits_chat(piece: Piece) -> bool:
    if piece.kind == "call" or _is_hosted_step(piece):
        return piece.item.wire_type in ("function_call", "custom_tool_call")
    return piece.kind not in ("other", "reasoning") and not _unreadable_on_chat(piece)


def _unreadable_on_chat(piece: Piece) -> str | None:
    """What Chat lacks for an attachment."""
    if piece.kind == "file" and "://" in piece.content:
        return "file_url"
    by_id = piece.kind == "image" and piece.content.startswith("file") and "://" not in piece.content
    return "file_id on an image" if by_id else None


def _lost_reasoning(topic: Topic, route: Route, piece: Piece) -> Severity | None:
    """Chat proper cannot carry reasoning, but many servers take and give its raw text as `reasoning_content`."""
    if piece.inherited:
        return None
    if not route.translates:
        return "error" if piece.content or piece.item.encrypted else "warning"
    if route.source_protocol == "chat":
        return "warning"
    is_raw = piece.part is not None and piece.part.kind != "summary"
    return "warning" if is_raw and (topic == "answer" or not piece.item.encrypted) else "note"


def _new(topic: Topic, piece: Piece, *, doubled: bool) -> Trace:
    severity: Severity | None = "error" if doubled or topic == "answer" else "warning"
    if piece.kind == "reasoning" and not doubled:
        severity = "note" if piece.content and not piece.inherited else None
    elif piece.kind == "other":
        severity = "note"
    remark = "it is there twice" if doubled else ""
    return Trace(topic, piece.row, "added", None, shown(piece), severity, describe(piece), remark, group=_group(piece))


@lru_cache(maxsize=1 << 16)
def _arrived(topic: Topic, link: Link, source_protocol: Protocol, target_protocol: Protocol) -> tuple[Trace, ...]:
    relation, source, target = link
    assert source and target
    changed = Trace(topic, source.row, "changed", shown(source), shown(target), "error", describe(source))
    if relation == "altered" and source.kind != "call":
        mine, theirs = quoted_difference(source.content, target.content)
        changed = changed._replace(source=Location(source.path, mine), target=Location(target.path, theirs))
        if source.kind in ATTACHMENTS:
            severity, remark = _altered_attachment(source.content, target.content)
            return (changed._replace(severity=severity, remark=remark),)
        return (changed._replace(remark=f"{counted(len(source.content), 'character')} became {len(target.content):,}"),)
    if relation == "recast":
        mild = source.speaker == "system" and target.speaker == "user"
        return (changed._replace(severity="warning" if mild else "error", remark=f"it became {describe(target)}"),)
    translates = source_protocol != target_protocol
    if translates and target_protocol == "chat" and source.kind in ATTACHMENTS:
        if lacking := _unreadable_on_chat(target):
            return (changed._replace(remark=f"Chat has no {lacking}, and it went upstream in another field"),)
        if target.speaker == "tool":
            return (changed._replace(severity="warning", remark="a message with role tool takes only text on Chat"),)
    if source.kind == "call" and source.item.arguments and source.content == "{}" and not target.item.arguments:
        return (changed._replace(remark="its arguments {} became empty, which is not JSON"),)
    inherited = source.inherited or target.inherited
    details = () if inherited else _details(topic, source, target, target_protocol, translates=translates)
    if topic == "answer" and relation == "same" and _cites_other_words(source.part, target.part):
        remark = "its annotations have another start_index or end_index, and so mark other words"
        return (changed._replace(severity="warning", remark=remark), *details)
    if (source.item.role, target.item.role) == ("developer", "system") and target.path != "instructions":
        severity = "note" if translates else "warning"  # many servers of the other protocol know only system
        return (changed._replace(severity=severity, remark="its role developer became system"), *details)
    if relation == "altered":
        return tuple(details)
    return (intact(topic, "(history)" if source.inherited else source.row, target.row), *details)


def _cites_other_words(source: Part | None, target: Part | None) -> bool:
    alike = source and target and (source.text, source.citations) == (target.text, target.citations)
    return bool(alike and source and target and source.spans and source.spans != target.spans)


def _altered_attachment(before: str, after: str) -> tuple[Severity, str]:
    if not after:
        return "error", "it has no data, URL or file_id"
    if before == inline_reference(after):
        return "error", "its base64 data lost the data: prefix"
    if after == inline_reference(before):
        return "error", "its URL or file_id stands where base64 data belongs"
    if bool(_LINK.match(before)) != bool(_LINK.match(after)) and "sha256:" in (before[:7], after[:7]):
        return "note", "one side has the data, and the other a link to it"
    return "error", "its data differ"


def _details(topic: Topic, source: Piece, target: Piece, protocol: Protocol, *, translates: bool) -> Iterator[Trace]:
    """What a piece carries beside its content."""
    for of_part in (True, False):
        mine, theirs = (_fields(piece, of_part) for piece in (source, target))
        for difference in differences(mine, theirs) if mine != theirs else ():
            key = difference.keys[0]
            severity: Severity | None = "warning"
            no_form = difference.fate == "dropped" and not _has_form(key, source, protocol)
            is_new_id = difference.fate == "changed" and key.endswith("_id")  # which a gateway may turn back
            must_pass = _DECISIVE_UNTRANSLATED.fullmatch(key) or (source.item.kind == "hosted" and not is_new_id)
            if (key, difference.target) == ("detail", "low"):
                pass  # the model sees a thumbnail
            elif difference.fate == "added" or not difference.source or (key, protocol) == ("namespace", "chat"):
                severity = None
            elif (no_form and key in _RESPONSES_ONLY) or (topic == "input" and _only_a_label(key, source)):
                severity = "note"
            elif (key in _DECISIVE and not no_form) or (must_pass and not translates):
                severity = "error"
            elif translates and topic == "answer" and _is_an_aside(key, difference.source, source):
                severity = "note"
            spots = difference.spots(*(_holder(piece, key, of_part) for piece in (source, target)))
            subject = f"{difference.suffix[1:]} of {describe(source)}"
            remark = f"{protocol.capitalize()} has no form for it" if no_form else ""
            public = key in ("detail", "filename", "media_type", "phase")
            yield Trace(
                topic, general(spots[0].path), difference.fate, *spots, severity, subject, remark, public=public
            )


def _is_an_aside(key: str, value: object, piece: Piece) -> bool:
    """A provider's own field on a message, that holds nothing to show or to hand back."""
    of_message = piece.kind == "text" or key in _beside(piece, "message")
    return of_message and key not in _DECISIVE and not _SIGNED.search(wire.to_json({key: value}))


def _only_a_label(key: str, piece: Piece) -> bool:
    """An earlier answer's citations, and the name of a file that the provider already holds."""
    return key == "annotations" or (key == "filename" and piece.content.startswith("file"))


def _holder(piece: Piece, key: str, of_part: bool) -> str:
    """The path of the object that has this field."""
    part = piece.part
    if not of_part and key in _beside(piece, "message"):
        return piece.item.path.rpartition(".")[0]
    if not (of_part and part) or (key == "annotations" and part.wire_type is None):
        return piece.item.path
    return f"{part.path}.{part.wire_type}" if part.nested and key in ("detail", "filename") else part.path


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
        if piece.kind == "other" and item.arguments:
            value = wire.parse(item.arguments)
            name = _HOSTED_ARGUMENTS.get(piece.wire_type, "arguments")
            fields[name] = item.arguments if value is wire.NOT_JSON else value
        if item.kind == "hosted":
            fields["output"] = item.text or None
    elif part:
        fields = {"filename": part.name, "media_type": part.media}
        fields |= {"detail": None if part.detail == "auto" else part.detail, "annotations": [*part.citations] or None}
    holder = part if of_part else item
    extra = wire.mapping(parsed(holder.extra if holder else None))
    if item.kind == "tool_result" and item.path.startswith("input"):
        extra.pop("tools", None)  # which are traced as tools
    if not of_part and item.beside:
        extra |= _beside(piece, "message") | {f"function.{key}": v for key, v in _beside(piece, "function").items()}
    return fields | {key: value for key, value in extra.items() if key.rpartition(".")[2] not in _UNREAD_FIELDS}


def _beside(piece: Piece, holder: str) -> wire.Object:
    return wire.mapping(wire.mapping(parsed(piece.item.beside)).get(holder))


def _altered_call(topic: Topic, source: Piece, target: Piece, names: Mapping[str, str]) -> Iterator[Trace]:
    mine, theirs = source.item, target.item
    trace = Trace(topic, source.row, "changed", severity="error")
    client, upstream = (theirs, mine) if topic == "answer" else (mine, theirs)
    if client.name != names.get(upstream.name or "", upstream.name):
        spots = Location(f"{mine.path}.name", mine.name or '""'), Location(f"{theirs.path}.name", theirs.name or '""')
        yield trace._replace(source=spots[0], target=spots[1], subject=f"the name of {describe(source)}", public=True)
    if mine.choice != theirs.choice:
        remark = f"it moved to choices[{theirs.choice}], and clients read one choice"
        yield trace._replace(source=shown(source), target=shown(target), subject=describe(source), remark=remark)
    if _wraps(source, target) or _wraps(target, source):
        yield intact(topic, source.row, target.row)
    elif source.content != target.content:
        before, after = quoted_difference(source.content, target.content)
        spots = Location(f"{mine.path}.arguments", before), Location(f"{theirs.path}.arguments", after)
        yield trace._replace(source=spots[0], target=spots[1], subject=f"the arguments of {describe(source)}")


def _wraps(function: Piece, custom: Piece) -> bool:
    """A custom tool's free text travels as the one argument of a function."""
    is_custom = (custom.item.wire_type or "").startswith("custom")
    return is_custom and list(wire.mapping(wire.parse(function.content)).values()) == [custom.item.arguments]
