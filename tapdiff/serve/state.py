"""What a Responses server keeps between calls: stored responses, their items, and conversations."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from tapdiff.serve.question import recorded_context, unknown_past
from tapdiff.serve.recording_index import RecordingIndex
from tapdiff.serve.replies import RefusedError
from tapdiff.tap.model import Item, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import meaning
from tapdiff.tap.protocols.responses.reader import read_item, read_response
from tapdiff.tap.protocols.write import write_answer


@dataclass(frozen=True)
class Stored:
    body: wire.Object
    before: "Stored | None"
    items: tuple[Item, ...]  # what it adds to the history of `before`
    sent: list[wire.Object] = field(default_factory=list)  # its input, as it is listed


@dataclass
class Conversation:
    body: wire.Object
    past: tuple[Item, ...] = ()
    items: list[wire.Object] = field(default_factory=list)


class State:
    def __init__(self, library: RecordingIndex) -> None:
        self._library = library
        self._responses: dict[str, Stored | None] = {}  # None once deleted
        self._completions: dict[str, wire.Object] = {}
        self._conversations: dict[str, Conversation | None] = {}
        self._items = {item.id: item for turn in library.recordings for item in turn.output if item.id}

    def context(self, request: Request) -> list[Item]:
        """Everything that a model would see. `instructions` are never inherited."""
        history: list[Item] = []
        if (name := _conversation_name(request)) is not None:
            if request.value("previous_response_id"):
                message = "'previous_response_id' and 'conversation' cannot be used together."
                raise RefusedError(400, message, "mutually_exclusive_parameters")
            conversation = self.conversation(name)
            history = [*conversation.past, *(read_item(item, "") for item in conversation.items)]
        chain, stored = [], self._previous(request)
        while stored:
            chain.append(stored.items)
            stored = stored.before
        history += [item for items in reversed(chain) for item in items]
        lead = [item for item in request.items[:1] if item.path == "instructions"]
        return [*lead, *map(self._resolve, (*history, *request.items[len(lead) :]))]

    def keep_response(self, request: Request, sent: object, body: wire.Object) -> None:
        """`sent` is the request's `input`."""
        inputs = listable([{"role": "user", "content": sent}] if isinstance(sent, str) else wire.sequence(sent))
        if (name := _conversation_name(request)) is not None:
            self.conversation(name).items += [*inputs, *body["output"]]
        if request.value("store") is not False:
            output = read_response(body).items
            own = [item for item in request.items if item.path != "instructions"]
            earlier = self.context(request) if name is not None else own
            items = (*(item for item in earlier if item.path != "instructions"), *(() if name else output))
            self._responses[body["id"]] = Stored(body, self._previous(request), items, inputs)
            self._items.update({item.id: item for item in output if item.id})

    def keep_completion(self, request: Request, body: wire.Object) -> None:
        if request.value("store"):
            self._completions[body["id"]] = body

    def completion(self, name: str) -> wire.Object:
        if name not in self._completions:
            raise RefusedError(404, f"Completion with id '{name}' not found.")
        return self._completions[name]

    def response(self, name: str) -> Stored:
        if (stored := self._find(name)) is None:
            raise RefusedError(404, f"Response with id '{name}' not found.")
        return stored

    def delete_response(self, name: str) -> None:
        self.response(name)
        self._responses[name] = None

    def conversation(self, name: str) -> Conversation:
        if name not in self._conversations and name in self._library.outside_ids:
            self._conversations[name] = Conversation(_conversation_body(name, {}), (unknown_past(name),))
        if (conversation := self._conversations.get(name)) is None:
            raise RefusedError(404, f"Conversation with id '{name}' not found.")
        return conversation

    def create_conversation(self, body: wire.Object) -> Conversation:
        name = f"conv_{secrets.token_hex(16)}"
        created = Conversation(_conversation_body(name, body), items=listable(wire.sequence(body.get("items"))))
        self._conversations[name] = created
        return created

    def delete_conversation(self, name: str) -> None:
        self.conversation(name)
        self._conversations[name] = None

    def _previous(self, request: Request) -> Stored | None:
        if not (name := wire.text(request.value("previous_response_id"))):
            return None
        if stored := self._find(name):
            return stored
        if name in self._library.outside_ids:
            return Stored({}, None, (unknown_past(name),))
        message = f"Previous response with id '{name}' not found."
        raise RefusedError(400, message, "previous_response_not_found", "previous_response_id")

    def _find(self, name: str) -> Stored | None:
        """One that was served, or else one of the capture's, whose id an app may have kept."""
        if name not in self._responses and (turn := self._library.traffic.response(name, None)):
            request = turn.call.request
            if request and turn.response.shape == "responses" and request.value("store") is not False:
                created = int(turn.call.started_at or 0)
                body = write_answer(turn.response, request, "responses", serial=name, created=created).body
                items = [item for item in (*recorded_context(turn), *turn.output) if item.path != "instructions"]
                self._responses[name] = Stored(body | {"id": name}, None, tuple(items))
        return self._responses.get(name)

    def _resolve(self, item: Item) -> Item:
        known = self._items.get(item.id or "") if item.kind == "reference" else None
        return replace(known, path=item.path) if known else item


def listable(items: Iterable[object]) -> list[wire.Object]:
    """Input items as the API lists them: each has an id and a type, and a message's content is a list of parts."""
    listed = []
    for item in map(wire.mapping, items):
        if "role" in item:
            item = {"type": "message", "status": "completed"} | item
            if (text := wire.text(item.get("content"))) is not None:
                spoken = {"type": "output_text", "annotations": []} if item["role"] == "assistant" else {}
                item["content"] = [{"type": "input_text", "text": text} | spoken]
        listed.append(item | {"id": item.get("id") or f"item_{secrets.token_hex(16)}"})
    return listed


def _conversation_name(request: Request) -> str | None:
    setting = request.setting("conversation")
    return str(meaning(setting)) if setting else None


def _conversation_body(name: str, body: wire.Object) -> wire.Object:
    metadata = body.get("metadata") or {}
    return {"id": name, "object": "conversation", "created_at": int(time.time()), "metadata": metadata}
