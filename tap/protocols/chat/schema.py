"""Where a completion lacks what typed clients rely on."""

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.schema import envelope_violations
from tapdiff.tap.protocols.schema import Schema, SchemaViolation, members, violations

_COMPLETION: Schema = {"id": str, "created": int, "choices": list}


def chunk_violations(head: wire.Object) -> tuple[SchemaViolation, ...]:
    """`head` is the first id, model and time that any chunk of a stream had."""
    return tuple(envelope_violations(head | {"object": "chunk", "choices": []}, _COMPLETION, "created", "chunk"))


def completion_violations(body: wire.Object) -> tuple[SchemaViolation, ...]:
    found = envelope_violations(body, _COMPLETION, "created", "chat.completion")
    indexes = [wire.integer(choice.get("index")) for choice, _ in members(body, "choices", "")]
    if set(indexes) != set(range(len(indexes))):
        found.append(("choices[].index", "a number of each choice's own, from 0"))
    for choice, choice_path in members(body, "choices", ""):
        if choice.get("finish_reason") != "content_filter":
            found += violations(choice, {"message": dict}, choice_path)
        message = wire.mapping(choice.get("message"))
        if message and message.get("role") != "assistant":
            found.append((f"{choice_path}message.role", '"assistant"'))
        if message.get("content") is not None:
            found += violations(message, {"content": str}, f"{choice_path}message.")
        for call, path in members(message, "tool_calls", f"{choice_path}message."):
            if call.get("type") not in ("function", "custom"):
                found.append((f"{path}type", '"function"'))
            if wire.mapping(call.get("function")).get("arguments") is not None:
                found += violations(call["function"], {"arguments": str}, f"{path}function.")
    return tuple(found)
