"""Grades for what a gateway did to the token counts."""

import re
from collections.abc import Iterator, Sequence

from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason, Row, Same, Topic
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.diff.usage import COUNTS, diff_usage
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.findings.message import NOTHING, Message, WirePath
from tapdiff.analysis.gateway.grading.graded import (
    TRANSLATED,
    Aspect,
    Direction,
    Grade,
    Graded,
    Treatment,
    arrived,
    graded,
)
from tapdiff.analysis.gateway.proxied_call import server_failed
from tapdiff.analysis.metrics.prices import billed_output
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.fields import INCLUDE_USAGE
from tapdiff.tap.protocols.registry import adapter

_PARTS: dict[str, list[tuple[str, ...]]] = {
    "usage.input": [("cached",), ("cache_write",), ("cached", "cache_write")],
    "usage.output": [("reasoning",)],
}
_TIMING = re.compile(r"time|duration|latency|per_sec|_ms$")


def grade_usage(direction: Direction, rows: Sequence[Row[Location]], rounds: Sequence[Call]) -> Iterator[Graded]:
    """Yield the entries for usage. After the gateway's own tool loop, the client's counts cover all rounds."""
    upstream, client, protocols = direction
    reported, passed_on = upstream.response.usage, client.response.usage
    earlier = [call.response.usage for call in rounds if call.response.usage]
    if reported and server_failed(upstream):
        return  # its counts stop where its answer did
    if reported and passed_on and earlier:
        rows = list(diff_usage(_sum(reported, earlier), _sum(passed_on, [])))
    for row in rows:
        if not (row.changes or row.equivalences):
            yield arrived(Aspect.USAGE, *[without_positions(side[0].path) for side in (row.sources, row.targets)])
        for change in row.changes:
            grade = _grade(direction, change) if reported and passed_on else _whole(direction, change)
            yield graded(Aspect.USAGE, change, grade, protocols)
        for change in row.equivalences:
            if change.reason is Same.RESTATED:
                yield graded(Aspect.USAGE, change, TRANSLATED, protocols)
    if reported and passed_on:
        yield from _unrequested_chunk(direction)


def _sum(last: Usage, earlier: list[Usage]) -> Usage:
    """Return the counts of all calls together, with no details."""
    stated = [count for count in COUNTS if getattr(last, count) is not None]
    totals = {count: sum(getattr(usage, count) or 0 for usage in (last, *earlier)) for count in stated}
    return Usage(last.names, **totals, extra=None)


def _not_requested(call: Call, protocol: Adapter) -> bool:
    return protocol.has(Feature.USAGE_ON_REQUEST) and call.stream is not None and not call.value(INCLUDE_USAGE)


def _whole(direction: Direction, change: Change) -> Grade:
    upstream, client, protocols = direction
    if change.kind is ChangeKind.ADDED:
        remark = Message("The upstream reported none, so the counts are the gateway's own.")
        if _not_requested(upstream, protocols.source):
            remark = Message("{} The gateway did not ask for them with {}.", remark, WirePath(INCLUDE_USAGE))
        return Grade("warning", remark)
    if _not_requested(client, protocols.target):
        return Grade(None, Message("the client did not ask for it"))
    return Grade("error")


def _grade(direction: Direction, change: Change) -> Grade:
    count = change.name.removeprefix("usage.")
    if count not in COUNTS:
        return _detail(change)
    is_unexpected = count == "reasoning" and not direction.protocols.target.has(Feature.REASONING_COUNT)
    if change.reason is Reason.NO_FORM or (is_unexpected and change.kind is ChangeKind.REMOVED):
        return Grade("note")  # the main counts still include it
    reported = direction.source.response.usage
    if count == "output" and reported and change.target and change.target.value == billed_output(reported):
        return Grade(None, Message("with the reasoning tokens"), Treatment.TRANSLATED)
    if change.kind is ChangeKind.ADDED:
        return Grade(None if count == "total" else "warning")
    return Grade("warning" if count == "cache_write" else "error", _miscounted_part(change, reported))


def _miscounted_part(change: Change, reported: Usage | None) -> Message:
    """Return a sentence if two counts differ by just one of their parts, which not every protocol counts in."""
    before, after = (location.value for location in change.locations)
    if reported is None or after is None:
        return NOTHING
    for counts in _PARTS.get(change.name, ()):
        if abs(before - after) == sum(getattr(reported, count) or 0 for count in counts):
            paths = listed(WirePath(adapter(reported.names).usage_path(count)) for count in counts)
            how = "leaves out the upstream's {}." if after < before else "counts the upstream's {} twice."
            return Message("The client's count " + how + " Both figures are shown with their parts included.", paths)
    return NOTHING


def _detail(change: Change) -> Grade:
    no_form, added = change.reason is Reason.NO_FORM, change.kind is ChangeKind.ADDED
    if "token" in change.name.lower() and not (no_form and "[" in change.name):  # a list only divides a main count
        return Grade("warning" if no_form or added else "error")
    if added:
        return Grade()
    return Grade("note" if no_form or _TIMING.search(change.name) else "warning")


def _unrequested_chunk(direction: Direction) -> Iterator[Graded]:
    """A gateway that requests usage for its own accounting must keep the chunk to itself."""
    upstream, client, protocols = direction
    if not (client.stream and _not_requested(client, protocols.target)):
        return
    with_choices = {step.position for step in client.stream.steps if step.kind != "usage"}
    has_own_chunk = any(step.position not in with_choices for step in client.stream.steps)
    if has_own_chunk and (protocols.differ or upstream.value(INCLUDE_USAGE)):
        remark = Message(
            "The client did not set {}, so it may fail on a chunk that has no choices[0].", WirePath(INCLUDE_USAGE)
        )
        change = Change(Topic.RESPONSE, ChangeKind.ADDED, None, Location("usage", True), name="usage chunk")
        field, subject = Message("usage chunk"), Message("a usage chunk")
        yield graded(Aspect.OUTPUT, change, Grade("warning", remark), protocols, field=field, subject=subject)
