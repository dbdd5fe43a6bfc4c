"""The neutral model: each call's request and response, in the same form for every protocol.

Each value keeps its wire path, so that findings can use the names that the user knows. Free-form JSON is held as
text, which keeps the model hashable and lets equal values share memory. Fields that the model has no place for
stay in `extra`, as a JSON object. What only a writer needs, such as inline data, stays in the log until
`protocols.write.restore` puts it into `verbatim`.
"""

import hashlib
import re
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tapdiff.tap.exchange import Ending, Gap

MOST_SIDES = 3  # before, after and a baseline

type Protocol = str  # an adapter's name
type Operation = Literal[
    "create",
    "retrieve",
    "cancel",
    "delete",
    "list",
    "compact",
    "count",
    "prepare",
    "conversation",
    "assistants",
    "other",
]
type PartKind = Literal["text", "refusal", "summary", "image", "file", "audio", "other"]
type ItemKind = Literal["message", "tool_call", "tool_result", "reasoning", "hosted", "reference", "other"]
type Finish = Literal["stop", "tool_calls", "length", "content_filter", "incomplete", "failed", "cancelled", "pending"]
type Shape = Literal["answer", "error", "json", "html", "text", "empty"]
type Channel = Literal["text", "refusal", "reasoning", "summary", "arguments"]
type StepKind = Literal[
    "text",  # this and the next four are deltas of the channel with that name
    "refusal",
    "reasoning",
    "summary",
    "arguments",
    "other_delta",  # such as audio
    "usage",  # an event that only reports usage
    "end",  # says how the answer ended, well or not
    "done",  # the [DONE] marker
    "error",
    "unreadable",  # its data is no JSON object
    "other",
]
type FramingKind = Literal["not-json", "not-utf8", "unterminated", "unknown-line", "no-data"]
type TextSource = Literal["deltas", "done", "part", "item", "final"]
type WireKeys = tuple[tuple[str, str], ...]  # a field as Responses names it, and its own path below the item or tool

ATTACHMENTS = ("image", "file", "audio")
CLIENT_TOOLS = ("function", "custom")  # the kinds of tool that the app runs
NORMAL_FINISHES = ("stop", "tool_calls")  # the model ended its answer by itself
_LATEST_TIME = 1e10  # seconds since the epoch, in the year 2286; a later time is a damaged one
_DELTA_KINDS = frozenset(["text", "refusal", "reasoning", "summary", "arguments", "other_delta"])
_BASE64 = re.compile(r'(?<=[",])[A-Za-z0-9+/=]{16,}(?=")')
_MEDIA_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}


def inline_reference(base64_data: str) -> str:
    """Return the digest that stands in the model for data that was sent inline."""
    return "sha256:" + hashlib.sha256(base64_data.encode()).hexdigest()[:32]


def inline_size(base64_data: str) -> int:
    """Return the number of bytes that the data stands for."""
    return len(base64_data.rstrip("=")) * 3 // 4


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """The model holds no cycles, so the garbage collector need not visit it."""


class Part(Value, frozen=True):
    kind: PartKind
    path: str
    text: str = ""
    wire_type: str | None = None  # None for content given as a plain string
    reference: str | None = None  # a URL, a file id, or "sha256:..." for data sent inline, which stays in the log
    name: str | None = None
    media_type: str | None = None
    size: int | None = None  # bytes of inline data
    detail: str | None = None
    nested: bool = False  # an attachment in Chat's shape, with its fields in an object of their own
    annotations: str | None = None  # a JSON list, with each annotation's fields beside its `type`
    citations: tuple[str, ...] = ()  # what each annotation names
    spans: tuple[tuple[int, int], ...] = ()  # `start_index` and `end_index` of the citations that have them
    extra: str | None = None
    verbatim: str | None = None  # a JSON object with its `data` and `logprobs`

    @property
    def media(self) -> str | None:
        """The media type in one spelling."""
        spelt = self.media_type and self.media_type.lower()
        return _MEDIA_ALIASES.get(spelt, spelt) if spelt else None


class EncryptedDigest(Value, frozen=True):
    """Enough of an encrypted value to distinguish it from another."""

    size: int
    digest: str
    tail: str

    @classmethod
    def of(cls, encrypted: str) -> "EncryptedDigest":
        return cls(len(encrypted), hashlib.sha256(encrypted.encode()).hexdigest()[:12], encrypted[-12:])


class Item(Value, frozen=True, cache_hash=True):
    """One entry of a history or an answer. A wire message can make several: reasoning, content and tool calls."""

    kind: ItemKind
    path: str
    wire_type: str | None = None
    role: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    parts: tuple[Part, ...] = ()
    status: str | None = None
    choice: int = 0
    native: bool = False  # a call, result or reasoning of a type that only its own protocol has
    outside_history: bool = False  # a system prompt in a request field of its own, which chaining does not carry over
    # These seven are read from fields that `extra` holds too, so a comparison of `extra` covers them.
    phase: str | None = None  # "commentary" or "final_answer"
    namespace: str | None = None  # of the tool that it calls
    caller_id: str | None = None  # the model's own program that made this call
    is_async: bool = False  # the conversation may go on before its result arrives
    runs_on_server: bool = False  # the provider runs this tool, or ran it for this result
    loads_tools: bool = False  # it lists tools that the model may call from then on
    images: tuple[Part, ...] = ()  # that the model generated; `image_data` gives their bytes
    encrypted: bool = False
    encrypted_digest: EncryptedDigest | None = None
    # Set where the stream gave another value than the final response, as OpenAI does. Of size 0 if it gave none.
    streamed_digest: EncryptedDigest | None = None
    extra: str | None = None
    beside: str | None = None  # a Chat call's unknown fields in its `function`, and in a `message` that has only calls
    verbatim: str | None = None  # the item as sent, if it is not portable
    wire_keys: WireKeys = ()

    def path_of(self, key: str) -> str:
        """Return the wire path of `name`, `arguments`, `call_id`, `encrypted_content` or any other of its fields."""
        return f"{self.path}.{dict(self.wire_keys).get(key, key)}"

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if part.kind == "text"])

    def image_data(self, image: Part) -> str | None:
        """Return one of `images` as base64, or None if it was given by URL."""
        found = _BASE64.findall(self.extra or "") if image.size else ()
        return next((data for data in found if inline_reference(data) == image.reference), None)

    @property
    def is_portable(self) -> bool:
        """Whether the model's fields hold all of it. Any other item can only be written from `verbatim`."""
        return self.kind in ("message", "tool_call", "tool_result", "reasoning") and not self.native

    @property
    def call_key(self) -> str | None:
        """What a tool call and its result have in common: the id or, where there is none, the tool's name."""
        return self.call_id or self.name

    @property
    def is_function_call(self) -> bool:
        """Whether it calls one of the app's own tools with JSON arguments."""
        return self.kind == "tool_call" and not self.native and not (self.wire_type or "custom").startswith("custom")

    @property
    def is_legacy_call(self) -> bool:
        """Whether it comes in Chat's old `function_call` field, which has no id."""
        return self.path.endswith(".function_call")

    @property
    def message_path(self) -> str:
        """The path of the entry of the history that holds it, such as messages[2]."""
        return self.path.partition(".")[0]

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer") and self.kind == "message"


class Tool(Value, frozen=True, cache_hash=True):
    kind: str  # "function", "custom", or a hosted type
    path: str
    name: str | None = None
    description: str | None = None
    parameters: str | None = None
    strict: bool | None = None
    nested: bool = False  # in Chat's shape
    namespace: str | None = None
    in_history: bool = False  # defined by an item of the history, such as a tool search's result
    extra: str | None = None
    verbatim: str | None = None  # a hosted tool as sent, or the fields of the namespace that holds this one
    wire_keys: WireKeys = ()

    @property
    def label(self) -> str:
        return self.name or self.kind

    @property
    def fields_path(self) -> str:
        """The path of the object that holds its name and parameters."""
        return f"{self.path}.{self.kind}" if self.nested else self.path


class Setting(Value, frozen=True):
    name: str | None  # the neutral name; None for a field that this protocol does not have
    path: str
    json: str
    neutral_json: str | None = None  # only where the protocol has its own form for the value
    key_in_meaning: str | None = None  # where `meaning` wraps the value as sent, the key that holds it

    @property
    def meaning(self) -> Any:
        """The value in one form for every protocol: Responses' flat one, less what only restates a default."""
        return msgspec.json.decode(self.neutral_json or self.json)

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.json)


class Request(Value, frozen=True):
    settings: tuple[Setting, ...] = ()
    tools: tuple[Tool, ...] = ()
    items: tuple[Item, ...] = ()
    extra: str | None = None  # by path: a list of items or tools that is no list, and a namespace's own fields

    def setting(self, name: str) -> Setting | None:
        for setting in self.settings:
            if setting.name == name:
                return setting
        return None

    def value(self, name: str) -> Any:
        setting = self.setting(name)
        return None if setting is None else setting.value


_NO_REQUEST = Request()


class Usage(Value, frozen=True):
    """Token counts. `input` includes the cached ones and `output` the reasoning. None is not reported, not zero."""

    names: Protocol  # whose field names the server used
    input: int | None = None
    output: int | None = None
    total: int | None = None
    cached: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    extra: str | None = None


class ApiError(Value, frozen=True):
    path: str
    message: str = ""
    code: str | None = None
    type: str | None = None
    param: str | None = None
    position: int | None = None  # the event that carried it
    extra: str | None = None


class Response(Value, frozen=True):
    shape: Shape  # what the body is, whatever the route promised
    protocol: Protocol | None = None  # that the answer is written in; None if the body is no answer
    id: str | None = None
    model: str | None = None
    finish: Finish | None = None
    wire_finish: str | None = None  # `finish_reason` or `status`, as sent
    finish_path: str | None = None  # where that is not at the protocol's usual path
    finishes: tuple[Finish | None, ...] = ()  # of each choice, where there are several
    wire_finishes: tuple[str | None, ...] = ()
    incomplete_reason: str | None = None  # whatever the status says
    items: tuple[Item, ...] = ()
    schema_violations: tuple[tuple[str, str], ...] = ()  # paths that typed clients read, with the type each lacks
    rebuilt: bool = False  # the items come from the events, as no final output held any
    output_text_field: str | None = None  # a top-level `output_text`, which OpenAI never sends
    has_logprobs: bool = False
    logprobs_digest: str | None = None  # the values themselves stay in the log
    usage: Usage | None = None
    error: ApiError | None = None
    echo: Request | None = None  # the settings and tools that a Responses object says were applied
    extra: str | None = None  # by path: the other fields of the body and of its choices
    keys: str = ""  # the names of the body's fields, joined by spaces
    excerpt: str = ""  # the start of a body that is no answer

    def items_of(self, kind: ItemKind) -> list[Item]:
        return [item for item in self.items if item.kind == kind]

    @property
    def reasoned(self) -> bool:
        """Whether an item or the token counts show that the model reasoned."""
        return bool((self.usage and self.usage.reasoning) or self.items_of("reasoning"))

    @property
    def stored(self) -> bool | None:
        """Whether the server says that it stored the response. None if it does not say."""
        echoed = self.echo.value("store") if self.echo else None
        return echoed if isinstance(echoed, bool) else None

    @property
    def output_text(self) -> str:
        """What the SDKs give: every text part of every message, joined. For Chat, the first choice."""
        return "".join([item.text for item in self.items if item.kind == "message" and not item.choice])


class Step(Struct, omit_defaults=True, gc=False):
    """One event, or a run of deltas that differ only in their text and count their sequence numbers up by one."""

    type: str
    position: int
    count: int = 1
    kind: StepKind = "other"  # what it means on any protocol; `type` is the protocol's own name for it
    keys: str = ""  # the names of the event's fields that are not null, joined by spaces
    lacks: tuple[str, ...] = ()  # fields that clients need, and that are absent or of another type
    event_name: str | None = None  # the `event:` line where it is not the type; "" where there is none
    sequence: int | None = None
    response_id: str | None = None
    output_index: int | None = None  # on Chat, the choice
    part_index: int | None = None  # on Chat, the tool call
    slot: int | None = None  # the item that the reader took it to be about, even with no index given
    item_id: str | None = None
    item_type: str | None = None
    call_id: str | None = None
    name: str | None = None
    status: str | None = None
    first_ms: float | None = None
    last_ms: float | None = None

    @property
    def carries_tokens(self) -> bool:
        return self.kind in _DELTA_KINDS


class TextVersion(Value, frozen=True):
    source: TextSource
    position: int
    text: str | None = None  # None where it is the same as the version before it


class StreamedText(Value, frozen=True):
    """One streamed text, with each version that the stream gave of it."""

    channel: Channel
    path: str
    versions: tuple[TextVersion, ...]
    deltas: int = 0
    repeats: int = 0  # deltas that equal the one before
    extensions: int = 0  # deltas that begin with the whole of the one before
    paired: bool = False  # every delta comes twice in a row
    resent: bool = False  # the last delta is all the others again
    prefilled: bool = False  # the event that announced it already held text
    # Positions in the stream, which findings point at.
    differing_delta: int | None = None  # where the deltas leave the next version, or repeat themselves in the last
    garbled_delta: int | None = None  # the first with a broken character

    def each_version(self) -> list[tuple[TextVersion, str]]:
        text = ""
        return [(version, text := text if version.text is None else version.text) for version in self.versions]


class FramingError(Value, frozen=True):
    kind: FramingKind
    position: int
    excerpt: str


class Stream(Value, frozen=True):
    events: int
    steps: tuple[Step, ...] = ()
    texts: tuple[StreamedText, ...] = ()
    framing_errors: tuple[FramingError, ...] = ()
    bursts: int | None = None  # groups of events that arrived together; None without times
    is_array: bool = False  # the events are the members of one JSON array, not server-sent events


class Call(Struct, kw_only=True, omit_defaults=True, gc=False, eq=False):
    """One exchange in neutral form. `protocol` is None for traffic that belongs to no known API."""

    id: str
    order: int
    number: int = 0  # its place in the capture, from 1; set when the capture is opened
    side: int = 0  # which of a command's captures it is in, from 0; set when it is judged
    segment: str = ""
    source: str | None = None
    started_at: float | None = None
    method: str
    url: str
    socket: str | None = None  # the WebSocket connection that carried it
    protocol: Protocol | None = None
    operation: Operation = "other"
    resource_id: str | None = None  # the response or conversation that the path names
    request_headers: tuple[tuple[str, str], ...] = ()
    test: str | None = None  # the test that made it, or another label that the app gave it
    call_site: str | None = None  # the line of the app's code that made it, as path:line
    request: Request | None = None  # None where the body is missing or is no JSON object
    status: int | None = None
    response_headers: tuple[tuple[str, str], ...] = ()
    request_id: str | None = None
    response: Response
    stream: Stream | None = None
    headers_ms: float | None = None
    first_token_ms: float | None = None
    total_ms: float | None = None
    ending: Ending = "unknown"
    failure: str | None = None
    gaps: tuple[Gap, ...] = ()
    secret_digests: tuple[str, ...] = ()
    in_flight: bool = False  # the log has no end for it: its recorder is still running, or was killed

    def value(self, name: str) -> Any:
        """A request setting's value, by its neutral name."""
        return None if self.request is None else self.request.value(name)

    @property
    def request_or_empty(self) -> Request:
        return self.request or _NO_REQUEST

    @property
    def model(self) -> str | None:
        requested = self.value("model")
        return requested if isinstance(requested, str) else self.response.model

    @property
    def conversation_id(self) -> str | None:
        """The conversation on the server that the request continues."""
        setting = self.request_or_empty.setting("conversation")
        return setting.meaning if setting and type(setting.meaning) is str else None

    @property
    def start_time(self) -> datetime | None:
        """`started_at` in UTC, or None where it is missing or damaged."""
        seconds = self.started_at or 0
        return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < _LATEST_TIME else None

    @property
    def key(self) -> int:
        """One number for its side and its place, which stands for a call that is not held in memory."""
        return self.number * MOST_SIDES + self.side

    @property
    def generates(self) -> bool:
        """Whether it asks a model for an answer."""
        return self.operation == "create"

    @property
    def answered(self) -> bool:
        """Whether a model's answer came back, whole or not."""
        return self.response.protocol is not None and (self.status or 0) < 300
