"""What a call has in common with its twin on the other side of a gateway."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.gateway.proxied_call import broke
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import FIELDS

_SHORTEST_ID = 6
_ID_HEADERS = ("request-id", "requestid", "correlation-id", "trace-id", "call-id", "idempotency-key")


class Clues(NamedTuple):
    """Digests, each None where the call has no such thing."""

    question: int | None  # the dialogue, less the system prompt
    last_words: int | None  # its last item: all that survives where a chain becomes replayed history
    first_words: int | None
    answer: int | None
    outcome: int
    system: int
    settings: int  # those that steer the answer

    def key(self, way: str) -> Hashable:
        match way:
            case "request and answer":
                return self.question and (self.question, self.outcome, self.system, self.settings)
            case "question and answer":
                return self.question and (self.question, self.outcome)
            case "last message and answer":
                return self.last_words and (self.last_words, self.outcome)
            case "first message and outcome":
                return self.first_words and (self.first_words, self.outcome)
            case "question":
                return self.question
            case "last message":
                return self.last_words
        return self.answer


BY_CONTENT = (
    "request and answer",
    "question and answer",
    "last message and answer",
    "question",
    "last message",
    "answer",
)


def read_clues(call: Call) -> Clues:
    said = [one for item in (call.request.items if call.request else ()) if (one := canonical(item))]
    dialogue = [one for one in said if one.speaker != "system"]
    spoken = tuple([one for item in call.response.items if (one := canonical(item))])
    answer = hash(spoken) if spoken else None
    question = hash((call.operation, *dialogue)) if dialogue else None
    last_words = hash((call.operation, dialogue[-1].text)) if dialogue else None
    if not dialogue and not call.generates:
        question, last_words = hash((call.method, call.operation, call.resource_id)), hash(call.operation)
    system = hash(tuple([one.text for one in said if one.speaker == "system"]))
    first_words = hash((call.operation, dialogue[0].text)) if dialogue else None
    return Clues(question, last_words, first_words, answer, hash((answer, broke(call))), system, _steering(call))


def _steering(call: Call) -> int:
    settings = call.request.settings if call.request else ()
    named = [one for one in settings if one.name and one.name != "model" and FIELDS[one.name].effect == "behaviour"]
    return hash(frozenset([(one.name, one.json) for one in named]))


def forwarded_ids(call: Call) -> set[str]:
    """Header names don't matter: a gateway may pass `x-request-id` on under a name of its own."""
    return {found for found in _ids(call) if found and len(found) >= _SHORTEST_ID}


def _ids(call: Call) -> Iterator[str | None]:
    for name, value in (*call.request_headers, *call.response_headers):
        if name.lower() == "traceparent":
            yield value[3:35]  # the trace id; the span id after it is new at each hop
        elif name.lower().endswith(_ID_HEADERS):
            yield value
    if call.generates:
        yield call.response.id
        yield from (item.call_id for item in call.response.items if item.kind == "tool_call")


def last_text(call: Call) -> str:
    items = reversed(call.request.items if call.request else ())
    return next((said.text for item in items if (said := canonical(item)) and said.speaker != "system"), "")


def agreement(client: Call, upstream: Call) -> int:
    """How many settings and tools two requests share, less how many they don't."""
    mine, theirs = _traits(client), _traits(upstream)
    return len(mine & theirs) - len(mine ^ theirs)


def _traits(call: Call) -> set[object]:
    if call.request is None:
        return set()
    settings = [(setting.name or setting.path, setting.json) for setting in call.request.settings]
    return {*settings, *[tool.label for tool in call.request.tools]}
