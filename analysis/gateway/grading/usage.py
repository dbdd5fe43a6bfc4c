"""The fate of the token counts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tapdiff.analysis.gateway.grading.trace import Fate, Location, Route, Trace, general, intact, parsed, spot
from tapdiff.analysis.gateway.proxied_call import broke
from tapdiff.analysis.metrics.prices import billed_output
from tapdiff.tap.model import Call, Protocol, Usage
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS

_TIMING = re.compile(r"time|duration|latency|per_sec|_ms$")
_TOTALS = ("input", "output", "total")
_INCLUDE_USAGE = "stream_options.include_usage"


def trace_usage(route: Route, rounds: Sequence[Call]) -> Iterator[Trace]:
    said, told = route.source.response.usage, route.target.response.usage
    if said and told:
        earlier = [call.response.usage for call in rounds if call.response.usage]
        yield from _counts(route, said, told, earlier)
        yield from () if earlier else _details(route, said, told)
        yield from _unasked_chunk(route)
    elif said and not broke(route.source):
        trace = Trace("usage", "usage", "dropped", _summary(said), Location("usage"), "error", public=True)
        unasked = route.target_protocol == "chat" and route.target.stream and not route.target.value(_INCLUDE_USAGE)
        yield trace._replace(severity=None, remark="the client did not ask for it") if unasked else trace
    elif told:
        unasked = route.source_protocol == "chat" and route.source.stream and not route.source.value(_INCLUDE_USAGE)
        remark = "the upstream reported none, so the counts are the gateway's own"
        remark += f"; it did not ask for them with {_INCLUDE_USAGE}" if unasked else ""
        yield Trace("usage", "usage", "added", Location("usage"), _summary(told), "warning", "", remark, public=True)


def _unasked_chunk(route: Route) -> Iterator[Trace]:
    """A gateway that asks for usage for its own books must keep the chunk to itself."""
    client, upstream = route.target, route.source
    if not client.stream or client.value(_INCLUDE_USAGE) or not (route.translates or upstream.value(_INCLUDE_USAGE)):
        return
    others = {step.position for step in client.stream.steps if step.type != "usage"}
    if any(step.position not in others for step in client.stream.steps):
        remark = f"the client did not set {_INCLUDE_USAGE}, so it may read choices[0] of a chunk that has none"
        target = Location("usage", "(present)")
        yield Trace("answer", "usage chunk", "added", None, target, "warning", "a usage chunk", remark)


def _summary(usage: Usage) -> Location:
    counts = {path: getattr(usage, count) for count, path in USAGE_PATHS[usage.names].items()}
    return Location("usage", ", ".join(f"{path} {value}" for path, value in counts.items() if value is not None))


def _counts(route: Route, said: Usage, told: Usage, earlier: list[Usage]) -> Iterator[Trace]:
    for count, path in USAGE_PATHS[said.names].items():
        before, after = getattr(said, count), getattr(told, count)
        source, target = spot(f"usage.{path}", before), spot(f"usage.{USAGE_PATHS[told.names][count]}", after)
        if earlier and before is not None:
            before += sum(getattr(usage, count) or 0 for usage in earlier)
            source = Location(source.path, f"{before} in {len(earlier) + 1} calls")
        if before is None and after is None:
            continue
        if before == after or (count == "output" and not earlier and after == billed_output(said)):
            yield intact("usage", source.path, target.path)
            continue
        fate: Fate = "added" if before is None else "dropped" if after is None else "changed"
        trace = Trace("usage", source.path, fate, source, target, "error", name=f"usage.{count}", public=True)
        if count not in _TOTALS and not before and not after:
            yield trace._replace(severity=None)
        elif count not in _TOTALS and not before and _has_detail(said, count, after):
            yield trace._replace(fate="translated", severity=None, remark="from the provider's own name for it")
        elif before is None:
            yield trace._replace(severity=None if count == "total" else "warning")
        else:
            yield trace._replace(severity="warning") if count == "cache_write" else trace


def _has_detail(usage: Usage, count: str, value: int | None) -> bool:
    word = "cache" if count.startswith("cache") else count
    return any(word in name and found == value for name, (_, found) in _flat(usage).items())


def _details(route: Route, said: Usage, told: Usage) -> Iterator[Trace]:
    """What a usage object holds beside the main counts. A zero says no more than an omission."""
    before, after = _flat(said), _flat(told)
    for name in before | after:
        source, target = (side.get(name, (_path(name, usage), None)) for side, usage in ((before, said), (after, told)))
        if source[1] == target[1]:
            yield intact("usage", general(source[0]), general(target[0]))
            continue
        if not source[1] and not target[1]:
            continue
        fate: Fate = "added" if source[1] is None else "dropped" if target[1] is None else "changed"
        trace = Trace("usage", general(source[0]), fate, spot(*source), spot(*target), "warning", public=True)
        value, other = (target[1], said) if fate == "added" else (source[1], told)
        no_form, counts_tokens = fate == "dropped" and route.translates, "token" in name.lower()
        if fate != "changed" and _restates(name, value, other):
            yield trace._replace(severity=None, remark="another count says the same")
        elif not counts_tokens and (fate == "added" or no_form or _TIMING.search(name)):
            yield trace._replace(severity=None if fate == "added" else "note")
        elif no_form:
            yield trace._replace(target=None, remark=route.no_form)
        else:
            yield trace._replace(severity="error") if counts_tokens and fate != "added" else trace


def _flat(usage: Usage) -> dict[str, tuple[str, Any]]:
    """Each detail's path and value, by its path in Chat's words."""
    found = {}
    pending = [("usage", parsed(usage.extra))]
    while pending:
        path, value = pending.pop()
        if type(value) is dict:
            pending += [(f"{path}.{key}", member) for key, member in reversed(value.items())]
        elif type(value) is list:
            pending += [(f"{path}[{n}]", member) for n, member in enumerate(value)][::-1]
        elif value is not None:
            found[_renamed(path, usage.names, "chat")] = path, value
    return found


def _path(name: str, usage: Usage) -> str:
    return _renamed(name, "chat", usage.names)


def _renamed(path: str, source: Protocol, target: Protocol) -> str:
    for count in ("input", "output"):
        mine, theirs = (f"usage.{USAGE_PATHS[names][count]}_details." for names in (source, target))
        path = path.replace(mine, theirs)
    return path


def _restates(name: str, value: Any, usage: Usage) -> bool:
    """Whether the main counts imply a detail, as they do DeepSeek's cache misses or the text tokens of a text."""
    sent, made, cached, reasoning = (count or 0 for count in (usage.input, usage.output, usage.cached, usage.reasoning))
    implied = {
        "cache": (cached, usage.cache_write, sent - cached),
        "reasoning": (reasoning,),
        "text_tokens": (sent, sent - cached, made, made - reasoning),
        ".input_tokens": (sent,),
        ".output_tokens": (made,),
    }
    return any(word in name and value in values for word, values in implied.items())
