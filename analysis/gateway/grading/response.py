"""Grades for what a gateway did to a response: its items, how it finished, its other fields and its stream."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from tapdiff.analysis.diff import Change, ChangeKind, Diff, Location, Reason, ResponseDiff, Row, Same, Topic
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.formatting import counted, sentences
from tapdiff.analysis.findings.message import NOTHING, Message, Name
from tapdiff.analysis.findings.terms import last_key
from tapdiff.analysis.gateway.grading.graded import (
    TRANSLATED,
    Aspect,
    Direction,
    Grade,
    Graded,
    Treatment,
    arrived,
    graded,
    graded_by_name,
)
from tapdiff.analysis.gateway.grading.items import grade_items, is_call_id
from tapdiff.analysis.gateway.grading.usage import grade_usage
from tapdiff.analysis.gateway.proxied_call import broke_off, server_failed
from tapdiff.tap.model import NORMAL_FINISHES, Call, Finish, Item, ItemKind, Response
from tapdiff.tap.protocols.base import Adapter, Feature

_THINKING = re.compile(r"\s*<think>(.*?)</think>(.*)", re.DOTALL)
_BARE_TAGS = re.compile(r"<think>\s*</think>")
_INCOMPLETE_REASONS: dict[str, str] = {"length": "max_output_tokens"}
_STREAMED_CHANNELS: dict[ItemKind, tuple[str, ...]] = {
    "reasoning": ("reasoning", "summary"),
    "tool_call": ("arguments",),
}
_SOURCES = ("citations", "search_results")  # where Perplexity and others list what an answer cites
_OF_FAILURES = ("error", "excerpt")  # the rules about failures judge these
_RATE_LIMITS = ("x-ratelimit-", "anthropic-ratelimit-")


def upstream_items(upstream: Response, client: Response) -> Sequence[Item]:
    """Return the upstream's items. Open models write reasoning into the text, and a gateway may move it out."""
    if not client.items_of("reasoning"):
        return upstream.items
    return [part for item in upstream.items for part in _without_think_tags(item)]


def _without_think_tags(item: Item) -> list[Item]:
    if item.kind != "message" or not item.parts or not (found := _THINKING.match(item.parts[0].text)):
        return [item]
    reasoning, text = (msgspec.structs.replace(item.parts[0], text=group) for group in found.groups())
    return [
        Item("reasoning", item.path, parts=(reasoning,), choice=item.choice),
        msgspec.structs.replace(item, parts=(text, *item.parts[1:])),
    ]


def grade_response(direction: Direction, diff: ResponseDiff, rounds: Sequence[Call]) -> Iterator[Graded]:
    """Yield the entries for a response. `rounds` are the earlier calls of a tool loop that the gateway ran itself."""
    upstream, client, _ = direction
    yield from _items(direction, diff.items, ran_tools=bool(rounds))
    if upstream.response.finish not in (None, "pending") and not broke_off(upstream):
        yield from (_finish(direction, row) for row in diff.finish.rows)
    for row in diff.other.rows:
        yield from _field(direction, row)
    yield from _deltas(direction)
    if not server_failed(client):
        yield from _rate_limits(direction)
        yield from grade_usage(direction, diff.usage.rows, rounds)


def _items(direction: Direction, items: Diff[Item], *, ran_tools: bool) -> Iterator[Graded]:
    for entry in grade_items(Aspect.OUTPUT, items, direction.protocols):
        change = entry.change
        if change and change.kind is ChangeKind.ADDED and change.target and not change.keys:
            # Reasoning that was put into the text is reported as that, without the tags around it.
            if _BARE_TAGS.fullmatch(change.target.value) or (ran_tools and change.reason is not Reason.DUPLICATED):
                continue
        elif change and is_call_id(change) and change.name == "call" and not entry.severity:
            yield _call_id(direction, entry)
            continue
        yield entry


def _call_id(direction: Direction, entry: Graded) -> Graded:
    """A new id is survivable if the gateway restores it, which the next request shows."""
    source, target = entry.locations
    entry = replace(entry, field=Message("tool call id"))
    needs_none = (target.item and target.item.is_legacy_call) or direction.protocols.target.has(
        Feature.OPTIONAL_CALL_IDS
    )
    if needs_none and not target.value:
        return replace(entry, treatment=Treatment.TRANSLATED)
    before, after = (
        Counter(item.call_id for item in call.response.items_of("tool_call"))
        for call in (direction.source, direction.target)
    )
    if not target.value or after[target.value] > (before[source.value] if source.value else 1):
        treatment = Treatment.CHANGED if target.value else Treatment.DROPPED
        remark = Message("The client cannot say which tool call a result belongs to.")
        return replace(entry, treatment=treatment, severity="error", remark=remark)
    if entry.reason is Same.ID or not source.value:
        return replace(entry, treatment=Treatment.TRANSLATED)
    is_item_id = source.item is not None and target.value == source.item.id
    remark = Message("The new value is the item's id, not its call_id." if is_item_id else "")
    return replace(entry, severity="warning", remark=remark)


def _finish(direction: Direction, row: Row[Location]) -> Graded:
    protocols = direction.protocols
    field = protocols.source.paths.finish
    for change in (*row.changes, *row.equivalences):
        if grade := _grade_finish(direction, change):
            return graded(Aspect.FINISH, change, grade, protocols, field=field)
    return arrived(Aspect.FINISH, field, protocols.target.paths.finish)


def _grade_finish(direction: Direction, change: Change) -> Grade | None:
    upstream, client, protocols = direction
    before, after = upstream.response.finish, client.response.finish
    if before == after and after in NORMAL_FINISHES and _mislabels_calls(direction):
        field, value = last_key(protocols.target.paths.finish), Name(protocols.target.wire_finishes["tool_calls"])
        return Grade("error", Message("Clients run tool calls only if {} is {}.", field, value))
    # A protocol with no general "incomplete" has only the output limit to report.
    is_nearest = (before, after) == ("incomplete", "length") and protocols.differ
    if isinstance(change.reason, Same) or is_nearest:
        return None
    if before == after:
        return Grade("note", Message("Both values mean the same."))
    if after in NORMAL_FINISHES:
        remark = Message("The client will treat an unfinished answer as complete.")
        return Grade("error", sentences(remark, _due_finish(before, protocols.target)))
    if after == "incomplete":
        return Grade("warning", Message("Its incomplete_details.reason does not give the real reason."))
    return Grade("error")


def _due_finish(finish: Finish | None, protocol: Adapter) -> Message:
    """Return a sentence on how a protocol reports a finish, if it can."""
    if not (finish and (due := protocol.wire_finishes.get(finish))):
        return NOTHING
    if due == protocol.wire_finishes.get("incomplete") and finish != "incomplete":
        return Message("It should be {}, with the reason {}.", Name(due), Name(_INCOMPLETE_REASONS.get(finish, finish)))
    return Message("It should be {}.", Name(due))


def _mislabels_calls(direction: Direction) -> bool:
    client, protocol = direction.target, direction.protocols.target
    is_forced = protocol.has(Feature.NESTED_VARIANTS) and isinstance(client.value("tool_choice"), dict)
    if not protocol.has(Feature.TOOL_CALL_FINISH) or is_forced:
        return False  # after a forced call, OpenAI itself says `stop`
    makes_calls = bool(client.response.items_of("tool_call"))
    return makes_calls != (client.response.wire_finish in (protocol.wire_finishes["tool_calls"], "function_call"))


def _field(direction: Direction, row: Row[Location]) -> Iterator[Graded]:
    if row.sources and row.targets and not row.changes and not row.equivalences:
        yield arrived(Aspect.OUTPUT, *[without_positions(side[0].path) for side in (row.sources, row.targets)])
    for change in row.changes:
        is_added_to_envelope = change.kind is ChangeKind.ADDED and not change.keys
        if change.name not in _OF_FAILURES and not is_added_to_envelope:
            yield graded(Aspect.OUTPUT, change, _grade_field(direction, change), direction.protocols)


def _grade_field(direction: Direction, change: Change) -> Grade:
    upstream, client, protocols = direction
    before, after = (location.value for location in change.locations)
    dropped = change.kind is ChangeKind.REMOVED
    if change.name == "model" and not dropped:
        # Giving the client its own alias back is usual. Whether that hides another model shows in the request.
        is_alias = change.reason is Reason.SAME_MODEL or after in (client.value("model"), upstream.value("model"))
        return TRANSLATED if is_alias else Grade("note")
    if change.name == "logprobs" and dropped:
        return Grade("error" if client.value("logprobs") is True else None)
    if change.name == "service_tier":  # the tier that served a call sets its price
        if not dropped:
            return Grade("note" if (before, after) == ("default", "auto") else "warning")
        was_chosen = client.value("service_tier") not in (None, "auto", "default")
        return Grade("warning" if was_chosen and not protocols.differ else None)
    if change.name in _SOURCES:
        return Grade("warning")
    # A translation builds a new envelope, so the table is enough for what it leaves out of the old one.
    return Grade(None if dropped and protocols.differ else "note")


def _deltas(direction: Direction) -> Iterator[Graded]:
    """Yield what the upstream streamed and the client got only at the end. `check` sees that for text."""
    upstream, client, protocols = direction
    if not (upstream.stream and client.stream) or protocols.target.has(Feature.LONG_DELTAS):
        return
    for kind, channels in _STREAMED_CHANNELS.items():
        streamed, passed_on = (
            [text for text in stream.texts if text.channel in channels and text.deltas]
            for stream in (upstream.stream, client.stream)
        )
        items = client.response.items_of(kind)
        has_content = any(item.arguments or any(part.text for part in item.parts) for item in items)
        if streamed and has_content and not passed_on:
            name = Message("{} deltas", Name(channels[0]))
            source = Location(streamed[0].path, counted(streamed[0].deltas, "delta"))
            change = Change(Topic.RESPONSE, ChangeKind.REMOVED, source, None, name=name)
            grade = Grade("warning", Message("The client gets them only in the finished item."))
            yield graded_by_name(Aspect.OUTPUT, change, grade, protocols)


def _rate_limits(direction: Direction) -> Iterator[Graded]:
    """Clients pace themselves by the rate limit headers. A gateway may put its own limits in their place."""
    given, passed_on = (
        [
            Location(Message("header {}*", Name(start)), value)
            for name, value in call.response_headers
            for start in _RATE_LIMITS
            if name.lower().startswith(start)
        ]
        for call in (direction.source, direction.target)
    )
    if given and passed_on:
        yield arrived(Aspect.OUTPUT, given[0].path, passed_on[0].path)
    elif given:
        field = given[0].path
        change = Change(Topic.RESPONSE, ChangeKind.REMOVED, given[0], Location(field), name=field)
        yield graded_by_name(Aspect.OUTPUT, change, Grade("warning"), direction.protocols)
