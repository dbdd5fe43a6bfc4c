"""What a protocol's package provides: an `Adapter`, and the types that it is described with."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Finish, Item, Operation, Protocol, Request, Response, Step, StreamedText, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.grammar import Grammar
from tapdiff.tap.protocols.sse import Event, Framed, frame_sse

if TYPE_CHECKING:
    from tapdiff.tap.protocols.translation import Writer

# What is at stake when a field is lost or changed.
type Effect = Literal[
    "contract",  # the form of answer that the app relies on
    "behaviour",  # what the model says, or how much
    "bookkeeping",  # billing, tracing and caching
    "transport",  # how the same answer is delivered
    "state",  # where the history comes from; judged through the context that it gives
]


class Field(NamedTuple):
    """A request parameter, whatever each protocol calls it."""

    name: str
    effect: Effect
    sensitive: bool = False  # it can hold a user's own words or identity


class WireField(NamedTuple):
    """How one protocol writes a field."""

    field: Field
    paths: tuple[str, ...]  # the preferred one first
    default: Any = None  # what omitting it means; None where that depends on the model or the account
    minimum: int | None = None  # the least value that the API accepts
    required: bool = False


class WirePaths(NamedTuple):
    """Where a protocol keeps things, for findings about what is absent. What is present has its own `path`."""

    history: str  # the request's list of messages
    system: str  # the usual place of the system prompt
    tools: str
    answers: str  # the top-level field that holds what the model wrote
    output: str  # the first answer in it
    text: str  # that answer's text
    tool_calls: str
    call_id: str  # the key of a tool call's id, within the call
    result_call_id: str  # the key by which a tool result names its call
    finish: str
    logprobs: str
    usage: str
    terminal_event: str  # what ends a successful stream
    id: str = "id"  # the response's
    model: str = "model"  # the one that answered
    terminal_prefix: str = ""  # where that event holds the fields of a JSON response


class Terms(NamedTuple):
    """What a protocol's documentation calls things."""

    system: str = "system prompt"
    tool_call: str = "tool call"
    tool_result: str = "tool result"
    reasoning: str = "reasoning"  # in the form that goes back with the history


class VendorSdk(NamedTuple):
    """How a vendor's SDKs reach its API, where that is not as OpenAI's do."""

    origin: str  # where they go by default
    url_variable: str  # that replaces it; they add the version to its value
    key_variable: str
    key_header: str
    version_headers: tuple[str, ...] = ()  # that select the API's version and features


class Feature(Enum):
    """What a protocol can do, or demands. Code outside an adapter asks for these, never for a protocol's name."""

    CHAINING = auto()  # the server keeps the history, and a request can continue it by id
    SYSTEM_FIELD = auto()  # the system prompt has a request field of its own
    CHOICES = auto()  # a response can hold several alternative answers
    ITEM_IDS = auto()  # each output item has an id and a status
    REASONING_ITEMS = auto()  # reasoning, also encrypted, comes back and is sent again with the history
    HOSTED_TOOLS = auto()  # tools that the provider runs, with items of their own
    NAMESPACES = auto()  # tools can be grouped
    PHASES = auto()  # a message is marked as commentary or as the final answer
    MESSAGE_NAMES = auto()  # a message can name its author
    SYSTEM_MESSAGES = auto()  # system text can stand anywhere in the history
    LIMIT_REQUIRED = auto()  # every request must set an output limit
    REASONING_COUNT = auto()  # clients expect usage to say how much of the output was reasoning
    FILE_NAMES = auto()  # a file that is sent inline needs a name
    FILE_URLS = auto()  # a file can be given by URL
    IMAGE_FILE_IDS = auto()  # an image can be given by file id
    FILE_CITATIONS = auto()
    RESULT_ATTACHMENTS = auto()  # a tool result can hold images and files
    NESTED_VARIANTS = auto()  # tools, formats and tool choices nest their fields under the name of their type
    STRICT_BY_DEFAULT = auto()  # a function tool with no `strict` is made strict where its schema allows
    ADJACENT_RESULTS = auto()  # an answer's tool calls share one message, and their results directly follow it
    MERGES_TURNS = auto()  # the server joins consecutive messages of one role
    TOOL_CALL_FINISH = auto()  # the finish reason says whether tools were called
    USAGE_ON_REQUEST = auto()  # a stream reports usage only if asked, in an event of its own
    STRICT_USAGE = auto()  # usage must have its cached and reasoning counts, the latter always within the output
    MESSAGE_CITATIONS = auto()  # citations count from the start of a message's whole text, not of a part
    DONE_MARKER = auto()  # a stream ends with `data: [DONE]`
    OPTIONAL_CALL_IDS = auto()  # a tool call needs no id; results then go by name and order
    SIGNED_PARTS = auto()  # a text or tool call can carry encrypted reasoning, which is sent back on the same part
    LONG_DELTAS = auto()  # a stream's event holds many tokens, and may hold a whole answer


OPENAI = "OpenAI"


class Route(NamedTuple):
    protocol: Protocol | None
    operation: Operation
    resource_id: str | None = None


class RoutePattern(NamedTuple):
    methods: str  # such as "GET|POST"
    suffix: str  # a regular expression for the path's end; its group `id` is the resource
    operation: Operation


class StreamContent(NamedTuple):
    response: Response
    steps: list[Step]
    texts: list[StreamedText]


class Adapter(ABC):
    """One protocol. The registry finds it as `ADAPTER` in `tap/protocols/NAME/adapter.py`.

    Readers never raise: a value of the wrong type reads as absent, and what the model has no field for goes into
    `extra`.
    """

    name: Protocol
    title: str  # as findings name it
    full_title: str
    vendor = ""  # whose SDKs call it; one vendor's protocols share a base URL
    rank = 100  # adapters are listed from the lowest, which also takes a body that several of them recognise
    endpoint: str  # the end of a model call's path
    version = "/v1"  # the usual end of the path before the endpoint
    sdk: VendorSdk | None = None
    routes: Sequence[RoutePattern]
    paths: WirePaths
    terms = Terms()
    features: frozenset[Feature] = frozenset()
    wire_fields: Sequence[WireField]
    structure: frozenset[str]  # the request's top-level fields that become items and tools, not settings
    usage_fields: Mapping[str, str]  # each count of `Usage` that it reports, with its path below `paths.usage`
    usage_addends: Mapping[str, tuple[str, ...]] = MappingProxyType(
        {}
    )  # the counts that `normalise_usage` adds to each
    wire_finishes: Mapping[Finish, str]  # the value at `paths.finish` for each ending that it can express
    finish_values: frozenset[str]  # every value that the API documents there
    pauses: frozenset[str] = frozenset()  # those of them that ask the client to send the answer back, to continue it
    grammar: Grammar | None = None  # the legal order of its stream events

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @cached_property
    def fields(self) -> Mapping[str, WireField]:
        """Its request fields by neutral name."""
        return {wire_field.field.name: wire_field for wire_field in self.wire_fields}

    @cached_property
    def fields_by_path(self) -> Mapping[str, Field]:
        return {path: wire_field.field for wire_field in self.wire_fields for path in wire_field.paths}

    def path_of(self, name: str) -> str | None:
        """Return the preferred path of a field, or None if the protocol lacks it."""
        return self.fields[name].paths[0] if name in self.fields else None

    def default_of(self, name: str) -> Any:
        """Return what omitting a field means, or None if that is unknown or the protocol lacks it."""
        return self.fields[name].default if name in self.fields else None

    def usage_path(self, count: str) -> str:
        """Return the whole path of one of `Usage`'s counts, or that of the usage object if it has no such count."""
        return f"{self.paths.usage}.{self.usage_fields[count]}" if count in self.usage_fields else self.paths.usage

    def added_counts(self, usage: Usage, count: str) -> list[str]:
        """Return the wire names of what one of `Usage`'s counts includes beyond its own wire value."""
        return [self.usage_fields[addend] for addend in self.usage_addends.get(count, ()) if getattr(usage, addend)]

    @property
    def endpoint_pattern(self) -> str:
        """A regular expression for what follows the base URL in a model call's path."""
        return re.escape(self.endpoint)

    def refused_path(self, message: str) -> str | None:
        """Return the request's path that an error's message gives, on a protocol whose errors have no `param`."""
        return None

    def route(self, method: str, path: str) -> Route | None:
        """Return the API call that a path names. Only its end counts, as gateways put anything before it."""
        for pattern in self.routes:
            if method in pattern.methods.split("|") and (found := re.search(f"{pattern.suffix}/?$", path)):
                return Route(self.name, pattern.operation, found.groupdict().get("id"))
        return None

    def route_message(self, message: wire.Object) -> tuple[Route, wire.Object] | None:
        """Return the API call that a WebSocket message makes, and its request body. Most protocols have none."""
        return None

    def operation_of(self, body: wire.Object) -> Operation:
        """Return what a request to the endpoint asks for. Override it where a field asks for no answer."""
        return "create"

    def read_update(self, item: Item) -> Request | None:
        """Return the settings and tools that an item of the history puts in force from there on, if it does."""
        return None

    def normalise_usage(self, usage: Usage) -> Usage:
        """Return counts as `Usage` defines them, given those at `usage_fields`. Override it for other arithmetic."""
        return usage

    def frame_stream(self, exchange: Exchange) -> Framed | None:
        """Return the response's events, or None if it is no stream. Override it for other framing than SSE."""
        return frame_sse(exchange)

    def writer(self) -> "Writer | None":
        """Return what writes this protocol. Without one, its calls are served and replayed only as recorded."""
        return None

    @abstractmethod
    def recognises_request(self, body: wire.Object) -> bool:
        """Return whether a body that went to an unknown path is a request of this protocol."""

    @abstractmethod
    def read_request(self, body: wire.Object, url: str = "", operation: Operation = "create") -> Request:
        """Return the request. Settings that the URL holds, such as a model, are settings like any other.

        Take the history's entries from `wire.each`, and read each by itself: those read before may be left out.
        """

    @abstractmethod
    def read_response(self, body: wire.Object, *, failed: bool) -> Response | None:
        """Return the answer, or None if the body is not one of this protocol. `failed` means an error status."""

    @abstractmethod
    def recognises_event(self, event: Event) -> bool: ...

    @abstractmethod
    def read_stream(self, events: Sequence[Event]) -> StreamContent:
        """Return what the events add up to, and set the `type` of each."""
