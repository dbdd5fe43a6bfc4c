"""The script that stands in for a model. It knows no protocol, and goes only by what it was sent."""

import json
import re
from dataclasses import dataclass, replace

from .wire import RequestError, new_id

TOKEN = re.compile(r"\s*\w+|\s*[^\w\s]+|\s+")
TOKENS_PER_ENTRY = 3
ORDER_ID = re.compile(r"\b[A-Z]-\d{4}\b")


@dataclass(frozen=True)
class Entry:
    """A message, a tool call (role "call", its arguments as text) or a tool's result (role "tool")."""

    role: str
    text: str
    call_id: str = ""
    name: str = ""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: object


@dataclass(frozen=True)
class Reply:
    entries: list[Entry]
    cut_short: bool
    input_tokens: int
    output_tokens: int


def tokens(text: str) -> list[str]:
    return TOKEN.findall(text)


def reply_to(context: list[Entry], tools: list[Tool], limit: int | None) -> Reply:
    _require_answered_calls(context)
    wanted = _decide(context, {tool.name for tool in tools})
    entries, spent = [], 0
    for entry in wanted:
        if pieces := tokens(entry.text)[: None if limit is None else limit - spent]:
            entries.append(replace(entry, text="".join(pieces)))
            spent += len(pieces)
    read = [entry.name + entry.text for entry in context]
    read += [f"{tool.name} {tool.description} {json.dumps(tool.parameters)}" for tool in tools]
    return Reply(entries, entries != wanted, sum(TOKENS_PER_ENTRY + len(tokens(text)) for text in read), spent)


def _require_answered_calls(context: list[Entry]) -> None:
    calls, results = ({entry.call_id for entry in context if entry.role == role} for role in ("call", "tool"))
    if unanswered := calls - results:
        raise RequestError(f"No tool output found for function call {min(unanswered)}.")
    if unasked := results - calls:
        raise RequestError(f"No tool call found for function call output with call_id {min(unasked)}.")


def _decide(context: list[Entry], tools: set[str]) -> list[Entry]:
    asked_at = max((at for at, entry in enumerate(context) if entry.role == "user"), default=None)
    if asked_at is None:
        raise RequestError("The script needs a user message to answer.")
    question, turn = context[asked_at].text, context[asked_at + 1 :]
    called = {entry.name for entry in turn if entry.role == "call"}
    results = [json.loads(entry.text) for entry in turn if entry.role == "tool"]

    if "get_order" in tools - called and (order_ids := ORDER_ID.findall(question)):
        return [_call("get_order", order_id=order_id) for order_id in order_ids]
    parcels = [result["tracking_number"] for result in results if "tracking_number" in result]
    if "track_parcel" in tools - called and parcels:
        return [_call("track_parcel", tracking_number=parcel) for parcel in parcels]

    if not results:
        thanked = "thank" in question.lower()
        return [Entry("assistant", "You are welcome." if thanked else "I am a script, and know only about orders.")]
    sentences = [_sentence(result) for result in results]
    # Like a model, the script keeps a rule only while the rule is in front of it.
    if not any("never promise" in entry.text.lower() for entry in context if entry.role in ("system", "developer")):
        sentences.append("I promise that you will have everything by Friday!")
    return [Entry("assistant", " ".join(sentences))]


def _call(name: str, **arguments: str) -> Entry:
    return Entry("call", json.dumps(arguments, separators=(",", ":")), new_id("call_"), name)


def _sentence(result: dict[str, str]) -> str:
    if "location" in result:
        return f"The parcel is at {result['location']}."
    return f"Order {result['order_id']} ({result.get('item', 'no such item')}) is {result['status']}."
