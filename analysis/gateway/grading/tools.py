"""The fates of tool definitions."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.gateway.grading.schemas import equivalent, schema_severity
from tapdiff.analysis.gateway.grading.trace import (
    Fate,
    Location,
    Route,
    Trace,
    differences,
    general,
    intact,
    parsed,
    spot,
)
from tapdiff.tap.model import Protocol, Request, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import TITLES

type Matches = tuple[tuple[Tool | None, Tool | None], ...]

_CHAT_KINDS = ("function", "custom", "web_search")
_SECRETS = ("authorization", "headers")  # redacted, and not always in the same way on both sides
_KEYS: tuple[Callable[[Tool], Hashable], ...] = (
    lambda tool: (tool.namespace, tool.name or _family(tool)),
    # Chat has no namespaces, so a gateway puts them in the name.
    lambda tool: "".join(filter(str.isalnum, (tool.namespace or "") + tool.label)),
    lambda tool: tool.label,
    lambda tool: (tool.description, tool.parameters) if tool.description else tool,
)


def _family(tool: Tool) -> str:
    return "web_search" if tool.kind.startswith("web_search") else tool.kind


@lru_cache(maxsize=256)
def match_tools(sent: tuple[Tool, ...], forwarded: tuple[Tool, ...]) -> Matches:
    """Each of the client's tools with the upstream's, by name or else by definition."""
    found: dict[Tool, Tool] = {}
    spare = dict.fromkeys(forwarded)
    for key in _KEYS:
        waiting: dict[Hashable, deque[Tool]] = defaultdict(deque)
        for tool in spare:
            waiting[key(tool)].append(tool)
        for tool in sent:
            if tool not in found and (twins := waiting.get(key(tool))):
                found[tool] = twins.popleft()
                del spare[found[tool]]
    return (*((tool, found.get(tool)) for tool in sent), *((None, tool) for tool in spare))


def trace_tools(route: Route, matches: Matches) -> Iterator[Trace]:
    echo = route.source.response.echo
    lax = {tool.name for tool in (route.target.response.echo or Request()).tools if tool.strict is False}
    for sent, arrived in matches:
        if sent and arrived:
            if route.translates and not sent.strict and arrived.strict is None and arrived.name in lax:
                arrived = replace(arrived, strict=False)  # the upstream says what it made of the omission
            yield from _compare(sent, arrived, route.source_protocol, route.target_protocol)
        elif sent:
            fate: Fate = "echoed" if echo and any(tool.label == sent.label for tool in echo.tools) else "dropped"
            remark = route.no_form if route.target_protocol == "chat" and _family(sent) not in _CHAT_KINDS else ""
            yield Trace("tool", _row(sent), fate, _whole(sent), None, "error", _named(sent), remark, public=True)
        elif arrived:
            yield Trace("tool", _row(arrived), "added", None, _whole(arrived), "warning", _named(arrived), public=True)


def _row(tool: Tool) -> str:
    return f"{general(tool.path)} ({tool.kind})"


def _whole(tool: Tool) -> Location:
    return Location(tool.path, tool.label)


def _named(tool: Tool) -> str:
    return f"the {tool.kind} tool {tool.name} ({tool.path})" if tool.name else f"the {tool.kind} tool ({tool.path})"


def _body(tool: Tool) -> str:
    return f"{tool.path}.{tool.kind}" if tool.nested else tool.path


@lru_cache(maxsize=1 << 12)
def _compare(sent: Tool, arrived: Tool, source: Protocol, target: Protocol) -> tuple[Trace, ...]:
    spots = Location(sent.path, sent.kind), Location(arrived.path, arrived.kind)
    whole = Trace("tool", _row(sent), "changed", *spots, "warning", _named(sent), public=True)
    if _family(sent) != _family(arrived):
        return (whole,)
    if _in_shape(sent, source) and not _in_shape(arrived, target):
        remark = f"it went upstream in a shape that {TITLES[target]} does not read: Chat nests it under {sent.kind}"
        return (whole._replace(severity="error", remark=remark),)
    traces = [intact("tool", _row(sent), _row(arrived))]
    if source != target:
        traces[0] = traces[0]._replace(fate="translated")
    before, after = _definition(sent), _definition(arrived)
    if sent.parameters != arrived.parameters and equivalent(before["parameters"], after["parameters"]):
        after["parameters"] = before["parameters"]
    for difference in differences(before, after):
        head, *rest = difference.keys
        severity: Severity | None = "warning"
        if head == "parameters":
            severity = schema_severity(difference._replace(keys=tuple(rest)))
        elif head == "name":
            severity = None if sent.namespace and not arrived.namespace else "note"
        elif difference.source is False or (difference.source is None and not difference.target):
            severity = "warning" if difference.target else None
        elif difference.fate != "added" and (head == "description" or source == target):
            severity = "error"
        mine, theirs = difference.spots(_body(sent), _body(arrived))
        subject = f"{mine.path} of the tool {sent.label}"
        public = head == "name" or (head == "parameters" and rest[-1:] in (["required"], ["type"]))
        trace = Trace("tool", general(mine.path), difference.fate, mine, theirs, severity, subject, difference.remark)
        traces.append(trace._replace(public=public))
    if sent.kind == "function" and (strictness := _strictness(sent, arrived, source, target)):
        traces.append(strictness)
    return tuple(traces)


def _in_shape(tool: Tool, protocol: Protocol) -> bool:
    has_two_shapes = tool.kind in ("function", "custom") and not tool.path.startswith("functions")
    return not has_two_shapes or tool.nested == (protocol == "chat")


def _definition(tool: Tool) -> wire.Object:
    extra = wire.mapping(parsed(tool.extra))
    extra |= {key: "(present)" if extra.get(key) else None for key in _SECRETS}
    return extra | {"name": tool.name, "description": tool.description or None, "parameters": parsed(tool.parameters)}


def _strictness(sent: Tool, arrived: Tool, source: Protocol, target: Protocol) -> Trace | None:
    """An omitted `strict` is false on Chat. On Responses it is true if the schema allows it."""
    mine, theirs = spot(f"{_body(sent)}.strict", sent.strict), spot(f"{_body(arrived)}.strict", arrived.strict)
    asked, applied = (
        False if tool.strict is None and protocol == "chat" else tool.strict
        for tool, protocol in ((sent, source), (arrived, target))
    )
    if asked == applied or (asked is None and applied is _fit_for_strict(parsed(sent.parameters))):
        omitted = sent.strict is None and arrived.strict is None
        return None if omitted else intact("tool", general(mine.path), general(theirs.path))
    subject = f"{mine.path} of the tool {sent.label}"
    trace = Trace("tool", general(mine.path), "changed", mine, theirs, "warning", subject, public=True)
    if sent.strict is not None and arrived.strict is None:
        trace = trace._replace(fate="dropped")
    if sent.strict is None and applied is None and _fit_for_strict(parsed(sent.parameters)):
        trace = trace._replace(severity="note")  # it binds the model to no more than the schema says
    if asked is None or applied is None:
        return trace._replace(remark="an omitted strict is false on Chat, and on Responses true if the schema allows")
    return trace._replace(severity="error" if asked else "warning")


def _fit_for_strict(schema: Any) -> bool:
    """Whether strict mode would change nothing in the schema: every property required, and no others allowed."""
    pending = [schema]
    while pending:
        node = pending.pop()
        if type(node) is list:
            pending += node
        elif type(node) is dict:
            required = [name for name in wire.sequence(node.get("required")) if type(name) is str]
            closed = node.get("additionalProperties") is False
            if node.get("type") == "object" and not (
                closed and set(wire.mapping(node.get("properties"))) <= {*required}
            ):
                return False
            pending += node.values()
    return type(schema) is dict
