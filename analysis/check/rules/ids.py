"""Ids that should name one response or one item."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from tapdiff.analysis.check.api_errors import error_names, with_refusal
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, OPENAI_PROTOCOLS, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.model import Call, Item
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter

_LONGEST_CALL_ID = 64  # OpenAI refuses a longer one in a request


def _first_answers(traffic: Traffic) -> dict[tuple[str | None, str | None], Call]:
    return {(turn.call.source, turn.response.id): turn.final for turn in reversed(traffic.turns) if turn.succeeded}


def _content(call: Call) -> list[tuple[str, str | None]]:
    return [(item.text, item.arguments) for item in call.response.items]


def _prompts_differ(first: Call, call: Call) -> bool:
    if not (first.generates and first.request and call.request):
        return False
    return list(map(canonical, first.request.items)) != list(map(canonical, call.request.items))


@ANSWER_RULES.rule(
    "error",
    "server",
    title="Two responses have the same id",
    fix="Give every response an id of its own.",
    explains=("item-id-reused",),
)
def response_id_reused(subject: Subject) -> Iterator[Hit]:
    """A response has the same id as its own `previous_response_id`, or as another response.

    A later `previous_response_id` is then ambiguous. It is only a warning if no call continues from that id. A
    cache that gives the same answer to the same request may keep the id.
    """
    call, response_id = subject.call, Name(subject.response.id or "")
    if not response_id:
        return
    if subject.value("previous_response_id") == response_id:
        yield Hit(
            Message("The response's id is a duplicate of its previous_response_id."),
            (in_request(subject.request_call, "previous_response_id", response_id), in_answer(call, "id", response_id)),
        )
        return
    first = subject.traffic.with_context.derived(_first_answers).get((call.source, response_id), call)
    if not call.generates or first is call:
        return
    if _content(first) != _content(call):
        # Without chaining nothing refers to a response by its id, and only a cache's mistake matters.
        if not response_adapter(call).has(Feature.CHAINING):
            return
        what = "a different answer with the same id"
    elif _prompts_differ(first, call):
        what = "the same answer and id to a different prompt, so a cache mixed the two up"
    else:
        return
    yield Hit(
        Message("The response's id is a duplicate: call #{} gave " + what + ".", first.number),
        tuple(in_answer(one, response_adapter(one).paths.id, response_id) for one in (first, call)),
        severity="warning",
    )


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A tool call's id is too long",
    fix="Keep call ids short, and carry signatures or state in a field of their own.",
    protocols=OPENAI_PROTOCOLS,
)
def call_id_too_long(subject: Subject) -> Iterator[Hit]:
    """A tool call's id is longer than the 64 characters that OpenAI accepts in a request.

    Some gateways pack a provider's signature into the id. A history that holds it is then refused on any other route.
    """
    if item := next((item for item in subject.response.items if len(item.call_id or "") > _LONGEST_CALL_ID), None):
        key, length = response_adapter(subject.call).paths.call_id, len(item.call_id or "")
        yield Hit(
            Message(
                "The {} of the tool call in {} is too long: it has {:,} characters, and OpenAI accepts {}.",
                Name(key),
                WirePath(item.path),
                length,
                _LONGEST_CALL_ID,
            ),
            (in_answer(subject.call, f"{item.path}.{key}", Name(item.call_id)),),
        )


def first_duplicate(items: Iterable[Item], key: Callable[[Item], Hashable]) -> tuple[Item, Item] | None:
    """Return the first two items with the same key. An empty key matches nothing."""
    seen: dict[Hashable, Item] = {}
    for item in items:
        if (value := key(item)) and (first := seen.setdefault(value, item)) is not item:
            return first, item
    return None


def _own_id(item: Item) -> str | None:
    return None if item.kind == "tool_result" else item.id  # a local shell's result names its call by `id`


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="Two output items have the same id",
    fix="Give every output item an id of its own, across the conversation.",
)
def item_id_reused(subject: Subject) -> Iterator[Hit]:
    """An output item has the same `id` as another item in this answer or in the previous one.

    Clients that keep items by id overwrite one with the other, and OpenAI refuses a history that holds both.
    """
    call, items, parent = subject.call, subject.response.items, subject.parent
    shared = first_duplicate((*(parent.output if parent else ()), *items), _own_id)
    if shared and any(item is shared[1] for item in items):
        first, item = shared
        source = parent.final if parent and all(own is not first for own in items) else call
        where = "" if source is call else " of the previous response"
        yield Hit(
            Message(
                "{} has a duplicate id: {}" + where + " has the same one.", WirePath(item.path), WirePath(first.path)
            ),
            (in_answer(source, f"{first.path}.id", Name(item.id)), in_answer(call, f"{item.path}.id", Name(item.id))),
        )


@REQUEST_RULES.rule(
    "warning",
    "app",
    title="The request holds the same item twice",
    fix="Append each output item to the history once, and leave out ids that a gateway made up.",
    root_cause=True,
    explains=("tool-result-repeated",),
)
def item_sent_twice(subject: Subject) -> Iterator[Hit]:
    """Two items in `input` have the same `id`.

    The app appended an answer to the history twice, or the server gave two items one id and the app sent both back.
    OpenAI refuses such a request.
    """
    call = subject.call
    if shared := first_duplicate(subject.first_sent, _own_id):
        first, item = shared
        message = Message("{} is a duplicate item: {} has the same id.", WirePath(item.path), WirePath(first.path))
        hit = Hit(message, (in_request(call, f"{item.path}.id", Name(item.id)),))
        yield with_refusal(hit, call, error_names(call, item.id))
