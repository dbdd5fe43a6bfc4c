"""Ids that should name one response or one item."""

import re
from collections.abc import Iterable, Iterator

from analysis.findings import Evidence, Hit
from analysis.rules.books import ANSWER_RULES, REQUEST_RULES
from analysis.rules.places import in_answer, in_request
from analysis.rules.refusals import REJECTION, consequence, grave_if, names, shown_if
from analysis.rules.subject import Subject
from analysis.traffic import Traffic
from tap.model import Call, Item, Request

# A numbered one, such as call_REDACTED_2, still tells ids apart.
_PLACEHOLDER = re.compile(r"(?:redacted|filtered|scrubbed|placeholder|xxx|\*\*\*)[]>*_]*$|^<\D*>$", re.IGNORECASE)


def is_scrubbed_id(evidence: Evidence) -> bool:
    """Whether whoever published the recording put a placeholder there, so that equal ids prove nothing."""
    return evidence.place != "header" and evidence.path.endswith("id") and bool(_PLACEHOLDER.search(evidence.value))


def _first_answers(traffic: Traffic) -> dict[tuple[str | None, str | None], Call]:
    return {(turn.call.source, turn.answer.id): turn.final for turn in reversed(traffic.turns) if turn.succeeded}


def _said(call: Call) -> list[tuple[str, str | None]]:
    return [(item.text, item.arguments) for item in call.answer.items]


@ANSWER_RULES.rule("error", "server", fix="Give every response an id of its own.", explains=("item-id-reused",))
def response_id_reused(subject: Subject) -> Iterator[Hit]:
    """A response has the id that it named in `previous_response_id`, or that of another answer.

    The next turn cannot say which of the two it continues. Where nothing is chained it is a warning. A cache that
    gives the same answer again may keep its id.
    """
    call, response_id = subject.call, subject.answer.id
    if not response_id or subject.answer.shape != "responses":
        return
    if subject.value("previous_response_id") == response_id:
        yield Hit(
            "The response's id is a duplicate of its previous_response_id.",
            (in_request(subject.asker, "previous_response_id", response_id), in_answer(call, "id", response_id)),
        )
        return
    first = subject.traffic.derived(_first_answers).get((call.source, response_id), call)
    if call.generates and first is not call and _said(first) != _said(call):
        yield Hit(
            f"The response's id is a duplicate: call #{first.number} gave another answer under the same id.",
            (in_answer(first, "id", response_id), in_answer(call, "id", response_id)),
            severity="warning",
        )


def _sharing_an_id(items: Iterable[Item]) -> tuple[Item, Item] | None:
    seen: dict[str, Item] = {}
    for item in items:
        # A local shell's result names its call by `id`.
        if item.id and item.kind != "tool_result" and (first := seen.setdefault(item.id, item)) is not item:
            return first, item
    return None


@ANSWER_RULES.rule("warning", "server", fix="Give every output item an id of its own, across the conversation.")
def item_id_reused(subject: Subject) -> Iterator[Hit]:
    """An output item has the same `id` as another in the answer, or as one of the turn before.

    Clients that keep items by id overwrite one with the other, and OpenAI refuses a history that holds both.
    """
    call, items, parent = subject.call, subject.answer.items, subject.parent
    shared = _sharing_an_id((*(parent.output if parent else ()), *items))
    if shared and any(item is shared[1] for item in items):
        first, item = shared
        maker = parent.final if parent and all(own is not first for own in items) else call
        other = first.path if maker is call else f"{first.path} of the turn before"
        yield Hit(
            f"{item.path} has a duplicate id: {other} has the same.",
            (in_answer(maker, f"{first.path}.id", item.id), in_answer(call, f"{item.path}.id", item.id)),
        )


@REQUEST_RULES.rule(
    "warning",
    "app",
    fix="Append each output item to the history once, and leave out ids that a gateway made up.",
    explains=(*REJECTION, "stored-object-gone", "tool-result-repeated"),
)
def item_sent_twice(subject: Subject, request: Request) -> Iterator[Hit]:
    """Two items in `input` have the same `id`.

    The app appended an answer twice, or replays what a server gave one id. OpenAI refuses it.
    """
    call = subject.call
    if shared := _sharing_an_id(subject.first_sent):
        first, item = shared
        refused = names(call, item.id)
        yield Hit(
            f"{item.path} is a duplicate item: {first.path} has the same id." + consequence(call, refused),
            (in_request(call, f"{item.path}.id", item.id), *shown_if(call, refused)),
            severity=grave_if(refused),
        )
