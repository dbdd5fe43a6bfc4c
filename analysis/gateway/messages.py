"""The words and the evidence for a graded change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason, Topic
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.segments import Segment, segment_at
from tapdiff.analysis.findings.evidence import in_request, in_response
from tapdiff.analysis.findings.finding import ABSENT, Evidence, Finding, Hit
from tapdiff.analysis.findings.formatting import listed, quoted, quoted_difference
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded, Treatment
from tapdiff.analysis.gateway.grading.items import STORED, is_stored, wire_type
from tapdiff.analysis.report.escaping import clipped
from tapdiff.tap.model import ATTACHMENTS, Call, EncryptedDigest, Item, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address

_MOST_NAMED = 200  # fields, tools and files in one finding's message; more than any request has tools
_LONGEST_VALUE = 80  # characters in a sentence; the evidence has more
_LONGEST_FILE_NAME = 100
_ID_KEYS = ("id", "call_id", "name")
_MOVES = (Reason.REORDERED, Reason.SYSTEM_MOVED, Reason.SYSTEM_HOISTED, Reason.REASONING_MOVED)
_NOUNS = {
    "role": "the role",
    "id": "the id",
    "call_id": "the call id",
    "name": "the name",
    "arguments": "the arguments",
    "signature": "the signature",
}


@dataclass(frozen=True, slots=True)
class NamingHit(Hit):
    names: tuple[str, ...] = ()  # of all that it is about; its message names the first


def name_everything(findings: Iterable[Finding]) -> None:
    """Add the other fields, tools and files to each finding's message, which is that of its first hit."""
    for finding in findings:
        names = dict.fromkeys(name for hit in finding.hits if isinstance(hit, NamingHit) for name in hit.names)
        if others := list(names)[1:]:
            finding.message += f" The same goes for {listed(others, most=_MOST_NAMED)}."


@lru_cache(maxsize=1 << 14)  # an agent's history has the same entries in every turn
def short_name(entry: Graded) -> str:
    """Return how a list names an entry."""
    assert entry.change
    if entry.aspect is Aspect.MODEL:
        return "{} (to {})".format(*shown_values(entry.change))
    segment = segment_at(entry.locations[0])
    if segment and not entry.subject and (entry.change.keys or segment.kind not in ATTACHMENTS):
        # A history may have hundreds of each kind, so these are named by their kind.
        return entry.field
    name = _subject(entry) or _path(entry.change)
    return f"{name} ({_no_form(entry)})" if entry.reason is Reason.NO_FORM else name


def sentence(entry: Graded) -> str:
    """Return what the gateway did, and why it matters. It quotes no prompt or answer."""
    change = entry.change
    assert change
    remarks = [entry.remark if entry.severity else ""]
    if change.reason is Reason.NO_FORM:
        remarks.append(f"{_no_form(entry)}.")
    elif change.reason is Reason.ROLE and (target := segment_at(change.target)):
        remarks.append(f"It became {describe(target)}.")
    return " ".join(filter(None, [f"The gateway {_action(entry, change)}.", *remarks]))


def route(call: Call) -> str:
    return f"{call.method} {address(call.url).path}"


def _action(entry: Graded, change: Change) -> str:
    subject, source, target = _subject(entry), change.source, change.target
    label = subject or _path(change)
    side = "the client's answer" if entry.aspect.in_response else "the upstream request"
    before, after = shown_values(change)
    is_public = change.is_public
    elsewhere = _shown_path(target) if source and target and target.path != source.path else None
    if change.reason is Reason.NO_FORM and change.topic is Topic.ITEM:
        elsewhere = None  # the path where it would belong is not one of that protocol
    if entry.treatment is Treatment.ADDED:
        return f"added {label}{f' ({after})' if is_public and not subject else ''} to {side}"
    if entry.treatment in (Treatment.DROPPED, Treatment.ECHOED):
        value = f" ({before})" if source and is_public and not subject else ""
        place = f", so {side} has no {elsewhere}" if elsewhere else f" from {side}"
        place = f": {side} has no {target.path}" if target and not source else place
        is_echoed = entry.treatment is Treatment.ECHOED
        return f"dropped {label}{value}{place}" + ", yet its response echoes it as if it had been applied" * is_echoed
    values = (
        f" from {_shortened(before)} to {_shortened(after)}"
        if source and target and is_public and before != after
        else ""
    )
    return f"{'moved' if change.reason in _MOVES else 'changed'} {label}{values}" + (
        f" ({elsewhere} in {side})" if elsewhere else ""
    )


def _no_form(entry: Graded) -> str:
    assert entry.target_protocol
    return f"{entry.target_protocol.title} has no form for it"


def _path(change: Change) -> str:
    return change.locations[-1 if change.kind is ChangeKind.ADDED else 0].path


def _shown_path(location: Location) -> str:
    return STORED if is_stored(location) else location.path


def _shortened(value: str) -> str:
    return "omitted" if value == ABSENT else clipped(value, _LONGEST_VALUE)


def _subject(entry: Graded) -> str:
    """Return how a message names what changed, or "" where its path says it all."""
    change = entry.change
    if entry.subject or change is None:
        return entry.subject
    location = change.locations[0]
    if tool := location.tool:
        return _describe_tool(tool) if change.keys in ((), ("type",)) else f"{location.path} of the tool {tool.label}"
    if (segment := segment_at(location)) is None:
        return ""
    if not change.keys:
        return describe(segment)
    inside = path_suffix(change.keys)[1:]
    inside = _wire_key(segment.item, inside) if inside == "encrypted_content" else inside
    return f"{_NOUNS.get(inside, inside)} of {describe(segment)}"


def _describe_tool(tool: Tool) -> str:
    return f"the {tool.kind} tool {tool.name} ({tool.path})" if tool.name else f"the {tool.kind} tool ({tool.path})"


def describe(segment: Segment) -> str:
    """Return a phrase such as `the file "rota.pdf" (input_file at input[0].content[1])`."""
    item, part = segment.item, segment.part
    if item.outside_history:
        return item.path
    where = "earlier in the chain" if item.path == STORED else f"at {segment.location.path}"
    if segment.kind in ("text", "empty"):
        return f"the {'commentary' if item.phase == 'commentary' else item.role or item.kind} text {where}"
    typed = f"{wire_type(segment)} {where}"
    if part and segment.kind in ATTACHMENTS:
        name = part.name or _file_name(part.reference or "")
        return f"the {segment.kind} {quoted(name)} ({typed})" if name else f"the {segment.kind} ({typed})"
    if segment.kind in ("call", "result"):
        what = f"the tool call {item.name or ''}" if segment.kind == "call" else "the tool result"
        call_id = item.call_id if len(item.call_id or "") <= _LONGEST_VALUE else None  # it carries a signature
        return f"{what.strip()} ({', '.join(filter(None, [call_id, typed]))})"
    signature = f" with {_wire_key(item, 'encrypted_content')}" if item.encrypted else ""
    return f"the {wire_type(segment)}{signature} {where}"


def _wire_key(item: Item, key: str) -> str:
    return item.path_of(key).rpartition(".")[2]


def _file_name(reference: str) -> str | None:
    """Return a file id, or the end of a URL without its query, which may hold a signature."""
    if reference.startswith("sha256:"):
        return None
    return reference.partition("?")[0].rpartition("/")[2][-_LONGEST_FILE_NAME:]


def evidence(call: GradedCall, entry: Graded) -> Iterator[Evidence]:
    change = entry.change
    if change is None:
        return
    is_public, (before, after) = change.is_public, shown_values(change)
    if entry.aspect.in_response:
        at, source, target = in_response, call.upstream, call.client
    else:
        at, source, target = in_request, call.proxied.client, call.proxied.forwarded
    if change.source:
        yield at(source, _shown_path(change.source), before, public=is_public)
    if change.target:
        yield at(target, _shown_path(change.target), after, public=is_public)
    if change.source and entry.treatment is Treatment.ECHOED:
        yield in_response(source, change.source.path, before, public=is_public)


def shown_values(change: Change) -> tuple[str, str]:
    """Return both values as text. Two long texts are shown from where they differ."""
    before, after = change.source and change.source.value, change.target and change.target.value
    is_content = change.topic is Topic.ITEM and change.keys in ((), ("arguments",))
    if is_content and type(before) is type(after) is str and before != after:
        return quoted_difference(before, after)
    return _shown(change, change.source), _shown(change, change.target)


def _shown(change: Change, location: Location | None) -> str:
    if location is None or (value := location.value) is None:
        return ABSENT
    if isinstance(value, EncryptedDigest):
        return f"{value.size:,} characters (sha256:{value.digest})"
    if not change.keys and (segment := segment_at(location)):
        return quoted(value or wire_type(segment))
    if not change.keys and location.setting:
        return location.setting.json
    if (change.topic, change.name) == (Topic.USAGE, "usage"):
        return ", ".join(f"{path} {count}" for path, count in value.items())
    is_name = (
        change.name == "model" or change.topic is Topic.FINISH or (location.tool and change.keys in ((), ("type",)))
    )
    is_id = change.topic is Topic.ITEM and change.keys[0] in _ID_KEYS
    return value if value and type(value) is str and (is_name or is_id) else wire.to_json(value)
