"""The words and the evidence for a graded change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason, Topic
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.segments import Segment, segment_at
from tapdiff.analysis.findings.evidence import changed_value, in_request, in_response
from tapdiff.analysis.findings.finding import ABSENT, Evidence, Finding, Hit
from tapdiff.analysis.findings.formatting import (
    clipped,
    joined,
    listed,
    quoted,
    quoted_difference,
    sentences,
    setting_value,
)
from tapdiff.analysis.findings.message import NOTHING, Message, Name, WirePath, as_path
from tapdiff.analysis.findings.terms import last_key, title_of
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded, Treatment
from tapdiff.analysis.gateway.grading.items import STORED, is_stored, wire_type
from tapdiff.analysis.report.shared_paths import inner_path
from tapdiff.tap.model import ATTACHMENTS, EncryptedDigest

_MOST_NAMED = 200  # fields, tools and files in one finding's message; more than any request has tools
_LONGEST_VALUE = 80  # characters in a sentence; the evidence has more
_LONGEST_FILE_NAME = 100
_ID_KEYS = ("id", "call_id", "name")
_MOVES = (Reason.REORDERED, Reason.SYSTEM_MOVED, Reason.SYSTEM_HOISTED, Reason.REASONING_MOVED)
_NOUNS = {
    "role": Message("the role"),
    "id": Message("the id"),
    "call_id": Message("the call id"),
    "name": Message("the name"),
    "arguments": Message("the arguments"),
    "signature": Message("the signature"),
}


@dataclass(frozen=True, slots=True)
class NamingHit(Hit):
    names: tuple[str, ...] = ()  # of all that it is about; its message names the first


def name_everything(findings: Iterable[Finding]) -> None:
    """Add the other fields, tools and files to each finding's message, which is that of its first hit."""
    for finding in findings:
        names = dict.fromkeys(name for hit in finding.hits if isinstance(hit, NamingHit) for name in hit.names)
        if others := list(names)[1:]:
            finding.message = Message("{} The same goes for {}.", finding.message, listed(others, most=_MOST_NAMED))


@lru_cache(maxsize=1 << 14)  # an agent's history has the same entries in every turn
def name_in_list(entry: Graded) -> str:
    assert entry.change
    if entry.aspect is Aspect.MODEL:
        return Message("{} (to {})", *shown_values(entry.change))
    segment = segment_at(entry.locations[0])
    if segment and not entry.subject and (entry.change.keys or segment.kind not in ATTACHMENTS):
        # A history may have hundreds of each kind, so these are named by their kind.
        return shareable_path(entry, entry.field)
    name = _subject(entry) or _path(entry, entry.change)
    return Message("{} ({})", name, _no_equivalent(entry)) if entry.reason is Reason.NO_FORM else name


def sentence(entry: Graded) -> Message:
    """Return what the gateway did, and why it matters."""
    change = entry.change
    assert change
    remarks = [entry.remark] if entry.severity else []
    if change.reason is Reason.NO_FORM:
        remarks.append(Message("{}.", _no_equivalent(entry)))
    elif change.reason is Reason.ROLE and (target := segment_at(change.target)):
        remarks.append(Message("It became {}.", _describe_segment(target)))
    return sentences(Message("The gateway {}.", _action(entry, change)), *remarks)


def _action(entry: Graded, change: Change) -> Message:
    subject, source, target = _subject(entry), change.source, change.target
    label = subject or _path(entry, change)
    side = Message("the client's answer" if entry.aspect.in_response else "the upstream request")
    before, after = shown_values(change)
    elsewhere = shareable_path(entry, _place(target)) if source and target and target.path != source.path else None
    if change.reason is Reason.NO_FORM and change.topic is Topic.ITEM:
        elsewhere = None  # the path where it would belong is not one of that protocol
    if entry.treatment is Treatment.ADDED:
        return Message("added {}{} to {}", label, _aside(after) if change.is_public and not subject else "", side)
    if entry.treatment in (Treatment.DROPPED, Treatment.ECHOED):
        if target and not source:
            place = Message(": {} has no {}", side, shareable_path(entry, _place(target)))
        else:
            place = Message(", so {} has no {}", side, elsewhere) if elsewhere else Message(" from {}", side)
        is_echoed = entry.treatment is Treatment.ECHOED
        echo = ", but still echoes it in the response as if it had been applied" if is_echoed else ""
        value = _aside(before) if source and change.is_public and not subject else ""
        return Message("dropped {}{}{}" + echo, label, value, place)
    action = Message("moved {}" if change.reason in _MOVES else "changed {}", label)
    if source and target and change.is_public and before != after:
        action = Message("{} from {} to {}", action, _shortened(before), _shortened(after))
    return Message("{} ({} in {})", action, elsewhere, side) if elsewhere else action


def _aside(value: str) -> Message:
    return Message(" ({})", value)


def _no_equivalent(entry: Graded) -> Message:
    assert entry.target_protocol
    return Message("{} has no equivalent", title_of(entry.target_protocol))


def shareable_path(entry: Graded, path: str) -> str:
    """A request's unknown fields are parameters, which a shared report names. A response's may be anything."""
    return inner_path(path) if entry.aspect.in_response and type(path) is str else as_path(path)


def _path(entry: Graded, change: Change) -> str:
    return shareable_path(entry, change.locations[-1 if change.kind is ChangeKind.ADDED else 0].path)


def _place(location: Location) -> str:
    return STORED if is_stored(location) else location.path


def _shortened(value: str) -> str:
    return Message("omitted") if value == ABSENT else clipped(value, _LONGEST_VALUE)


def _subject(entry: Graded) -> str:
    """Return how a message names what changed, or nothing where its path says it all."""
    change = entry.change
    if entry.subject or change is None:
        return entry.subject
    location = change.locations[0]
    if tool := location.tool:
        if change.keys not in ((), ("type",)):
            return Message("{} of the tool {}", as_path(location.path), Name(tool.label))
        return sentences(
            Message("the {} tool", Name(tool.kind)), Name(tool.name or ""), Message("({})", WirePath(tool.path))
        )
    if (segment := segment_at(location)) is None:
        return NOTHING
    if not change.keys:
        return _describe_segment(segment)
    inside = path_suffix(change.keys)[1:]
    inside = last_key(segment.item.path_of(inside)) if inside == "encrypted_content" else inside
    field = _NOUNS.get(inside) or inner_path(inside)
    return Message("{} of {}", field, _describe_segment(segment))


def _describe_segment(segment: Segment) -> str:
    """Return a phrase such as `the file "rota.pdf" (input_file at input[0].content[1])`."""
    item, part = segment.item, segment.part
    if item.outside_history:
        return as_path(item.path)
    where = Message("earlier in the chain" if item.path == STORED else "at {}", WirePath(segment.location.path))
    if segment.kind in ("text", "empty"):
        return Message(
            "the {} text {}", Name("commentary" if item.phase == "commentary" else item.role or item.kind), where
        )
    typed = sentences(wire_type(segment), where)
    if part and segment.kind in ATTACHMENTS:
        name = part.name or _file_name(part.reference or "")
        return Message("the {} ({})", sentences(Name(segment.kind), quoted(name) if name else ""), typed)
    if segment.kind in ("call", "result"):
        what = (
            sentences(Message("tool call"), Name(item.name or "")) if segment.kind == "call" else Message("tool result")
        )
        call_id = item.call_id if len(item.call_id or "") <= _LONGEST_VALUE else None  # it carries a signature
        return Message("the {} ({})", what, joined(", ", [Name(call_id or ""), typed]))
    signature = Message(" with {}", last_key(item.path_of("encrypted_content"))) if item.encrypted else ""
    return Message("the {}{} {}", wire_type(segment), signature, where)


def _file_name(reference: str) -> str | None:
    """Return a file id, or the end of a URL without its query, which may hold a signature."""
    if reference.startswith("sha256:"):
        return None
    return reference.partition("?")[0].rpartition("/")[2][-_LONGEST_FILE_NAME:]


def evidence(call: GradedCall, entry: Graded) -> Iterator[Evidence]:
    change = entry.change
    if change is None:
        return
    before, after = shown_values(change)
    if entry.aspect.in_response:
        at, source, target = in_response, call.upstream, call.client
    else:
        at, source, target = in_request, call.proxied.client, call.proxied.forwarded
    if change.source:
        yield at(source, _place(change.source), before)
    if change.target:
        yield at(target, _place(change.target), after)
    if change.source and entry.treatment is Treatment.ECHOED:
        yield in_response(source, change.source.path, before)


def shown_values(change: Change) -> tuple[str, str]:
    """Return both values as text. Two long texts are shown from where they differ."""
    before, after = change.values
    is_content = change.topic is Topic.ITEM and change.keys in ((), ("arguments",))
    if is_content and type(before) is type(after) is str and before != after:
        return quoted_difference(before, after)
    return _shown(change, change.source), _shown(change, change.target)


def _shown(change: Change, location: Location | None) -> str:
    if location is None or (value := location.value) is None:
        return ABSENT
    if isinstance(value, Message):
        return value
    if isinstance(value, EncryptedDigest):
        return Message("{:,} characters (sha256:{})", value.size, Name(value.digest))
    if not change.keys and (segment := segment_at(location)):
        return quoted(value or wire_type(segment))
    if not change.keys and location.setting:
        return setting_value(location.setting)
    if (change.topic, change.name) == (Topic.USAGE, "usage"):
        return joined(", ", [Message("{} {}", WirePath(path), count) for path, count in value.items()])
    if change.topic is Topic.FINISH and value:  # such as "incomplete (max_output_tokens)"
        finish, _, reason = value.removesuffix(")").partition(" (")
        return Message("{} ({})" if reason else "{}", Name(finish), Name(reason))
    is_name = change.name == "model" or (location.tool and change.keys in ((), ("type",)))
    is_id = change.topic is Topic.ITEM and change.keys[0] in _ID_KEYS
    if value and type(value) is str and (is_name or is_id):
        return Name(value) if change.is_public else value
    return changed_value(change, value)
