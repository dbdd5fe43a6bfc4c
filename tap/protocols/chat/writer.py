"""The Chat writer: a response as a completion, and a completion as chunks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import ApiError, Finish, Item, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.reader import REASONING_FIELDS
from tapdiff.tap.protocols.chat.write_request import add_tool_call, message_extras, reasoning_key, write_request
from tapdiff.tap.protocols.fields import INCLUDE_USAGE
from tapdiff.tap.protocols.openai.restore import restore_request, restore_response
from tapdiff.tap.protocols.openai.writing import (
    deltas,
    nested,
    present,
    write_error,
    write_usage,
)
from tapdiff.tap.protocols.sse import DONE, Event
from tapdiff.tap.protocols.translation import StreamEvent, Translation, Writer

_NEVER_FINISHED = ("failed", "cancelled", "pending")
_TEXTS = (*REASONING_FIELDS, "content", "refusal")


class ChatWriter(Writer):
    def write_request(self, request: Request, job: Translation) -> wire.Object:
        return write_request(request, job)

    def write_response(
        self, response: Response, request: Request, job: Translation, serial: str, created: int
    ) -> wire.Object:
        return _write_completion(response, request, job, serial, created)

    def write_stream(self, body: wire.Object, request: Request) -> list[StreamEvent]:
        chunks = _write_chunks(body, include_usage=bool(request.value(INCLUDE_USAGE)))
        return [*chunks] if "error" in body else [*chunks, DONE]

    def restore_request(self, request: Request, body: wire.Object) -> Request:
        return restore_request(request, body)

    def restore_response(self, response: Response, body: wire.Object, events: Sequence[Event]) -> Response:
        return restore_response(response, _gather_chunks(events) if events else body)


def _write_completion(response: Response, request: Request, job: Translation, serial: str, created: int) -> wire.Object:
    """Return the completion. One that failed holds `error` beside what it has of its choices."""
    by_choice: dict[int, list[Item]] = defaultdict(list)
    for item in response.items:
        by_choice[item.choice].append(item)
    finishes = response.finishes or (response.finish,)
    wanted = max(wire.integer(request.value("n")) or 1, 1)
    for index in range(wanted, len(finishes)):
        job.lose(f"choices[{index}]", "the request asks for fewer choices")
    choices = []
    for index, finish in enumerate(finishes[:wanted]):
        message, logprobs = _message(by_choice[index], job, f"{serial}{index}")
        reason = _finish_reason(finish, "tool_calls" in message, job)
        if reason == "tool_calls" and response.wire_finish == "stop" and not response.finishes:
            reason = "stop"  # as after a forced call
        if "tool_calls" in message and any(tool.path.startswith("functions") for tool in request.tools):
            reason = _make_legacy(message, reason, job)
        scores = {"content": logprobs, "refusal": None} if logprobs and request.value("logprobs") else None
        choices.append({"index": index, "message": message, "logprobs": scores, "finish_reason": reason})
    model = response.model or wire.text(request.value("model")) or ""
    body = {"id": f"chatcmpl-{serial}", "object": "chat.completion", "created": created, "model": model}
    body |= {"choices": choices} | present(usage=write_usage(response.usage, job))
    if response.finish in _NEVER_FINISHED:
        body |= write_error(response.error or ApiError("", f"The response ended as {response.wire_finish}."))
    return body


def _message(items: Sequence[Item], job: Translation, serial: str) -> tuple[wire.Object, list[wire.Object]]:
    message: wire.Object = {"role": "assistant", "content": None, "refusal": None}
    logprobs: list[wire.Object] = []
    several = sum(item.kind == "message" for item in items) > 1
    for item in items:
        if item.kind == "reasoning":
            _add_reasoning(message, item, job)
        elif not item.is_portable or item.kind == "tool_result":
            job.lacks(item.path, f"{item.wire_type or item.kind} item")
        elif item.kind == "tool_call":
            call_id = item.call_id or f"call_{serial}{len(message.get('tool_calls', ()))}"
            add_tool_call(message, replace(item, call_id=call_id), job)
        else:
            if several:
                job.lose(item.path, "Chat has one message in an answer, so their texts are joined")
            elif "tool_calls" in message:
                job.lose(item.path, "Chat puts an answer's text before its tool calls")
            logprobs += _add_parts(message, item, job)
            message |= message_extras(item, job)
    if message["content"] is None and not (message["refusal"] or message.keys() & {"tool_calls", "audio"}):
        message["content"] = ""
    return message, logprobs


def _add_reasoning(message: wire.Object, item: Item, job: Translation) -> None:
    if item.text:
        key = reasoning_key(item)
        message[key] = message.get(key, "") + item.text
    if item.encrypted or not item.text or any(part.kind == "summary" for part in item.parts):
        job.lacks(item.path, "reasoning item")


def _add_parts(message: wire.Object, item: Item, job: Translation) -> list[wire.Object]:
    logprobs: list[wire.Object] = []
    for part in item.parts:
        kept = wire.fields_of(part.verbatim)
        if part.kind == "refusal":
            message["refusal"] = (message["refusal"] or "") + part.text
        elif part.kind == "audio" and "data" in kept:
            message["audio"] = kept
        elif part.kind == "text" or (part.kind == "audio" and part.text):
            before = message["content"] or ""
            notes = [
                note
                for note in wire.sequence(wire.parse(part.annotations or "[]"))
                if wire.mapping(note).get("type") == "url_citation"
            ]
            if len(notes) < len(part.citations):
                job.lacks(f"{part.path}.annotations", "annotations but URL citations")
            if part.kind == "audio":
                job.lose(part.path, "only its transcript is available")
            if notes:
                message.setdefault("annotations", []).extend(nested(_shifted(note, len(before))) for note in notes)
            message["content"] = before + part.text
            logprobs += kept.get("logprobs", ())
        else:
            job.lacks(part.path, f"{part.wire_type or part.kind} content in an answer")
    return logprobs


def _shifted(note: wire.Object, offset: int) -> wire.Object:
    return note | {key: note[key] + offset for key in ("start_index", "end_index") if type(note.get(key)) is int}


def _finish_reason(finish: Finish | None, calls: bool, job: Translation) -> str | None:
    if finish == "incomplete":
        job.lose("status", "Chat has no such reason for an incomplete answer, and says length")
        return "length"
    if finish in ("length", "content_filter"):
        return finish
    return None if finish in _NEVER_FINISHED else "tool_calls" if calls else "stop"


def _make_legacy(message: wire.Object, reason: str | None, job: Translation) -> str | None:
    """A request with `functions` is answered with one `function_call`."""
    first, *rest = message.pop("tool_calls")
    if rest or "function" not in first:
        job.lose("tool_calls", "a request with `functions` gets one function call")
    message["function_call"] = first.get("function")
    return "function_call" if reason == "tool_calls" else reason


def _write_chunks(completion: wire.Object, *, include_usage: bool) -> Iterator[wire.Object]:
    head = {key: completion[key] for key in ("id", "object", "created", "model")} | {"object": "chat.completion.chunk"}
    head |= {"usage": None} if include_usage else {}
    for choice in completion["choices"]:
        blank: wire.Object = {"index": choice["index"], "delta": {}, "logprobs": None, "finish_reason": None}
        logprobs = choice["logprobs"]
        for delta in _deltas(choice["message"]):
            scores, logprobs = (logprobs, None) if delta.get("content") else (None, logprobs)
            yield head | {"choices": [blank | {"delta": delta, "logprobs": scores}]}
        if choice["finish_reason"]:
            yield head | {"choices": [blank | {"finish_reason": choice["finish_reason"]}]}
    if "error" in completion:
        yield {"error": completion["error"]}
    elif include_usage and "usage" in completion:
        yield head | {"choices": [], "usage": completion["usage"]}


def _deltas(message: wire.Object) -> Iterator[wire.Object]:
    yield {"role": "assistant", "content": None if message["content"] is None else "", "refusal": None}
    for key in _TEXTS:
        yield from ({key: piece} for piece in deltas(message.get(key) or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        kind = call["type"]
        key = "input" if kind == "custom" else "arguments"
        yield {"tool_calls": [{"index": index} | call | {kind: call[kind] | {key: ""}}]}
        yield from ({"tool_calls": [{"index": index, kind: {key: piece}}]} for piece in deltas(call[kind][key]))
    if legacy := message.get("function_call"):
        yield {"function_call": legacy | {"arguments": ""}}
        yield from ({"function_call": {"arguments": piece}} for piece in deltas(legacy["arguments"]))
    streamed = ("role", "tool_calls", "function_call", *_TEXTS)
    if rest := {key: value for key, value in message.items() if key not in streamed}:
        yield rest


def _gather_chunks(events: Sequence[Event]) -> wire.Object:
    """Return as much of a completion as restoring needs."""
    logprobs: dict[int, list[Any]] = defaultdict(list)
    for event in events:
        for choice in map(wire.mapping, wire.sequence(wire.mapping(event.payload).get("choices"))):
            index = wire.integer(choice.get("index")) or 0
            logprobs[index] += wire.sequence(wire.mapping(choice.get("logprobs")).get("content"))
    return {"choices": [{"logprobs": {"content": logprobs[index]}} for index in sorted(logprobs)]}
