"""Chat chunks, gathered into the completion that they add up to."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import ApiError, Channel, Step, StepKind
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import StreamContent
from tapdiff.tap.protocols.chat.reader import (
    CHOICE_FIELDS,
    MESSAGE_FIELDS,
    REASONING_FIELDS,
    read_completion,
)
from tapdiff.tap.protocols.chat.schema import chunk_violations
from tapdiff.tap.protocols.errors import error_from, read_error
from tapdiff.tap.protocols.sse import DONE, Event
from tapdiff.tap.protocols.steps import read_run
from tapdiff.tap.protocols.streamed_text import TextBuilder

_TEXT_FIELDS: dict[str, Channel] = {
    "content": "text",
    "refusal": "refusal",
    **dict.fromkeys(REASONING_FIELDS, "reasoning"),
}
TOKEN_STEPS = frozenset(f"delta.{key}" for key in (*_TEXT_FIELDS, "tool_calls", "function_call", "audio"))
_STEP_KINDS: dict[str, StepKind] = {
    **{f"delta.{key}": channel for key, channel in _TEXT_FIELDS.items()},
    "delta.tool_calls": "arguments",
    "delta.function_call": "arguments",
    "delta.audio": "other_delta",
    "usage": "usage",
    "finish_reason": "end",
    DONE: "done",
    "error": "error",
    "unreadable": "unreadable",
}
_HEAD_FIELDS = ("id", "model", "created")  # of these, the first value holds
_REPEATED_FIELDS = ("system_fingerprint", "service_tier")  # in every chunk, so only the first and last are read
_USUAL_CHUNK_FIELDS = {*_HEAD_FIELDS, *_REPEATED_FIELDS, "object", "choices", "usage", "obfuscation"}
_PER_CHUNK_FIELDS = dict.fromkeys((*_HEAD_FIELDS, "object", "choices", "usage", "obfuscation", "error"), wire.ANY)
_CHOICE_FIELDS = {*CHOICE_FIELDS, "delta"} - {"message"}
_TEXT_ONLY = {"role", *_TEXT_FIELDS}
_DELTA_FIELDS = {*MESSAGE_FIELDS}
_CALL_FIELDS = {"id", "index", "type", "function", "custom"}
_FUNCTION_FIELDS = {"name", "arguments", "input"}
_DEEPEST_JOIN = 4  # below this, the last value holds
_LABELS = ("type", "id", "format", "channel")  # these come again with each piece of what they label


class _ToolCall:
    def __init__(self, path: str) -> None:
        self.id: str | None = None
        self.name: str | None = None
        self.custom = False
        self.typed = False
        self.arguments = TextBuilder("arguments", path)
        self.unknown: list[wire.Object] = []
        self.unknown_inner: list[wire.Object] = []

    def as_wire(self) -> wire.Object:
        kind, key = ("custom", "input") if self.custom else ("function", "arguments")
        inner = {"name": self.name, key: self.arguments.text} | _join_fields(self.unknown_inner)
        return {"id": self.id, kind: inner} | _join_fields(self.unknown)


class _Choice:
    def __init__(self, index: int) -> None:
        self.index = index
        self.role: str | None = None
        self.roles = 0
        self.texts: dict[str, TextBuilder] = {}
        self.calls: list[_ToolCall] = []
        self.open_calls: dict[int | None, _ToolCall] = {}
        self.legacy = False
        self.annotations: list[Any] = []
        self.unknown: list[wire.Object] = []
        self.unknown_beside: wire.Object = {}  # beside the delta; the last value holds
        self.logprobs: list[Any] = []
        self.audio: list[wire.Object] = []
        self.audio_ended = False  # OpenAI ends audio responses with `expires_at`, and often no finish_reason
        self.finish_reason: str | None = None

    def call_for(self, index: int | None, call_id: str | None, name: str | None) -> _ToolCall:
        """A new id with a name opens a new call even at a used index, as some servers number every call 0."""
        call = self.open_calls.get(index)
        if call is None or (name and call_id and call.id and call_id != call.id):
            call = _ToolCall(f"choices[{self.index}].delta.tool_calls[{len(self.calls)}]")
            self.open_calls[index] = call
            self.calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        return call

    def as_wire(self) -> wire.Object:
        message: wire.Object = {key: text.text for key, text in self.texts.items()}
        calls = [call.as_wire() for call in self.calls]
        message |= {"function_call": calls[0].get("function")} if self.legacy else {"tool_calls": calls}
        if self.audio:
            texts = {
                key: "".join([wire.text(one.get(key)) or "" for one in self.audio]) for key in ("transcript", "data")
            }
            message["audio"] = {key: value for one in self.audio for key, value in one.items()} | texts
        message |= {"role": self.role, "annotations": self.annotations} | _join_fields(self.unknown)
        reason = self.finish_reason or ("stop" if self.audio_ended else None)
        return self.unknown_beside | {
            "message": message,
            "finish_reason": reason,
            "logprobs": {"content": self.logprobs},
        }


def _first_delta(chunk: Any) -> Any:
    return chunk["choices"][0]["delta"]


class ChatStreamReader:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._choices: dict[int, _Choice] = {}
        self._completion: wire.Object = {}
        self._ends: list[wire.Object] = [{}, {}]  # the first chunk and the last, for the names of their fields
        self._error: ApiError | None = None
        self._has_head = False
        self._position = 0
        self._event = Event(None, b"", None)
        self._chunk_id: str | None = None
        self._lacks: tuple[str, ...] = ()

    def read(self, events: Sequence[Event]) -> StreamContent:
        position = 0
        while position < len(events):
            self._read_chunk(position, events[position])
            position += 1 + self._read_run(events, events[position])
        return self._finish()

    def _read_run(self, events: Sequence[Event], last: Event) -> int:
        """After a chunk with nothing but text, read the next ones that are like it, and return how many."""
        step, key = self.steps[-1], last.type.removeprefix("delta.")
        if key not in _TEXT_FIELDS or step.type != last.type or len(last.payload["choices"]) != 1:
            return 0
        choice, delta = self._choices[step.output_index or 0], _first_delta(last.payload)
        given = {name for name, value in delta.items() if value} - ({"role"} if choice.roles > 1 else set())
        if given != {key} or type(delta[key]) is not str or not delta.keys() <= _TEXT_ONLY or choice.logprobs:
            return 0
        texts = read_run(events, step, _first_delta, key, "obfuscation")
        choice.texts[key].deltas += texts
        return len(texts)

    def _read_chunk(self, position: int, event: Event) -> None:
        self._position, self._event, self._chunk_id, self._lacks = position, event, None, ()
        chunk = event.payload
        if type(chunk) is not dict:
            self._step(DONE if chunk == DONE else "unreadable")
            return
        self._chunk_id = wire.text(chunk.get("id"))
        if chunk.get("object") != "chat.completion.chunk":
            self._lacks = ("object",)
        if type(chunk.get("choices")) is not list:
            self._lacks += ("choices",)
        self._ends[bool(self._ends[0])] = chunk
        if not self._has_head:
            self._completion |= {key: self._completion.get(key) or chunk.get(key) for key in _HEAD_FIELDS}
            self._has_head = all(map(self._completion.get, _HEAD_FIELDS))
        if not _USUAL_CHUNK_FIELDS.issuperset(chunk) and event.name != "error":
            self._completion |= wire.unread(chunk, _PER_CHUNK_FIELDS)
        for choice in wire.sequence(chunk.get("choices")):
            self._read_choice(wire.mapping(choice))
        if usage := chunk.get("usage"):
            self._completion["usage"] = usage  # some servers send a running count: the last one holds
            if event.type not in TOKEN_STEPS:
                self._step("usage")
        if chunk.get("error") or event.name == "error":
            self._fail(read_error(chunk, position=position) or error_from(chunk, "", position))
        if not event.type:
            self._step("chunk")

    def _read_choice(self, fields: wire.Object) -> None:
        index = wire.integer(fields.get("index"))
        choice = self._choices.get(index or 0) or self._choices.setdefault(index or 0, _Choice(index or 0))
        if type(delta := fields.get("delta")) is not dict:
            delta, self._lacks = {}, self._lacks or ("choices[].delta",)
        if fields.get("finish_reason") == "":
            self._lacks = self._lacks or ("choices[].finish_reason",)
        if (role := delta.get("role")) not in (None, "assistant"):
            self._lacks = self._lacks or ("choices[].delta.role",)
        if type(delta.get("content") or "") is not str:
            self._lacks = self._lacks or ("choices[].delta.content",)
        if choice.roles < 2 and wire.text(role):  # a step for every repeat would break up the runs of deltas
            choice.role, choice.roles = choice.role or role, choice.roles + 1
            self._step("delta.role", index)
        for key, channel in _TEXT_FIELDS.items():
            if (value := delta.get(key)) and (piece := _text_of(value)):
                if key not in choice.texts:
                    choice.texts[key] = TextBuilder(channel, f"choices[{choice.index}].delta.{key}")
                choice.texts[key].add_delta(self._position, piece)
                self._step(f"delta.{key}", index)
        if not delta.keys() <= _TEXT_ONLY:
            self._read_other_deltas(choice, index, delta)
        if logprobs := fields.get("logprobs"):
            choice.logprobs += [token for tokens in wire.mapping(logprobs).values() for token in wire.sequence(tokens)]
        if reason := wire.text(fields.get("finish_reason")):
            choice.finish_reason = reason
            self._step("finish_reason", index, status=reason)
        if not _CHOICE_FIELDS.issuperset(fields):
            choice.unknown_beside |= wire.unread(wire.without(fields, _CHOICE_FIELDS), {"error": wire.ANY})
            if error := read_error(fields, f"choices[{choice.index}].", self._position):
                self._fail(error)

    def _read_other_deltas(self, choice: _Choice, index: int | None, delta: wire.Object) -> None:
        for fragment in wire.sequence(delta.get("tool_calls")):
            self._read_fragment(choice, index, wire.mapping(fragment), "delta.tool_calls")
        if legacy := wire.mapping(delta.get("function_call")):
            choice.legacy = True
            self._read_fragment(choice, index, {"function": legacy}, "delta.function_call")
        if audio := wire.mapping(delta.get("audio")):
            choice.audio.append(audio)
            choice.audio_ended = "expires_at" in audio
            if audio.get("transcript") or audio.get("data"):
                self._step("delta.audio", index)
        choice.annotations += wire.sequence(delta.get("annotations"))
        if not _DELTA_FIELDS.issuperset(delta):
            choice.unknown.append(wire.without(delta, _DELTA_FIELDS))

    def _read_fragment(self, choice: _Choice, index: int | None, fragment: wire.Object, step_type: str) -> None:
        custom = wire.mapping(fragment.get("custom"))
        inner = custom or wire.mapping(fragment.get("function"))
        part_index = wire.integer(fragment.get("index"))
        call_id, name = wire.text(fragment.get("id")) or None, wire.text(inner.get("name")) or None
        call = choice.call_for(part_index, call_id, name)
        call.custom = call.custom or bool(custom)
        call.typed = call.typed or choice.legacy or bool(fragment.get("type"))
        if not (_CALL_FIELDS.issuperset(fragment) and _FUNCTION_FIELDS.issuperset(inner)):
            call.unknown.append(wire.without(fragment, _CALL_FIELDS))
            call.unknown_inner.append(wire.without(inner, _FUNCTION_FIELDS))
        if (name and not call.typed) or fragment.get("type") not in (None, "function", "custom"):
            self._lacks = self._lacks or ("choices[].delta.tool_calls[].type",)
        if piece := wire.text_or_json(inner.get("input" if custom else "arguments")):
            call.arguments.add_delta(self._position, piece)
        if type(inner.get("arguments")) in (dict, list):
            self._lacks = self._lacks or ("choices[].delta.tool_calls[].function.arguments",)
        self._step(step_type, index, part_index=part_index, call_id=call_id, name=name)

    def _fail(self, error: ApiError) -> None:
        self._error = self._error or error
        self._step("error")

    def _step(self, step_type: str, choice: int | None = None, **details: Any) -> None:
        event = self._event
        if event.type in ("", "delta.role"):
            event.type = step_type
        last = self.steps[-1] if self.steps else None
        if (
            last
            and last.type == step_type
            and (step_type in TOKEN_STEPS or step_type == "chunk")
            and (last.output_index, last.response_id, last.lacks) == (choice, self._chunk_id, self._lacks)
            and last.position + last.count == self._position
            and (not details or all(getattr(last, key) == value for key, value in details.items()))
        ):
            last.count += 1
            last.last_ms = event.ms
            return
        details |= {"response_id": self._chunk_id, "output_index": choice, "first_ms": event.ms, "last_ms": event.ms}
        kind = _STEP_KINDS.get(step_type, "other")
        self.steps.append(Step(step_type, self._position, kind=kind, lacks=self._lacks, **details))

    def _finish(self) -> StreamContent:
        choices = [self._choices[index] for index in sorted(self._choices)]
        repeated = {key: end[key] for end in self._ends for key in _REPEATED_FIELDS if end.get(key)}
        response = read_completion(self._completion | repeated | {"choices": [choice.as_wire() for choice in choices]})
        response = replace(
            response, schema_violations=chunk_violations(self._completion)
        )  # the rest is of our own making
        names = " ".join([response.keys, *map(wire.keys, self._ends)]).split()
        response = replace(response, keys=" ".join(dict.fromkeys(names)))
        if self._error:
            response = replace(response, error=self._error, finish="failed")
        builders = [text for c in choices for text in (*c.texts.values(), *(call.arguments for call in c.calls))]
        return StreamContent(response, self.steps, [builder.build() for builder in builders if builder.deltas])


def _text_of(value: Any) -> str:
    """Some servers stream a list of parts, or a bare number, where OpenAI has a string."""
    if type(value) is list:
        return "".join([wire.text(wire.mapping(part).get("text")) or "" for part in value])
    return "" if type(value) is dict else wire.text_or_json(value) or ""


def _join_fields(deltas: list[wire.Object], depth: int = 0) -> wire.Object:
    """Return the fields that the model has no place for, joined over the deltas as the SDKs join them."""
    values: dict[str, list[Any]] = {}
    for delta in deltas:
        for key, value in delta.items():
            if value is not None:
                values.setdefault(key, []).append(value)
    return {key: pieces[-1] if key in _LABELS else _join(pieces, depth) for key, pieces in values.items()}


def _join(values: list[Any], depth: int) -> Any:
    kinds = set(map(type, values))
    if depth == _DEEPEST_JOIN or (kinds != {list} and all(value == values[0] for value in values)):
        return values[-1]
    if kinds == {str}:
        return "".join(values)
    if kinds == {dict}:
        return _join_fields(values, depth + 1)
    if kinds != {list}:
        return values[-1]
    members: dict[object, list[Any]] = {}
    for member in (member for value in values for member in value):
        fields = wire.mapping(member)
        index = wire.integer(fields.get("index"))
        members.setdefault(object() if index is None else (index, wire.text(fields.get("type"))), []).append(member)
    return [_join(pieces, depth + 1) for pieces in members.values()]
