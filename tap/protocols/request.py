"""Request bodies of either protocol."""

from msgspec.structs import replace

from tapdiff.tap.model import Item, Protocol, Request, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat import reader as chat
from tapdiff.tap.protocols.content import read_content
from tapdiff.tap.protocols.responses import reader as responses
from tapdiff.tap.protocols.settings import read_settings
from tapdiff.tap.protocols.tools import read_tools, read_web_search_options


def protocol_of(body: wire.Object) -> Protocol | None:
    """The protocol that a request is written in, going by its fields alone."""
    if type(body.get("messages")) is list and "input" not in body:
        return "chat"
    return "responses" if "input" in body or "previous_response_id" in body else None


def read_request(body: wire.Object, protocol: Protocol) -> Request:
    tools = list(read_tools(body.get("tools"), "tools"))
    items = _read_chat(body, tools) if protocol == "chat" else _read_responses(body, tools)
    return Request(read_settings(body, protocol), tuple(tools), tuple(items))


def read_conversation_request(body: wire.Object) -> Request:
    items = [responses.read_item(item, f"items[{n}]") for n, item in enumerate(wire.sequence(body.get("items")))]
    return Request(items=tuple(items))


def _read_chat(body: wire.Object, tools: list[Tool]) -> list[Item]:
    tools += read_tools(body.get("functions"), "functions")
    if type(options := body.get("web_search_options")) is dict:
        tools.append(read_web_search_options(options))
    messages = enumerate(wire.sequence(body.get("messages")))
    return [item for n, message in messages for item in chat.read_message(message, f"messages[{n}]")]


def _read_responses(body: wire.Object, tools: list[Tool]) -> list[Item]:
    items = [responses.read_instructions(body["instructions"])] if body.get("instructions") else []
    sent = body.get("input")
    if type(sent) is list:
        for n, item in enumerate(sent):
            items.append(responses.read_item(item, f"input[{n}]"))
            if type(item) is dict and "tools" in item and item.get("type") != "mcp_list_tools":
                tools += [replace(tool, in_history=True) for tool in read_tools(item["tools"], f"input[{n}].tools")]
    elif type(sent) is dict:
        items.append(responses.read_item(sent, "input"))
    elif sent is not None:
        items.append(Item("message", "input", role="user", parts=read_content(sent, "input")))
    return items
