"""The fate of the token counts."""

from collections.abc import Iterator, Sequence

from analysis.gateway.fates.trace import Fate, Route, Spot, Trace, intact, spot
from analysis.prices import billed_output
from tap.model import Call, Usage
from tap.protocols.fieldmap import USAGE_PATHS

_TOTALS = ("input", "output", "total")
_INCLUDE_USAGE = "stream_options.include_usage"


def trace_usage(route: Route, rounds: Sequence[Call]) -> Iterator[Trace]:
    said, told = route.source.answer.usage, route.target.answer.usage
    if said and told:
        earlier = [call.answer.usage for call in rounds if call.answer.usage]
        yield from _counts(route, said, told, earlier)
        yield from _unasked_chunk(route)
    elif said:
        trace = Trace("usage", "usage", "dropped", _summary(said), Spot("usage"), "error", public=True)
        unasked = route.target_protocol == "chat" and route.target.stream and not route.target.value(_INCLUDE_USAGE)
        yield trace._replace(severity=None, remark="the client did not ask for it") if unasked else trace
    elif told:
        unasked = route.source_protocol == "chat" and route.source.stream and not route.source.value(_INCLUDE_USAGE)
        remark = "the upstream reported none, so the counts are the gateway's own"
        remark += f"; it did not ask for them with {_INCLUDE_USAGE}" if unasked else ""
        yield Trace("usage", "usage", "added", Spot("usage"), _summary(told), "warning", "", remark, public=True)


def _unasked_chunk(route: Route) -> Iterator[Trace]:
    """A gateway that asks for usage for its own books must keep the chunk to itself."""
    client, upstream = route.target, route.source
    if not client.stream or client.value(_INCLUDE_USAGE) or not (route.translates or upstream.value(_INCLUDE_USAGE)):
        return
    others = {step.position for step in client.stream.steps if step.type != "usage"}
    if any(step.position not in others for step in client.stream.steps):
        remark = f"the client did not set {_INCLUDE_USAGE}, so it may read choices[0] of a chunk that has none"
        target = Spot("usage", "(present)")
        yield Trace("answer", "usage chunk", "added", None, target, "warning", "a usage chunk", remark)


def _summary(usage: Usage) -> Spot:
    counts = {path: getattr(usage, count) for count, path in USAGE_PATHS[usage.names].items()}
    return Spot("usage", ", ".join(f"{path} {value}" for path, value in counts.items() if value is not None))


def _counts(route: Route, said: Usage, told: Usage, earlier: list[Usage]) -> Iterator[Trace]:
    for count, path in USAGE_PATHS[said.names].items():
        before, after = getattr(said, count), getattr(told, count)
        source, target = spot(f"usage.{path}", before), spot(f"usage.{USAGE_PATHS[told.names][count]}", after)
        if earlier and before is not None:
            before += sum(getattr(usage, count) or 0 for usage in earlier)
            source = Spot(source.path, f"{before} in {len(earlier) + 1} calls")
        if before is None and after is None:
            continue
        if before == after or (count == "output" and not earlier and after == billed_output(said)):
            yield intact("usage", source.path, target.path)
            continue
        fate: Fate = "added" if before is None else "dropped" if after is None else "changed"
        trace = Trace("usage", source.path, fate, source, target, "error", name=f"usage.{count}", public=True)
        if count not in _TOTALS and not before and not after:
            yield trace._replace(severity=None)
        elif before is None:
            yield trace._replace(severity=None if count == "total" else "warning")
        else:
            yield trace._replace(severity="warning") if count == "cache_write" else trace
