"""Anthropic's Messages API, also as Vertex AI serves it."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from tapdiff.tap.model import Operation, Request, Response, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.anthropic import fields
from tapdiff.tap.protocols.anthropic.grammar import GRAMMAR
from tapdiff.tap.protocols.base import Adapter, Feature, RoutePattern, StreamContent, Terms, VendorSdk, WirePaths
from tapdiff.tap.protocols.sse import Event

_VERTEX = "/publishers/anthropic/models/"
_VERTEX_CALL = f"{_VERTEX}(?P<model>[^/:]+):(?:rawPredict|streamRawPredict)"
_REFUSED_PATH = re.compile(r"[a-z_]+(?:\.\w+)*(?=: )", re.ASCII)
_EVENT_PREFIXES = ("message_start", "message_delta", "message_stop", "content_block_")


class AnthropicAdapter(Adapter):
    name = "anthropic"
    title = "Messages"
    full_title = "Anthropic Messages"
    vendor = "Anthropic"
    rank = 3
    endpoint = "/messages"
    sdk = VendorSdk(
        origin="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_API_KEY",
        key_header="x-api-key",
        version_headers=("anthropic-version", "anthropic-beta"),
    )
    routes = (
        RoutePattern("POST", "/v1/messages", "create"),
        RoutePattern("POST", "/messages/count_tokens", "count"),
        RoutePattern("POST", f"{_VERTEX}count-tokens:rawPredict", "count"),
        RoutePattern("POST", _VERTEX_CALL, "create"),
    )
    paths = WirePaths(
        history="messages",
        system="system",
        tools="tools",
        answers="content",
        output="content",
        text="content[0].text",
        tool_calls="content",
        call_id="id",
        result_call_id="tool_use_id",
        finish="stop_reason",
        logprobs="logprobs",
        usage="usage",
        terminal_event="message_stop",
    )
    terms = Terms(
        system="system prompt", tool_call="tool_use block", tool_result="tool_result block", reasoning="thinking block"
    )
    features = frozenset(
        [
            Feature.SYSTEM_FIELD,
            Feature.LIMIT_REQUIRED,
            Feature.MERGES_TURNS,
            Feature.REASONING_ITEMS,
            Feature.HOSTED_TOOLS,
            Feature.FILE_URLS,
            Feature.IMAGE_FILE_IDS,
            Feature.FILE_CITATIONS,
            Feature.RESULT_ATTACHMENTS,
            Feature.ADJACENT_RESULTS,
            Feature.TOOL_CALL_FINISH,
        ]
    )
    wire_fields = fields.WIRE_FIELDS
    structure = fields.STRUCTURE
    usage_fields = fields.USAGE_FIELDS
    usage_addends = fields.USAGE_ADDENDS
    wire_finishes = fields.WIRE_FINISHES
    finish_values = frozenset([*wire_finishes.values(), *fields.EARLY_FINISHES, "stop_sequence"])
    pauses = frozenset(["pause_turn", "compaction"])
    grammar = GRAMMAR

    def normalise_usage(self, usage: Usage) -> Usage:
        """`input_tokens` leaves out what was read from the cache and what was written to it."""
        if usage.input is None:
            return usage
        return replace(usage, input=usage.input + (usage.cached or 0) + (usage.cache_write or 0))

    def refused_path(self, message: str) -> str | None:
        """The message begins with it, as in "messages.1.content.0.text: Field required"."""
        found = _REFUSED_PATH.match(message)
        return re.sub(r"\.(\d+)", r"[\1]", found[0]) if found else None

    def recognises_request(self, body: wire.Object) -> bool:
        return type(body.get("messages")) is list and "max_tokens" in body

    def read_request(self, body: wire.Object, url: str = "", operation: Operation = "create") -> Request:
        from tapdiff.tap.protocols.anthropic import reader  # late, as most captures have no such call

        if operation == "create" and (found := re.search(_VERTEX_CALL, url)):
            body = {fields.MODEL_IN_URL: unquote(found["model"])} | body
        return reader.read_request(body)

    def read_response(self, body: wire.Object, *, failed: bool) -> Response | None:
        from tapdiff.tap.protocols.anthropic import reader

        is_message = type(body.get("content")) is list and "stop_reason" in body
        is_labelled = body.get("type") == "message" and "usage" in body  # Responses has items of that type too
        return reader.read_response(body) if is_message or is_labelled else None

    def recognises_event(self, event: Event) -> bool:
        return (wire.text(wire.mapping(event.payload).get("type")) or event.name or "").startswith(_EVENT_PREFIXES)

    def read_stream(self, events: Sequence[Event]) -> StreamContent:
        from tapdiff.tap.protocols.anthropic.stream import MessagesStreamReader

        return MessagesStreamReader().read(events)


ADAPTER = AnthropicAdapter()
