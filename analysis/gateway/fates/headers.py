"""The fates of the request headers that the API reads. All others are the gateway's to set."""

from collections.abc import Iterator

from analysis.findings import Severity
from analysis.gateway.fates.trace import Route, Spot, Trace, intact
from tap.exchange import header

# A gateway with a key of its own is right to leave the client's account out.
_HEADERS: dict[str, Severity] = {"openai-beta": "warning", "openai-organization": "note", "openai-project": "note"}


def trace_headers(route: Route) -> Iterator[Trace]:
    for name, severity in _HEADERS.items():
        if sent := header(route.source.request_headers, name):
            forwarded, field = header(route.target.request_headers, name), f"header {name}"
            trace = Trace("field", field, "dropped", Spot(field, sent), Spot(field), severity, f"the {name} header")
            if forwarded == sent:
                yield intact("field", field, field)
            else:
                yield trace._replace(fate="changed", target=Spot(field, forwarded)) if forwarded else trace
