"""Grades for what the model was given to read. A chain on one side may be replayed history on the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import msgspec

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Diff, Location, Reason, Same, Topic
from tapdiff.analysis.diff.segments import Segment, segment_at, segments_of
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.gateway.grading.graded import Aspect, Direction, Grade, Graded, Treatment, arrived, graded
from tapdiff.analysis.gateway.grading.items import (
    STORED,
    TWICE,
    WRONG_CALL,
    field_of_segment,
    grade_items,
    is_call_id,
    is_stored,
)
from tapdiff.tap.model import Call, Item, Setting
from tapdiff.tap.protocols.base import Feature

_PREVIOUS = "previous_response_id"


@dataclass(frozen=True)
class ProxiedTurn:
    """The client's turn and the upstream's, of one proxied call."""

    client: Turn
    upstream: Turn

    @property
    def chains(self) -> tuple[Setting | None, Setting | None]:
        """The setting by which each side continues a stored conversation, if it does."""
        return _chain(self.client.call), _chain(self.upstream.call)

    def items(self) -> tuple[Sequence[Item], Sequence[Item]]:
        """Return the items to compare. Where only one side chains, it gets the history that its server holds."""
        sent, forwarded = self.chains
        return (
            _with_stored(self.client) if sent and not forwarded else self.client.sent,
            _with_stored(self.upstream) if forwarded and not sent else self.upstream.sent,
        )


def _chain(call: Call) -> Setting | None:
    request = call.request_or_empty
    return request.setting(_PREVIOUS) or request.setting("conversation")


def _with_stored(turn: Turn) -> list[Item]:
    system = [item for item in turn.sent[:1] if item.outside_history]
    return [*system, *map(_stored, turn.inherited()), *turn.sent[len(system) :]]


@lru_cache(maxsize=1 << 16)
def _stored(item: Item) -> Item:
    return msgspec.structs.replace(item, path=STORED)


def grade_history(
    direction: Direction, turns: ProxiedTurn, items: Diff[Item], upstream_of: Mapping[Call, Call]
) -> list[Graded]:
    """Return the entries for a request's items, and for its link to a stored conversation."""
    sent, forwarded = turns.chains
    entries = _without_captions(grade_items(Aspect.INPUT, items, direction.protocols))
    if sent and forwarded:
        entries = [_chain_kept(direction, turns, upstream_of), *_with_stored_duplicates(entries, turns.client)]
    elif sent:
        entries = _chain_replayed(direction, turns.client, sent, items, entries)
    elif forwarded:
        change = Change(Topic.SETTING, ChangeKind.ADDED, None, _location(forwarded), name=forwarded.name or "")
        entries.append(
            graded(Aspect.HISTORY, change, Grade(None, Message("replaces the history")), direction.protocols)
        )
    if bool(sent) != bool(forwarded):  # the system prompt has no fixed place among stored items
        entries = [entry for entry in entries if entry.reason not in (Reason.SYSTEM_MOVED, Reason.SYSTEM_HOISTED)]
    entries = _without_references(entries, turns)
    entries = _with_restored(entries, turns.client, upstream_of)
    entries = _with_call_ids(entries, turns)
    return [*(_with_echo(entry, direction) for entry in entries), *_split_calls(direction)]


def _location(setting: Setting) -> Location:
    return Location(setting.path, setting.meaning, setting)


def _whole(entry: Graded, kind: ChangeKind) -> Segment | None:
    """Return the segment that an entry is about, if all of it was added or removed, as `kind` says."""
    change = entry.change
    if change is None or change.kind is not kind or change.keys:
        return None
    return segment_at(change.source or change.target)


def _is_new(entry: Graded) -> bool:
    return entry.reason is not Reason.DUPLICATED and _whole(entry, ChangeKind.ADDED) is not None


def _is_new_dialogue(entry: Graded) -> bool:
    added = _whole(entry, ChangeKind.ADDED)
    return added is not None and added.role != "system" and entry.reason is not Reason.DUPLICATED


def _without_captions(entries: list[Graded]) -> list[Graded]:
    """A tool's image may go upstream in a user message. That and the result may then point to each other."""
    moved = [entry.locations for entry in entries if entry.reason is Same.RESULT_ATTACHMENT]
    if not moved:
        return entries
    call_ids = {source.item.call_id for source, _ in moved if source.item}
    carriers = {target.item for _, target in moved}

    def is_caption(change: Change | None) -> bool:
        if change is None or change.keys or change.reason not in (None, Reason.EXTENDED):
            return False
        source, target = segment_at(change.source), segment_at(change.target)
        if target and target.kind == "result" and target.item.call_id in call_ids:
            return source is None or source.content in target.content
        return source is None and target is not None and target.kind == "text" and target.item in carriers

    return [entry for entry in entries if not is_caption(entry.change)]


def _with_stored_duplicates(entries: list[Graded], turn: Turn) -> list[Graded]:
    """History that is written out beside the chain is read twice."""
    if not any(map(_is_new_dialogue, entries)):
        return entries
    stored = {(segment.role, segment.content) for item in turn.inherited() for segment in segments_of(item)}

    def regraded(entry: Graded) -> Graded:
        added = _whole(entry, ChangeKind.ADDED)
        if not (entry.change and added and (added.role, added.content) in stored):
            return entry
        change = replace(entry.change, reason=Reason.DUPLICATED)
        return replace(entry, change=change, severity="error", remark=TWICE)

    return list(map(regraded, entries))


def _chain_kept(direction: Direction, turns: ProxiedTurn, upstream_of: Mapping[Call, Call]) -> Graded:
    """A gateway may give out response ids of its own, but must turn them back into the upstream's."""
    client, (sent, forwarded) = turns.client, turns.chains
    assert sent and forwarded
    expected = None
    if sent.name == forwarded.name == _PREVIOUS:
        earlier = client.parent and upstream_of.get(client.parent.call)
        keeps_ids = client.response.id is not None and client.response.id == turns.upstream.response.id
        expected = (earlier and earlier.response.id) or (keeps_ids and sent.value)
    if not expected or forwarded.value == expected:
        return arrived(Aspect.HISTORY, sent.path, sent.path, reshaped=sent != forwarded)
    change = Change(Topic.SETTING, ChangeKind.CHANGED, _location(sent), _location(forwarded), name=_PREVIOUS)
    grade = Grade("error", Message("The upstream's id for the response that it continues is {}.", Name(expected)))
    return graded(Aspect.HISTORY, change, grade, direction.protocols)


def _chain_replayed(
    direction: Direction, turn: Turn, chain: Setting, items: Diff[Item], entries: list[Graded]
) -> list[Graded]:
    """Return the entries with one for the chain. If no history took its place, that one stands for all of the loss."""
    stored = [row for row in items.rows if any(item.path == STORED for item in row.sources)]
    nothing_to_replay = turn.past_known and not stored
    if nothing_to_replay or any(row.targets for row in stored) or any(map(_is_new_dialogue, entries)):
        remark = Message("replayed as history")
        return [Graded(Aspect.HISTORY, chain.path, Treatment.TRANSLATED, remark=remark), *entries]
    echo = direction.source.response.echo
    treatment = Treatment.ECHOED if echo and echo.setting(chain.name or "") else None
    change = Change(Topic.SETTING, ChangeKind.REMOVED, _location(chain), None, name=chain.name or "")
    grade = Grade("error", Message("No history was sent in its place, so the model saw only this turn."), treatment)
    others = [entry for entry in entries if not (entry.change and is_stored(entry.change.source))]
    return [graded(Aspect.HISTORY, change, grade, direction.protocols), *others]


def _without_references(entries: list[Graded], turns: ProxiedTurn) -> list[Graded]:
    """What one side only refers to, and the capture does not show, the other side may write out."""
    sent, forwarded = turns.chains
    if not (sent and forwarded) and _refers(turns.client, sent):
        written_out = any(map(_is_new_dialogue, entries))
        entries = [entry for entry in entries if not _is_new(entry) and not (written_out and _is_lost_reference(entry))]
    if not sent and turns.client.sent and _refers(turns.upstream, forwarded):
        entries = [entry for entry in entries if not _may_be_stored(entry, turns.client.sent[-1])]
    return entries


def _refers(turn: Turn, chain: Setting | None) -> bool:
    return (chain is not None and not turn.past_known) or any(item.kind == "reference" for item in turn.sent)


def _is_lost_reference(entry: Graded) -> bool:
    lost = _whole(entry, ChangeKind.REMOVED)
    return lost is not None and lost.item.kind == "reference"


def _may_be_stored(entry: Graded, last: Item) -> bool:
    lost = _whole(entry, ChangeKind.REMOVED)
    return lost is not None and lost.item != last and not lost.item.outside_history


def _with_restored(entries: list[Graded], turn: Turn, upstream_of: Mapping[Call, Call]) -> list[Graded]:
    """A gateway may give the upstream its own earlier answer back, in place of the version that the client got.

    That holds where the client did not write the text out: in a stored item, or in reasoning with no summary. How the
    client's version differed was graded with that answer.
    """
    suspects = {entry: forwarded for entry in entries if (forwarded := _in_place_of_unsent(entry))}
    if not suspects:
        return entries
    answered = set()
    while turn.parent:
        turn = turn.parent
        items = upstream.response.items if (upstream := upstream_of.get(turn.call)) else ()
        answered |= {(segment.kind, segment.content) for item in items for segment in segments_of(item)}
    remark = Message("restored from the upstream's answer")
    return [
        replace(entry, treatment=Treatment.TRANSLATED, severity=None, remark=remark)
        if (forwarded := suspects.get(entry)) and (forwarded.kind, forwarded.content) in answered
        else entry
        for entry in entries
    ]


def _in_place_of_unsent(entry: Graded) -> Segment | None:
    """Return what went upstream in place of content that the client only referred to."""
    change = entry.change
    if not (change and entry.severity) or change.keys or change.reason is not None:
        return None
    source = segment_at(change.source)
    is_unsent = source and (is_stored(change.source) or (source.kind == "reasoning" and not source.content))
    return segment_at(change.target) if is_unsent else None


def _with_call_ids(entries: list[Graded], turns: ProxiedTurn) -> list[Graded]:
    """A gateway may rename a tool call with its result. In a chain, a result needs the id that the upstream gave."""
    renamed = {entry for entry in entries if is_call_id(entry.change) and not entry.severity}
    if not renamed:
        return entries
    calls, results = (
        {item.call_id for item in turns.items()[0] if item.kind == kind} for kind in ("tool_call", "tool_result")
    )
    parent = turns.upstream.parent if turns.upstream.chained else None
    upstream_ids = {item.call_id for item in parent.output} if parent else set()

    def regraded(entry: Graded) -> Graded:
        before, after = (location.value for location in entry.locations)
        if upstream_ids and before not in calls and after not in upstream_ids:
            return replace(entry, treatment=Treatment.CHANGED, severity="error", remark=WRONG_CALL)
        is_accounted_for = entry.reason is Same.ID or after in upstream_ids or (before in calls and before in results)
        return replace(entry, treatment=Treatment.TRANSLATED) if is_accounted_for else replace(entry, severity="note")

    return [regraded(entry) if entry in renamed else entry for entry in entries]


def _with_echo(entry: Graded, direction: Direction) -> Graded:
    """Return the entry as echoed if it is a lost system prompt that the client's response repeats."""
    echo = direction.source.response.echo
    if not (echo and echo.items and entry.severity):
        return entry
    lost = _whole(entry, ChangeKind.REMOVED)
    return replace(entry, treatment=Treatment.ECHOED) if lost and lost.item.outside_history else entry


def _split_calls(direction: Direction) -> Iterator[Graded]:
    """Yield the first of several parallel calls that the gateway put in messages of their own."""
    client, upstream, protocols = direction
    needs_one = protocols.target.has(Feature.ADJACENT_RESULTS) and not protocols.target.has(Feature.MERGES_TURNS)
    if needs_one and (call := _split_call(upstream)):
        if protocols.source.has(Feature.ADJACENT_RESULTS) and _split_call(client):
            return
        location = segments_of(call)[0].location
        remark = Message(
            "Parallel tool calls went upstream in separate assistant messages, but {} needs them in one.",
            protocols.target_title,
        )
        change = Change(Topic.ITEM, ChangeKind.CHANGED, None, location, name="call")
        yield graded(Aspect.INPUT, change, Grade("error", remark), protocols, field=field_of_segment(location))


def _split_call(call: Call) -> Item | None:
    """Return a tool call that directly follows one in another message."""
    for earlier, item in pairwise(call.request_or_empty.items):
        if earlier.kind == item.kind == "tool_call" and earlier.message_path != item.message_path:
            return item
    return None
