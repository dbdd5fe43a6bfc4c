"""The fate of log probabilities. They are too bulky for the neutral model, so the raw bodies are searched."""

import re
from collections.abc import Iterable, Iterator, Set

from analysis.gateway.fates.trace import Route, Spot, Trace, intact
from tap.model import Call, Protocol
from tap.store.capture import Capture

_LOGPROB = re.compile(rb'"logprob"\s*:')  # inside a string, the quotes would be escaped
_PATHS: dict[Protocol, str] = {"chat": "choices[].logprobs", "responses": "output[].content[].logprobs"}


def wants_logprobs(call: Call) -> bool:
    return call.value("logprobs") is True


def with_logprobs(capture: Capture, calls: Iterable[Call]) -> set[str]:
    """The ids of those calls whose answers hold any."""
    return {exchange.id for exchange in capture.exchanges(calls) if _LOGPROB.search(exchange.response_body)}


def trace_logprobs(route: Route, upstream: Set[str], client: Set[str]) -> Iterator[Trace]:
    source, target = _PATHS[route.source_protocol], _PATHS[route.target_protocol]
    if route.source.id in upstream and route.target.id in client:
        yield intact("answer", source, target)
    elif route.source.id in upstream:
        yield Trace("answer", source, "dropped", Spot(source, "(present)"), Spot(target), "error", name="logprobs")
