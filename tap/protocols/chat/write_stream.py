"""A completion as Chat chunks."""

from collections.abc import Iterator

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.reader import REASONING_FIELDS
from tapdiff.tap.protocols.writing.deltas import deltas

_TEXTS = (*REASONING_FIELDS, "content", "refusal")


def write_chunks(completion: wire.Object, *, include_usage: bool) -> Iterator[wire.Object]:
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
