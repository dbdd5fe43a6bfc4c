"""POST /v1/responses."""

import time
from collections.abc import Iterator

from .script import Entry, Reply, Tool, reply_to, tokens
from .wire import Json, RequestError, Response, check_parameters, frame, new_id, text_of

# Echoed as sent, or with these defaults.
ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "previous_response_id": None,
    "store": True,
    "temperature": 1.0,
    "top_p": 1.0,
    "user": None,
}
FIXED: Json = {
    "object": "response",
    "error": None,
    "parallel_tool_calls": True,
    "reasoning": {"effort": None, "summary": None},
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "truncation": "disabled",
}
MIN_OUTPUT_TOKENS = 16

type Store = dict[str, list[Entry]]  # each stored response's conversation, which never includes its instructions
type Event = tuple[str, Json]


def create(request: Json, stored: Store) -> Response:
    check_parameters(request, required={"model", "input"}, optional={*ECHOED, "tools", "stream", "include"})
    echo = ECHOED | {name: request[name] for name in ECHOED if request.get(name) is not None}
    limit = echo["max_output_tokens"]
    if limit is not None and limit < MIN_OUTPUT_TOKENS:
        message = f"Invalid 'max_output_tokens': expected at least {MIN_OUTPUT_TOKENS}."
        raise RequestError(message, param="max_output_tokens", code="integer_below_min_value")

    items = [{"role": "user", "content": request["input"]}] if isinstance(request["input"], str) else request["input"]
    conversation = _history(echo["previous_response_id"], stored) + [_entry(item) for item in items]
    instructions = [Entry("system", echo["instructions"])] if echo["instructions"] else []
    functions = request.get("tools") or []
    tools = [Tool(each["name"], each.get("description", ""), each.get("parameters")) for each in functions]
    reply = reply_to(instructions + conversation, tools, limit)

    response = {"id": new_id("resp_"), "created_at": int(time.time()), "model": request["model"]}
    response |= FIXED | echo | {"tools": [_resolve_strict(tool) for tool in functions]} | _outcome(reply)
    if echo["store"]:
        stored[response["id"]] = conversation + reply.entries
    return _stream(response) if request.get("stream") else response


def _history(previous_id: str | None, stored: Store) -> list[Entry]:
    if previous_id is None:
        return []
    if previous_id not in stored:
        message = f"Previous response with id '{previous_id}' not found."
        raise RequestError(message, param="previous_response_id", code="previous_response_not_found")
    return stored[previous_id]


def _entry(item: Json) -> Entry:
    match item.get("type"):
        case "function_call":
            return Entry("call", item["arguments"], item["call_id"], item["name"])
        case "function_call_output":
            return Entry("tool", text_of(item["output"]), item["call_id"])
        case _:
            return Entry(item["role"], text_of(item["content"]))


def _resolve_strict(tool: Json) -> Json:
    """A tool that leaves `strict` out comes back strict, with its schema rewritten to suit."""
    if tool.get("strict") is not None:
        return tool
    schema = tool.get("parameters") or {}
    closed = schema | {"required": list(schema.get("properties", {})), "additionalProperties": False}
    return tool | {"strict": True, "parameters": closed}


def _outcome(reply: Reply) -> Json:
    status = "incomplete" if reply.cut_short else "completed"
    output = [_item(entry) for entry in reply.entries]
    output[-1]["status"] = status
    return {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_short else None,
        "output": output,
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _item(entry: Entry) -> Json:
    if entry.role == "call":
        call = {"call_id": entry.call_id, "name": entry.name, "arguments": entry.text}
        return {"id": new_id("fc_"), "type": "function_call", "status": "completed", **call}
    part = {"type": "output_text", "text": entry.text, "annotations": [], "logprobs": []}
    return {"id": new_id("msg_"), "type": "message", "status": "completed", "role": "assistant", "content": [part]}


def _stream(response: Json) -> Iterator[bytes]:
    for number, (name, fields) in enumerate(_events(response)):
        yield frame({"type": f"response.{name}", "sequence_number": number, **fields}, f"response.{name}")


def _events(response: Json) -> Iterator[Event]:
    opening: Json = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(response["output"]):
        is_call = item["type"] == "function_call"
        empty: Json = {"arguments": ""} if is_call else {"content": []}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        place = {"item_id": item["id"], "output_index": index}
        yield from _argument_events(item["arguments"], place) if is_call else _text_events(item["content"][0], place)
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _argument_events(arguments: str, place: Json) -> Iterator[Event]:
    for piece in tokens(arguments):
        yield "function_call_arguments.delta", place | {"delta": piece}
    yield "function_call_arguments.done", place | {"arguments": arguments}


def _text_events(part: Json, place: Json) -> Iterator[Event]:
    place = place | {"content_index": 0}
    yield "content_part.added", place | {"part": part | {"text": ""}}
    for piece in tokens(part["text"]):
        yield "output_text.delta", place | {"delta": piece, "logprobs": []}
    yield "output_text.done", place | {"text": part["text"], "logprobs": []}
    yield "content_part.done", place | {"part": part}
