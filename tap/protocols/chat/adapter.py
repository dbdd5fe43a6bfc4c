"""OpenAI's Chat Completions."""

from collections.abc import Sequence

from tapdiff.tap.model import Operation, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import OPENAI, Adapter, Feature, RoutePattern, StreamContent, Terms, WirePaths
from tapdiff.tap.protocols.chat import fields, reader
from tapdiff.tap.protocols.chat.grammar import GRAMMAR
from tapdiff.tap.protocols.chat.stream import ChatStreamReader
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.protocols.translation import Writer

_ONE = "/chat/completions/(?P<id>[^/]+)"


class ChatAdapter(Adapter):
    name = "chat"
    title = "Chat"
    full_title = "Chat Completions"
    vendor = OPENAI
    rank = 1
    endpoint = "/chat/completions"
    routes = (
        RoutePattern("POST", endpoint, "create"),
        RoutePattern("GET", endpoint, "list"),
        RoutePattern("GET", f"{_ONE}/messages", "list"),
        RoutePattern("GET|POST", _ONE, "retrieve"),
        RoutePattern("DELETE", _ONE, "delete"),
    )
    paths = WirePaths(
        history="messages",
        system="messages[0]",
        tools="tools",
        answers="choices",
        output="choices[0].message",
        text="choices[0].message.content",
        tool_calls="choices[0].message.tool_calls",
        call_id="id",
        result_call_id="tool_call_id",
        finish="choices[0].finish_reason",
        logprobs="choices[0].logprobs",
        usage="usage",
        terminal_event="finish_reason",
    )
    terms = Terms(
        system="system message", tool_call="tool call", tool_result="tool message", reasoning="reasoning_content"
    )
    features = frozenset(
        [
            Feature.SYSTEM_MESSAGES,
            Feature.REASONING_COUNT,
            Feature.FILE_NAMES,
            Feature.CHOICES,
            Feature.MESSAGE_CITATIONS,
            Feature.MESSAGE_NAMES,
            Feature.NESTED_VARIANTS,
            Feature.ADJACENT_RESULTS,
            Feature.TOOL_CALL_FINISH,
            Feature.USAGE_ON_REQUEST,
            Feature.DONE_MARKER,
        ]
    )
    wire_fields = fields.WIRE_FIELDS
    structure = fields.STRUCTURE
    usage_fields = fields.USAGE_FIELDS
    wire_finishes = fields.WIRE_FINISHES
    finish_values = frozenset([*wire_finishes.values(), "function_call"])
    grammar = GRAMMAR

    def recognises_request(self, body: wire.Object) -> bool:
        return type(body.get("messages")) is list and "input" not in body

    def read_request(self, body: wire.Object, url: str = "", operation: Operation = "create") -> Request:
        return reader.read_request(body)

    def read_response(self, body: wire.Object, *, failed: bool) -> Response | None:
        kind = body.get("object")
        is_completion = kind == "chat.completion" or (body.get("choices") and kind != "text_completion")
        return reader.read_completion(body) if is_completion else None

    def recognises_event(self, event: Event) -> bool:
        chunk = wire.mapping(event.payload)
        return "choices" in chunk and chunk.get("object") != "text_completion"

    def read_stream(self, events: Sequence[Event]) -> StreamContent:
        return ChatStreamReader().read(events)

    def writer(self) -> Writer:
        from tapdiff.tap.protocols.chat.writer import ChatWriter  # only `serve` and `replay` need it

        return ChatWriter()


ADAPTER = ChatAdapter()
