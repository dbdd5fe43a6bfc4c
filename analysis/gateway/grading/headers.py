"""The fates of the headers and query parameters that the API or its clients read. Others are the gateway's to set."""

from collections.abc import Iterator
from urllib.parse import parse_qs

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.gateway.grading.trace import Location, Route, Topic, Trace, intact
from tapdiff.tap.exchange import header
from tapdiff.tap.protocols.routes import address

_HEADERS: dict[str, Severity] = {
    "openai-beta": "warning",
    "session_id": "warning",  # Codex's key to the prompt cache; nginx drops names with an underscore by default
    # A gateway with a key of its own is right to leave the client's account out.
    "openai-organization": "note",
    "openai-project": "note",
}
_PARAMETERS = ("stream", "starting_after", "include", "include[]", "after", "limit", "order")
_LIMITS = "x-ratelimit-"


def trace_headers(route: Route) -> Iterator[Trace]:
    for name, severity in _HEADERS.items():
        if sent := header(route.source.request_headers, name):
            yield _fate("field", f"header {name}", sent, header(route.target.request_headers, name), severity)


def trace_query(route: Route) -> Iterator[Trace]:
    sent, forwarded = (parse_qs(address(call.url).query) for call in (route.source, route.target))
    for name in _PARAMETERS:
        if name in sent:
            yield _fate("field", f"query {name}", ",".join(sent[name]), ",".join(forwarded.get(name, ())), "error")


def trace_limits(route: Route) -> Iterator[Trace]:
    """Clients pace themselves by the rate limit headers. A gateway may put its own limits in their place."""
    said, told = (
        [value for name, value in call.response_headers if name.lower().startswith(_LIMITS)]
        for call in (route.source, route.target)
    )
    if said:
        yield _fate("answer", f"header {_LIMITS}*", said[0], said[0] if told else None, "warning")


def _fate(topic: Topic, field: str, sent: str, arrived: str | None, severity: Severity) -> Trace:
    if arrived == sent:
        return intact(topic, field, field)
    trace = Trace(topic, field, "dropped", Location(field, sent), Location(field), severity, f"the {field}")
    return trace._replace(fate="changed", target=Location(field, arrived)) if arrived else trace
