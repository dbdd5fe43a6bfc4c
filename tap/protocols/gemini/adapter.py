"""Google's generateContent. The model, and whether to stream, are in the URL."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Operation, Request, Response, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature, RoutePattern, StreamContent, Terms, VendorSdk, WirePaths
from tapdiff.tap.protocols.gemini import fields
from tapdiff.tap.protocols.gemini.grammar import FINISH, GRAMMAR
from tapdiff.tap.protocols.gemini.spelling import Fields
from tapdiff.tap.protocols.sse import Event, Framed, frame_sse, read_array, read_events

_MODEL = "/(?:models|tunedModels|endpoints)/(?P<model>[^?]*)(?::|%3[Aa])"
_CALL = re.compile(f"{_MODEL}(?P<method>generateContent|streamGenerateContent|countTokens)")
_REFUSED_PATH = re.compile(
    r"""Unknown name "(?P<name>\w{1,80})"(?: at '(?P<holder>[\w.\[\]]{1,200})')?"""
    r"|(?:Invalid value at '|GenerateContentRequest\.)(?P<path>[\w.\[\]]{1,200})",
    re.ASCII,
)
_ARRAY = re.compile(rb"\s*\[")
_BARE_OBJECT = re.compile(rb"\n\r?\n(?=\{)")


class GeminiAdapter(Adapter):
    name = "gemini"
    title = full_title = "Gemini"
    vendor = "Google"
    rank = 4
    endpoint = ":generateContent"
    version = "/v1beta"
    sdk = VendorSdk(
        origin="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variable="GEMINI_API_KEY",
        key_header="x-goog-api-key",
    )
    routes = (
        RoutePattern("POST", f"{_MODEL}(?:generateContent|streamGenerateContent)", "create"),
        RoutePattern("POST", f"{_MODEL}countTokens", "count"),
    )
    paths = WirePaths(
        history="contents",
        system="systemInstruction",
        tools="tools",
        answers="candidates",
        output="candidates[0].content",
        text="candidates[0].content.parts[0].text",
        tool_calls="candidates[0].content.parts",
        call_id="functionCall.id",
        result_call_id="functionResponse.id",
        finish=f"candidates[0].{FINISH}",
        logprobs="candidates[0].logprobsResult",
        usage="usageMetadata",
        terminal_event=FINISH,
        id="responseId",
        model="modelVersion",
    )
    terms = Terms(
        system="system instruction",
        tool_call="functionCall part",
        tool_result="functionResponse part",
        reasoning="thoughtSignature",
    )
    features = frozenset(
        [
            Feature.SYSTEM_FIELD,
            Feature.REASONING_COUNT,
            Feature.CHOICES,
            Feature.HOSTED_TOOLS,
            Feature.FILE_URLS,
            Feature.RESULT_ATTACHMENTS,
            Feature.ADJACENT_RESULTS,
            Feature.OPTIONAL_CALL_IDS,
            Feature.SIGNED_PARTS,
            Feature.LONG_DELTAS,
        ]
    )
    wire_fields = (fields.SCHEMA_MEDIA_TYPE, *fields.WIRE_FIELDS)
    structure = fields.STRUCTURE
    usage_fields = fields.USAGE_FIELDS
    usage_addends = fields.USAGE_ADDENDS
    wire_finishes = fields.WIRE_FINISHES
    finish_values = frozenset(["STOP", "JAILBREAK", *fields.EARLY_FINISHES])  # a blocked prompt has one more reason
    pauses = frozenset(["CONTINUATION"])
    grammar = GRAMMAR

    @property
    def endpoint_pattern(self) -> str:
        return f"{_MODEL}(?:generateContent|streamGenerateContent|countTokens)".replace("?P<model>", "?:")

    def refused_path(self, message: str) -> str | None:
        """An unknown field comes with the path of its object, and a wrong value with its own."""
        found = _REFUSED_PATH.search(message)
        return ".".join(filter(None, [found["holder"], found["name"] or found["path"]])) if found else None

    def normalise_usage(self, usage: Usage) -> Usage:
        """Thoughts, and what hosted tools add to the prompt, are counted apart. A count of zero is omitted."""
        from_tools = wire.integer(wire.fields_of(usage.extra).get("toolUsePromptTokenCount")) or 0
        prompt = None if usage.input is None else usage.input + from_tools
        if (usage.output, usage.reasoning, usage.total) == (None, None, None):
            return replace(usage, input=prompt)
        written, thoughts = usage.output or 0, usage.reasoning or 0
        # Some models count thoughts among the candidates' tokens, which only the total shows.
        has_thoughts = written >= thoughts and usage.total == (prompt or 0) + written
        return replace(usage, input=prompt, output=written if has_thoughts else written + thoughts)

    def frame_stream(self, exchange: Exchange) -> Framed | None:
        """Without `alt=sse` the chunks come as one JSON array. With it, an error may follow them with no `data:`."""
        body, pieces = exchange.response_body, (exchange.piece_sizes, exchange.piece_times_us)
        if _ARRAY.match(body):
            return None if (exchange.status or 0) >= 400 else read_array(body, *pieces)
        framed = frame_sse(exchange)
        if framed and (bare := _BARE_OBJECT.search(body)):
            last = body[bare.end() :]
            if "error" in (payload := wire.mapping(wire.parse(last))):
                framed = read_events(body[: bare.end()], *pieces)
                framed.events.append(Event(None, last, exchange.total_ms, payload))
        return framed

    def recognises_request(self, body: wire.Object) -> bool:
        return any("parts" in wire.mapping(content) for content, _ in wire.each(body.get("contents"), ""))

    def read_request(self, body: wire.Object, url: str = "", operation: Operation = "create") -> Request:
        from tapdiff.tap.protocols.gemini import reader  # late, as most captures have no such call

        in_url: wire.Object = {}
        if found := _CALL.search(url):
            in_url[fields.MODEL_IN_URL] = unquote(found["model"])
            in_url[fields.STREAM_IN_URL] = found["method"] == "streamGenerateContent" or asks_for_sse(url) or None
        request = Fields(body)
        if operation == "count" and "generateContentRequest" in request:
            request = request.inner("generateContentRequest")
        return reader.read_request(request, in_url)

    def read_response(self, body: wire.Object, *, failed: bool) -> Response | None:
        from tapdiff.tap.protocols.gemini import reader

        return reader.read_response(body) if _is_answer(body) else None

    def recognises_event(self, event: Event) -> bool:
        return _is_answer(wire.mapping(event.payload))

    def read_stream(self, events: Sequence[Event]) -> StreamContent:
        from tapdiff.tap.protocols.gemini.stream import GeminiStreamReader

        return GeminiStreamReader().read(events)


def asks_for_sse(url: str) -> bool:
    return re.search(r"[?&]\$?alt=sse\b", url) is not None


def _is_answer(body: wire.Object) -> bool:
    """Other APIs have `candidates` too, and a cache entry has `usageMetadata`."""
    answer = Fields(body)
    has_content = any("content" in one or FINISH in one for one in answer.each("candidates"))
    return has_content or "promptFeedback" in answer or ("usageMetadata" in answer and "name" not in answer)


ADAPTER = GeminiAdapter()
