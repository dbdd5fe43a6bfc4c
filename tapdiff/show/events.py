"""A stream as a timeline, with each finding at its event."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rich.text import Text

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import clipped
from tapdiff.analysis.report.escaping import one_line
from tapdiff.show import facts
from tapdiff.show.columns import Columns
from tapdiff.show.conversation import title
from tapdiff.show.findings import finding_summary
from tapdiff.show.lines import BLANK, Line, StyledText, hanging, plain, quotation
from tapdiff.tap.model import Call, Step, Stream
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.sse import Event

_TITLES = ("event", "at", "timeline", "type", "content")
_TIMELINE_CELLS = 20
_NARROW = 100
_EXCERPT_LENGTH = 200
# The fields that lead from an event to its delta, and those in a delta that are not the model's text.
_AROUND_DELTA = ("choices", "candidates", "content")
_IN_DELTA = ("delta", "parts", "function", "tool_calls", "function_call")
_NOT_TEXT = ("role", "type", "id", "name", "stop_reason", "stop_sequence", "signature", "thoughtSignature")


def timeline(
    call: Call, stream: Stream, events: Sequence[Event], findings: Sequence[Finding], width: int | None, *, full: bool
) -> Iterator[Line]:
    """Yield a row for each run of deltas. With `full`, each event has its own, and its data below."""
    findings_at: dict[int | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        places = [one.event for one in finding.evidence if one.call is call and one.place == "event"]
        findings_at[next((at for at in reversed(places) if at is not None and at < len(events)), None)].append(finding)
    steps = {step.position: step for step in stream.steps}
    alone = range(len(events)) if full else [at for at in findings_at if at is not None]
    after_runs = (step.position + step.count for step in stream.steps)
    bounds = {0, len(events), *steps, *after_runs, *alone, *(at + 1 for at in alone)}
    runs = [range(*ends) for ends in pairwise(sorted(bound for bound in bounds if bound <= len(events)))]
    end_ms = max((event.ms or 0 for event in events), default=0)
    prefix = "response." if width and width < _NARROW else ""  # left off every type
    kept = [n for n, name in enumerate(_TITLES) if end_ms or name not in ("at", "timeline")]
    whole_rows = (_cells(run, events[run.start : run.stop], steps.get(run.start), end_ms, prefix) for run in runs)
    rows = [[cells[n] for n in kept] for cells in whole_rows]
    columns = Columns.around([_TITLES[n] for n in kept], rows, right=(0, 1) if end_ms else (0,))
    if width:
        columns.widths[-1] = max(width - sum(size + 2 for size in columns.widths[:-1]), len(_TITLES[-1]))
        columns.shrink(width, narrowest=_TIMELINE_CELLS)

    yield from (title(call), Line(plain(f"{facts.delivery(call)}; {facts.times(call)}", "dim")), BLANK)
    yield Line(columns.head())
    for run, row in zip(runs, rows, strict=True):
        yield Line(columns.row(row))
        if full:
            yield from quotation(events[run.start].data.decode(errors="backslashreplace"), None, "dim")
        yield from (hanging(Text("  ^ "), finding_summary(finding)) for finding in findings_at.get(run.start, ()))
    if findings_at.get(None):
        yield BLANK
        yield from (Line(finding_summary(finding)) for finding in findings_at[None])


def _cells(run: range, events: Sequence[Event], step: Step | None, end_ms: float, prefix: str) -> list[StyledText]:
    first = events[0]
    name = one_line(clipped(first.type.removeprefix(prefix) or "(no type)", 60))
    text = "".join(piece for event in events for piece in _delta_texts(event.payload))
    carried = wire.to_json(text[:_EXCERPT_LENGTH]) if text else _event_summary(first, step)
    return [
        (f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]), "dim"),
        (facts.duration(first.ms), ""),
        (_bar(events, end_ms), "cyan"),
        (f"{name} x{len(run)}" if len(run) > 1 else name, ""),
        (one_line(clipped(carried, _EXCERPT_LENGTH)), "green" if text else "dim"),
    ]


def _bar(events: Sequence[Event], end_ms: float) -> str:
    """Return a bar that is lit where the events arrived. Buffered events all stand in one place."""
    times = [event.ms for event in events if event.ms is not None and end_ms]
    lit = {min(int(ms / end_ms * _TIMELINE_CELLS), _TIMELINE_CELLS - 1) for ms in times}
    return "".join("█" if cell in lit else "·" for cell in range(_TIMELINE_CELLS))


def _delta_texts(value: object, in_delta: bool = False) -> Iterator[str]:
    for member in wire.sequence(value):
        yield from _delta_texts(member, in_delta)
    for key, member in wire.mapping(value).items():
        if isinstance(member, str):
            if key == "delta" or (in_delta and key not in _NOT_TEXT):
                yield member
        elif key in _IN_DELTA or (key in _AROUND_DELTA and not in_delta):
            yield from _delta_texts(member, key in _IN_DELTA)


def _event_summary(event: Event, step: Step | None) -> str:
    if event.payload is None:
        return wire.excerpt(event.data)
    payload = wire.mapping(event.payload)
    error = wire.mapping(wire.mapping(payload.get("response")).get("error") or payload.get("error")) or payload
    texts = [
        wire.text(fields.get(key)) for fields, key in ((payload, "text"), (payload, "arguments"), (error, "message"))
    ]
    named = (step.item_type, step.name, step.call_id, step.status) if step else ()
    return " ".join(
        [*filter(None, named), *(wire.to_json(text[:_EXCERPT_LENGTH]) for text in texts if text is not None)]
    )
