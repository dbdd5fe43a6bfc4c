"""OpenAI's Responses API."""

from collections.abc import Sequence

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Item, Operation, Request, Response
from tapdiff.tap.prefixes import SHORTEST_PREFIX
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import OPENAI, Adapter, Feature, Route, RoutePattern, StreamContent, Terms, WirePaths
from tapdiff.tap.protocols.responses import fields, reader
from tapdiff.tap.protocols.responses.echoed_tools import EventDecoder
from tapdiff.tap.protocols.responses.grammar import GRAMMAR
from tapdiff.tap.protocols.responses.stream import ResponsesStreamReader
from tapdiff.tap.protocols.sse import Event, Framed, frame_sse
from tapdiff.tap.protocols.translation import Writer

_ID = "(?P<id>[^/]+)"
_SOCKET_FIELDS = ("type", "stream_id", "generate")
_decode_event = EventDecoder()


class ResponsesAdapter(Adapter):
    name = "responses"
    title = "Responses"
    full_title = "Responses"
    vendor = OPENAI
    rank = 2
    endpoint = "/responses"
    routes = (
        RoutePattern("POST", endpoint, "create"),
        RoutePattern("POST", "/responses/compact", "compact"),
        RoutePattern("POST", "/responses/input_tokens", "count"),
        RoutePattern("POST", f"/responses/{_ID}/cancel", "cancel"),
        RoutePattern("GET", f"/responses/{_ID}/input_items", "list"),
        RoutePattern("GET", f"/responses/{_ID}", "retrieve"),
        RoutePattern("DELETE", f"/responses/{_ID}", "delete"),
        RoutePattern(
            "GET|POST|DELETE", f"/(?:v1|openai)/conversations(?:/{_ID}(?:/items(?:/[^/]+)?)?)?", "conversation"
        ),
    )
    paths = WirePaths(
        history="input",
        system="instructions",
        tools="tools",
        answers="output",
        output="output",
        text="output_text",
        tool_calls="output",
        call_id="call_id",
        result_call_id="call_id",
        finish="status",
        logprobs="output[].content[].logprobs",
        usage="usage",
        terminal_event="response.completed",
        terminal_prefix="response.",
    )
    terms = Terms(
        system="instructions or system message",
        tool_call="function_call item",
        tool_result="function_call_output item",
        reasoning="reasoning item",
    )
    features = frozenset(
        [
            Feature.SYSTEM_MESSAGES,
            Feature.REASONING_COUNT,
            Feature.FILE_NAMES,
            Feature.CHAINING,
            Feature.STRICT_USAGE,
            Feature.SYSTEM_FIELD,
            Feature.ITEM_IDS,
            Feature.REASONING_ITEMS,
            Feature.HOSTED_TOOLS,
            Feature.NAMESPACES,
            Feature.PHASES,
            Feature.FILE_URLS,
            Feature.IMAGE_FILE_IDS,
            Feature.FILE_CITATIONS,
            Feature.RESULT_ATTACHMENTS,
            Feature.STRICT_BY_DEFAULT,
        ]
    )
    wire_fields = fields.WIRE_FIELDS
    structure = fields.STRUCTURE
    usage_fields = fields.USAGE_FIELDS
    wire_finishes = fields.WIRE_FINISHES
    finish_values = frozenset([*wire_finishes.values(), "queued"])
    grammar = GRAMMAR

    def route_message(self, message: wire.Object) -> tuple[Route, wire.Object]:
        body = wire.without(message, _SOCKET_FIELDS)
        if message.get("generate") is False:  # it only prepares state
            return Route(self.name, "prepare"), body
        return Route(self.name, self.operation_of(body) if message.get("type") == "response.create" else "other"), body

    def operation_of(self, body: wire.Object) -> Operation:
        if wire.mapping(body.get("prompt_cache_options")).get("prewarm") is True:
            return "prepare"
        last_items = wire.sequence(body.get("input"))[-1:]
        compacts = any(wire.mapping(item).get("type") == "compaction_trigger" for item in last_items)
        return "compact" if compacts else "create"

    def read_update(self, item: Item) -> Request | None:
        return reader.read_update(item) if item.wire_type == "configuration_update" else None

    def recognises_request(self, body: wire.Object) -> bool:
        return "input" in body or "previous_response_id" in body

    def read_request(self, body: wire.Object, url: str = "", operation: Operation = "create") -> Request:
        return reader.read_conversation_request(body) if operation == "conversation" else reader.read_request(body)

    def read_response(self, body: wire.Object, *, failed: bool) -> Response | None:
        is_labelled = body.get("object") in ("response", "response.compaction")
        return reader.read_response(body) if is_labelled or (type(body.get("output")) is list and not failed) else None

    def frame_stream(self, exchange: Exchange) -> Framed | None:
        is_first_event_short = b"\n\n" in exchange.response_body[:SHORTEST_PREFIX]
        return frame_sse(exchange) if is_first_event_short else frame_sse(exchange, _decode_event)

    def recognises_event(self, event: Event) -> bool:
        return (wire.text(wire.mapping(event.payload).get("type")) or event.name or "").startswith("response.")

    def read_stream(self, events: Sequence[Event]) -> StreamContent:
        return ResponsesStreamReader().read(events)

    def writer(self) -> Writer:
        from tapdiff.tap.protocols.responses.writer import ResponsesWriter  # only `serve` and `replay` need it

        return ResponsesWriter()


ADAPTER = ResponsesAdapter()
