"""The calls that generate nothing: stored responses and conversations."""

from urllib.parse import parse_qsl

from tapdiff.serve.replies import RefusedError, Reply, json_reply, stream_reply
from tapdiff.serve.state import State, listable
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.responses.write_stream import write_events
from tapdiff.tap.protocols.routes import Route, address

_PAGE = 20


def answer_from_state(state: State, routed: Route, method: str, url: str, body: wire.Object) -> Reply | None:
    name, query = routed.resource_id or "", dict(parse_qsl(address(url).query))
    match routed.protocol, routed.operation:
        case "chat", "retrieve":
            return json_reply(state.completion(name))
        case "responses", "retrieve" if query.get("stream") == "true":
            events = list(write_events(state.response(name).body))
            return stream_reply(events[_number(query, "starting_after", -1) + 1 :])
        case "responses", "retrieve" | "cancel":  # a response is finished as soon as it is asked for
            return json_reply(state.response(name).body)
        case "responses", "list":
            return json_reply(_page(state.response(name).sent, query))
        case "responses", "delete":
            state.delete_response(name)
            return json_reply({"id": name, "object": "response", "deleted": True})
        case "responses", "conversation":
            rest = address(url).path.rpartition(name)[2].strip("/").split("/") if name else None
            found = _conversation_call(state, method, name, rest, query, body)
            return None if found is None else json_reply(found)
    return None


def _conversation_call(
    state: State, method: str, name: str, rest: list[str] | None, query: dict[str, str], body: wire.Object
) -> wire.Object | None:
    if rest is None:
        return state.create_conversation(body).body if method == "POST" else None
    conversation = state.conversation(name)
    match method, rest:
        case "DELETE", [""]:
            state.delete_conversation(name)
            return {"id": name, "object": "conversation.deleted", "deleted": True}
        case _, [""]:
            conversation.body |= {"metadata": body["metadata"]} if "metadata" in body else {}
            return conversation.body
        case "GET", ["items"]:
            return _page(conversation.items, query)
        case "POST", ["items"]:
            added = listable(wire.sequence(body.get("items")))
            conversation.items += added
            return _listing(added, has_more=False)
        case "GET" | "DELETE", ["items", item_id]:
            item = conversation.items[_position(conversation.items, item_id)]
            if method == "GET":
                return item
            conversation.items.remove(item)
            return conversation.body
    return None


def _page(items: list[wire.Object], query: dict[str, str]) -> wire.Object:
    ordered = items if query.get("order") == "asc" else items[::-1]
    start = _position(ordered, query["after"]) + 1 if "after" in query else 0
    end = start + _number(query, "limit", _PAGE)
    return _listing(ordered[start:end], has_more=end < len(ordered))


def _listing(items: list[wire.Object], *, has_more: bool) -> wire.Object:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}


def _position(items: list[wire.Object], item_id: str) -> int:
    for position, item in enumerate(items):
        if item.get("id") == item_id:
            return position
    raise RefusedError(404, f"Item with id '{item_id}' not found.")


def _number(query: dict[str, str], name: str, default: int) -> int:
    text = query.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 10):
        raise RefusedError(400, f"'{name}' must be a whole number.", param=name)
    return default if text is None else int(text)
