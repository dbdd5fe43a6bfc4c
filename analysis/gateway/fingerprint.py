"""What a call has in common with its counterpart on the other side of a gateway."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.gateway.proxied_call import server_failed
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fields import field_named

_SHORTEST_ID = 6  # characters; a shorter value, such as a counter, may be equal by chance
_ID_HEADERS = ("request-id", "requestid", "correlation-id", "trace-id", "call-id", "idempotency-key")
_TRACE_ID = slice(3, 35)  # of a W3C traceparent; the span id after it is new at each proxy


class Fingerprint(NamedTuple):
    """Digests, each None where the call has no such thing."""

    dialogue: int | None  # all that the model read but the system prompt
    last_message: int | None  # all that survives where a chain becomes replayed history
    first_message: int | None
    answer: int | None
    outcome: int
    system: int
    settings: int  # those that steer the answer


# What two calls must share, by the name that a pair's `matched_by` gives it.
KEYS: dict[str, Callable[[Fingerprint], Hashable]] = {
    "request and answer": lambda one: one.dialogue and (one.dialogue, one.outcome, one.system, one.settings),
    "question and answer": lambda one: one.dialogue and (one.dialogue, one.outcome),
    "last message and answer": lambda one: one.last_message and (one.last_message, one.outcome),
    "question": lambda one: one.dialogue,
    "last message": lambda one: one.last_message,
    "answer": lambda one: one.answer,
    "first message and outcome": lambda one: one.first_message and (one.first_message, one.outcome),
}
*STRONG_KEYS, LAST_RESORT = KEYS  # the most specific first


def fingerprint(call: Call) -> Fingerprint:
    sent = [one for item in call.request_or_empty.items if (one := canonical(item))]
    messages = [one for one in sent if one.role != "system"]
    output = tuple([one for item in call.response.items if (one := canonical(item))])
    answer = hash(output) if output else None
    dialogue = first = last = None
    if messages:
        dialogue = hash((call.operation, *messages))
        first, last = hash((call.operation, messages[0].text)), hash((call.operation, messages[-1].text))
    elif not call.generates:
        dialogue, last = hash((call.method, call.operation, call.resource_id)), hash(call.operation)
    system = hash(tuple([one.text for one in sent if one.role == "system"]))
    return Fingerprint(dialogue, last, first, answer, hash((answer, server_failed(call))), system, _steering(call))


def _steering(call: Call) -> int:
    settings = [one for one in call.request_or_empty.settings if one.name != "model"]
    steering = [one for one in settings if (field := field_named(one.name)) and field.effect == "behaviour"]
    return hash(frozenset([(one.name, one.json) for one in steering]))


def forwarded_ids(call: Call) -> set[str]:
    """Return the ids that a gateway may pass on. Header names don't count, as it may use one of its own."""
    return {found for found in _ids(call) if found and len(found) >= _SHORTEST_ID}


def _ids(call: Call) -> Iterator[str | None]:
    for name, value in (*call.request_headers, *call.response_headers):
        if name.lower() == "traceparent":
            yield value[_TRACE_ID]
        elif name.lower().endswith(_ID_HEADERS):
            yield value
    if call.generates:
        yield call.response.id
        yield from (item.call_id for item in call.response.items_of("tool_call"))


def last_text(call: Call) -> str:
    items = reversed(call.request_or_empty.items)
    return next((one.text for item in items if (one := canonical(item)) and one.role != "system"), "")


def agreement(client: Call, upstream: Call) -> int:
    """Return how many settings and tools two requests share, less how many they don't."""
    sent, forwarded = _settings_and_tools(client), _settings_and_tools(upstream)
    return len(sent & forwarded) - len(sent ^ forwarded)


def _settings_and_tools(call: Call) -> set[object]:
    request = call.request_or_empty
    settings = [(setting.name or setting.path, setting.json) for setting in request.settings]
    return {*settings, *[tool.label for tool in request.tools]}
