"""What a provider stores between calls, and the endpoints that read it: responses, items and conversations."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from msgspec.structs import replace

from tapdiff.serve.prompt import external_history, recorded_context
from tapdiff.serve.recording_index import RecordingIndex
from tapdiff.serve.served_response import RefusedError, ServedResponse, json_response, stream_response
from tapdiff.tap.model import Item, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature, Route
from tapdiff.tap.protocols.registry import adapter, response_adapter
from tapdiff.tap.protocols.responses.reader import read_item, read_response
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.protocols.write import write_answer, write_stream

_PAGE_SIZE = 20  # the API's default
_LISTED_PREFIX = "item_"  # of the id that an input item gets here, if it came without one
_MOST_DIGITS = 9  # of a number in a query; Python refuses to parse thousands


def new_serial() -> str:
    """Return 32 random hex digits for an id. Digits and letters alternate, so a `--redact` pattern finds no number."""
    return "".join(secrets.choice("0123456789") + secrets.choice("abcdef") for _ in range(16))


@dataclass(frozen=True)
class _StoredResponse:
    body: wire.Object
    previous: "_StoredResponse | None"
    items: tuple[Item, ...]  # what it adds to the history of `previous`
    input_items: list[wire.Object] = field(default_factory=list)
    is_real: bool = False  # the upstream gave it, and has it too


@dataclass
class _ServedConversation:
    body: wire.Object
    past: tuple[Item, ...] = ()  # from before the capture
    items: list[wire.Object] = field(default_factory=list)


class Storage:
    def __init__(self, index: RecordingIndex) -> None:
        self._index = index
        self._completions: dict[str, wire.Object] = {}  # responses of a protocol that cannot chain
        self._responses: dict[str, _StoredResponse | None] = {}  # None once deleted
        self._conversations: dict[str, _ServedConversation | None] = {}
        self._made_up: dict[str, wire.Object] = {}  # the items of served answers, whose ids no upstream knows
        self._items = {item.id: item for turn in index.recordings for item in turn.output if item.id}

    def context(self, request: Request) -> list[Item]:
        """Return everything that a model would see. `instructions` are never inherited."""
        history: list[Item] = []
        if (name := _conversation_id(request)) is not None:
            if request.value("previous_response_id"):
                message = "'previous_response_id' and 'conversation' cannot be used together."
                raise RefusedError(400, message, "mutually_exclusive_parameters")
            conversation = self._conversation(name)
            history = [*conversation.past, *(read_item(item, "") for item in conversation.items)]
        chain, stored = [], self._previous(request)
        while stored:
            chain.append(stored.items)
            stored = stored.previous
        history += [item for items in reversed(chain) for item in items]
        instructions = [item for item in request.items if item.outside_history]
        return [*instructions, *map(self._resolve, (*history, *_history_of(request.items)))]

    def store(
        self, protocol: Adapter, request: Request, sent: wire.Object, body: wire.Object, *, is_real: bool = False
    ) -> None:
        """Store a response as the request asks. `sent` is the request's body."""
        if not protocol.has(Feature.CHAINING):
            if request.value("store") and not is_real:
                self._completions[body["id"]] = body
            return
        inputs = _as_listed(_input_of(protocol, sent))
        if not is_real:
            self._made_up |= {item["id"]: item for item in body["output"] if "id" in item}
        if (name := _conversation_id(request)) is not None:
            self._conversation(name).items += [*inputs, *body["output"]]
        if request.value("store") is not False:
            output = read_response(body).items
            items = _history_of((*request.items, *output) if name is None else self.context(request))
            self._responses[body["id"]] = _StoredResponse(body, self._previous(request), items, inputs, is_real)
            self._items.update({item.id: item for item in output if item.id})

    def for_upstream(self, protocol: Adapter, request: Request, sent: wire.Object) -> wire.Object:
        """Return a request's body with the history written out that only this storage has, and with no served id."""
        if not protocol.has(Feature.CHAINING):
            return sent
        history: list[wire.Object] = []
        links = []
        if (conversation := self._conversations.get(_conversation_id(request) or "")) and not conversation.past:
            history, links = conversation.items, ["conversation"]
        stored = self._responses.get(wire.text(request.value("previous_response_id")) or "")
        if stored and not stored.is_real:
            links = ["previous_response_id"]
            chain = []
            while stored:
                chain.append([*stored.input_items, *stored.body.get("output", ())])
                stored = stored.previous
            history = [item for items in reversed(chain) for item in items]
        given = _input_of(protocol, sent)
        items = [item for item in map(self._without_served_id, [*history, *given]) if item]
        return wire.without(sent, links) | {protocol.paths.history: items} if links or items != given else sent

    def _without_served_id(self, given: object) -> wire.Object | None:
        """Return an input item that an upstream can take. It finds reasoning and hosted calls only by their ids."""
        item = wire.mapping(given)
        name = wire.text(item.get("id")) or ""
        if name not in self._made_up and not name.startswith(_LISTED_PREFIX):
            return item
        if item.get("type", "item_reference") == "item_reference" and "role" not in item:
            item = self._made_up.get(name, item)
        is_self_contained = "role" in item or "call_id" in item
        return wire.without(item, ["id"]) if is_self_contained else None

    def respond(self, routed: Route, method: str, url: str, body: wire.Object) -> ServedResponse | None:
        """Return the response of an endpoint that reads or changes what is stored. None for any other request."""
        if routed.protocol is None or adapter(routed.protocol).writer() is None:
            return None
        name, query = routed.resource_id or "", dict(parse_qsl(address(url).query))
        if not adapter(routed.protocol).has(Feature.CHAINING):
            is_read = routed.operation == "retrieve"
            return json_response(_required(self._completions.get(name), "Completion", name)) if is_read else None
        if (stored := self._responses.get(name)) and stored.is_real:
            return None
        match routed.operation:
            case "retrieve" if query.get("stream") == "true":
                events = write_stream(self._response(name).body, Request(), routed.protocol)
                return stream_response(events[_number(query, "starting_after", -1) + 1 :])
            case "retrieve" | "cancel":  # a background response is finished at once
                return json_response(self._response(name).body)
            case "list":
                return json_response(_page(self._response(name).input_items, query))
            case "delete":
                self._response(name)
                self._responses[name] = None
                return json_response({"id": name, "object": "response", "deleted": True})
            case "conversation" if name:
                subpath = address(url).path.rpartition(name)[2].strip("/").split("/")
                found = self._conversation_endpoint(method, name, subpath, query, body)
                return None if found is None else json_response(found)
            case "conversation" if method == "POST":
                name, items = f"conv_{new_serial()}", _as_listed(wire.sequence(body.get("items")))
                self._conversations[name] = created = _ServedConversation(_conversation_body(name, body), items=items)
                return json_response(created.body)
        return None

    def _conversation_endpoint(
        self, method: str, name: str, subpath: list[str], query: dict[str, str], body: wire.Object
    ) -> wire.Object | None:
        conversation = self._conversation(name)
        match method, subpath:
            case "DELETE", [""]:
                self._conversations[name] = None
                return {"id": name, "object": "conversation.deleted", "deleted": True}
            case _, [""]:
                conversation.body |= {"metadata": body["metadata"]} if "metadata" in body else {}
                return conversation.body
            case "GET", ["items"]:
                return _page(conversation.items, query)
            case "POST", ["items"]:
                added = _as_listed(wire.sequence(body.get("items")))
                conversation.items += added
                return _listing(added, has_more=False)
            case "GET", ["items", item_id]:
                return conversation.items[_position(conversation.items, item_id)]
            case "DELETE", ["items", item_id]:
                del conversation.items[_position(conversation.items, item_id)]
                return conversation.body
        return None

    def _conversation(self, name: str) -> _ServedConversation:
        if name not in self._conversations and name in self._index.external_ids:
            self._conversations[name] = _ServedConversation(_conversation_body(name, {}), (external_history(name),))
        return _required(self._conversations.get(name), "Conversation", name)

    def _response(self, name: str) -> _StoredResponse:
        return _required(self._find(name), "Response", name)

    def _previous(self, request: Request) -> _StoredResponse | None:
        if not (name := wire.text(request.value("previous_response_id"))):
            return None
        if stored := self._find(name):
            return stored
        if name in self._index.external_ids:
            return _StoredResponse({}, None, (external_history(name),))
        message = f"Previous response with id '{name}' not found."
        raise RefusedError(400, message, "previous_response_not_found", "previous_response_id")

    def _find(self, name: str) -> _StoredResponse | None:
        """Return a response that was served, or else one of the capture's, whose id an app may have kept."""
        if name not in self._responses and (turn := self._index.traffic.response(name, None)):
            request, protocol = turn.call.request, response_adapter(turn.final)
            if request and protocol.has(Feature.CHAINING) and protocol.writer() and request.value("store") is not False:
                created = int(turn.call.started_at or 0)
                body = write_answer(turn.response, request, protocol.name, serial=name, created=created).body
                items = _history_of((*recorded_context(turn), *turn.output))
                self._responses[name] = _StoredResponse(body | {"id": name}, None, items)
        return self._responses.get(name)

    def _resolve(self, item: Item) -> Item:
        known = self._items.get(item.id or "") if item.kind == "reference" else None
        return replace(known, path=item.path) if known else item


def _required[Stored](stored: Stored | None, noun: str, name: str) -> Stored:
    if stored is None:
        raise RefusedError(404, f"{noun} with id '{name}' not found.")
    return stored


def _history_of(items: Iterable[Item]) -> tuple[Item, ...]:
    return tuple([item for item in items if not item.outside_history])


def _input_of(protocol: Adapter, sent: wire.Object) -> list[Any]:
    given = sent.get(protocol.paths.history)
    return [{"role": "user", "content": given}] if isinstance(given, str) else wire.sequence(given)


def _as_listed(items: Iterable[object]) -> list[wire.Object]:
    """Return input items as the API lists them: each has an id and a type, and a message has a list of parts."""
    listed = []
    for item in map(wire.mapping, items):
        if "role" in item:
            item = {"type": "message", "status": "completed"} | item
            if (text := wire.text(item.get("content"))) is not None:
                as_output = {"type": "output_text", "annotations": []} if item["role"] == "assistant" else {}
                item["content"] = [{"type": "input_text", "text": text} | as_output]
        listed.append(item | {"id": item.get("id") or _LISTED_PREFIX + new_serial()})
    return listed


def _conversation_id(request: Request) -> str | None:
    setting = request.setting("conversation")
    return str(setting.meaning) if setting else None


def _conversation_body(name: str, body: wire.Object) -> wire.Object:
    metadata = body.get("metadata") or {}
    return {"id": name, "object": "conversation", "created_at": int(time.time()), "metadata": metadata}


def _page(items: list[wire.Object], query: dict[str, str]) -> wire.Object:
    ordered = items if query.get("order") == "asc" else items[::-1]
    start = _position(ordered, query["after"]) + 1 if "after" in query else 0
    end = start + _number(query, "limit", _PAGE_SIZE)
    return _listing(ordered[start:end], has_more=end < len(ordered))


def _listing(items: list[wire.Object], *, has_more: bool) -> wire.Object:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}


def _position(items: list[wire.Object], item_id: str) -> int:
    positions = (position for position, item in enumerate(items) if item.get("id") == item_id)
    return _required(next(positions, None), "Item", item_id)


def _number(query: dict[str, str], name: str, default: int) -> int:
    text = query.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        raise RefusedError(400, f"'{name}' must be a whole number.", param=name)
    return default if text is None else int(text)
