"""Builders of healthy traffic on both protocols. A test breaks the part that it is about."""

import itertools
import json
from pathlib import Path

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter

BASE = "https://api.example.test/v1"
MODEL = "test-model"
_AS_ASKED = []  # `on_responses` then echoes the tools of the request
_numbers = itertools.count(1)


def fresh(prefix):
    return f"{prefix}{next(_numbers)}"


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def schema(*required, **optional):
    properties = {name: {"type": "string"} for name in required} | {k: {"type": v} for k, v in optional.items()}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def tool(name, parameters=None, **fields):
    return {"type": "function", "name": name, "parameters": parameters or schema("id"), **fields}


def chat_tool(name, parameters=None, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters or schema("id"), **fields}}


def message(text, **part):
    content = [{"type": "output_text", "text": text, "annotations": [], **part}]
    return {"type": "message", "id": fresh("msg_"), "role": "assistant", "status": "completed", "content": content}


def function_call(name, arguments='{"id":"7"}', call_id=None):
    fields = {"id": fresh("fc_"), "call_id": call_id or fresh("call_"), "status": "completed"}
    return {"type": "function_call", "name": name, "arguments": arguments, **fields}


def function_output(call, output="done"):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def chat_call(name, arguments='{"id":"7"}', call_id=None):
    return {"id": call_id or fresh("call_"), "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_output(call, output="done"):
    return {"role": "tool", "tool_call_id": call["id"], "content": output}


def usage(sent=20, made=5, cached=0, reasoning=0, names=("input", "output")):
    return {
        f"{names[0]}_tokens": sent,
        f"{names[1]}_tokens": made,
        "total_tokens": sent + made,
        f"{names[0]}_tokens_details": {"cached_tokens": cached},
        f"{names[1]}_tokens_details": {"reasoning_tokens": reasoning},
    }


def chat_usage(*counts, **details):
    return usage(*counts, **details, names=("prompt", "completion"))


def response(*output, **fields):
    """A Responses object. A string stands for a message with that text."""
    return {
        "id": fresh("resp_"),
        "object": "response",
        "created_at": 1_790_000_000,
        "status": "completed",
        "model": MODEL,
        "output": [message(item) if isinstance(item, str) else item for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": _AS_ASKED,
        "usage": usage(),
    } | fields


def completion(content=None, *calls, finish=None, **fields):
    said = assistant(content) | ({"tool_calls": list(calls)} if calls else {})
    choice = {"index": 0, "message": said, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    head = {"id": fresh("chatcmpl-"), "object": "chat.completion", "created": 1_790_000_000, "model": MODEL}
    return head | {"choices": [choice], "usage": chat_usage()} | fields


def _pieces(text, size=4):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _item_events(index, item):
    at = {"item_id": item.get("id"), "output_index": index}
    blank = {
        key: value for key, value in {"content": [], "arguments": "", "status": "in_progress"}.items() if key in item
    }
    yield {"type": "response.output_item.added", "output_index": index, "item": item | blank}
    for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
        place, key = at | {"content_index": number}, "refusal" if part["type"] == "refusal" else "text"
        yield {"type": "response.content_part.added", **place, "part": part | {key: ""}}
        yield from ({"type": f"response.{part['type']}.delta", **place, "delta": p} for p in _pieces(part[key]))
        yield {"type": f"response.{part['type']}.done", **place, key: part[key]}
        yield {"type": "response.content_part.done", **place, "part": part}
    if item["type"] == "function_call":
        name = "response.function_call_arguments"
        yield from ({"type": f"{name}.delta", **at, "delta": piece} for piece in _pieces(item["arguments"]))
        yield {"type": f"{name}.done", **at, "arguments": item["arguments"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def response_events(final):
    opening = final | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": f"response.{stage}", "response": opening} for stage in ("created", "in_progress")]
    events += [event for index, item in enumerate(final["output"]) for event in _item_events(index, item)]
    return numbered([*events, {"type": f"response.{final['status']}", "response": final}])


def numbered(events):
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def chat_chunks(final):
    """Ends with "[DONE]". There is a usage chunk if the completion has usage."""
    head = {key: final[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    said, finish = final["choices"][0]["message"], final["choices"][0]["finish_reason"]
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in _pieces(said["content"] or ""))]
    for index, call in enumerate(said.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        pieces = _pieces(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    return [*chunks, *([head | {"choices": [], "usage": final["usage"]}] if final.get("usage") else []), "[DONE]"]


def frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def exchange(path, request, reply, **fields):
    """A reply is a JSON object, a list of events that arrive 20 ms apart, or bytes."""
    streamed = isinstance(reply, list)
    pieces = (
        list(map(frame, reply)) if streamed else [reply if isinstance(reply, bytes) else json.dumps(reply).encode()]
    )
    number = next(_numbers)
    defaults = {
        "id": f"x{number}",
        "order": number,
        "method": "POST",
        "url": BASE + path,
        "request_headers": [("content-type", "application/json")],
        "request_body": b"" if request is None else json.dumps(request).encode(),
        "status": 200,
        "response_headers": [("content-type", "text/event-stream" if streamed else "application/json")],
        "response_body": b"".join(pieces),
        "piece_sizes": [len(piece) for piece in pieces],
        "piece_times_us": [100_000 + 20_000 * n for n in range(len(pieces))],
        "headers_ms": 100.0,
        "total_ms": 100.0 + 20 * len(pieces),
        "ending": "complete",
    }
    return Exchange(**defaults | fields)


def on_responses(asked, reply, wire=None, **request):
    """`wire` overrides the exchange's fields."""
    body = {"model": MODEL, "input": asked} | ({"stream": True} if isinstance(reply, list) else {}) | request
    if isinstance(reply, dict) and reply.get("tools") is _AS_ASKED:
        reply = reply | {key: body[key] for key in ("tools", "tool_choice", "parallel_tool_calls") if key in body}
    return exchange("/responses", body, reply, **wire or {})


def on_chat(asked, reply, wire=None, **request):
    messages = [user(asked)] if isinstance(asked, str) else asked
    body = {"model": MODEL, "messages": messages} | ({"stream": True} if isinstance(reply, list) else {}) | request
    return exchange("/chat/completions", body, reply, **wire or {})


def api_error(text="It failed.", **fields):
    return {"error": {"message": text, "type": "invalid_request_error", "param": None, "code": None} | fields}


def capture_of(*exchanges, notices=()):
    """A capture in memory, in the order given. It has no raw bytes: use `write_capture` for those."""
    calls = [read_call(one) for one in exchanges]
    for number, call in enumerate(calls, 1):
        call.number = number
    return StoredCapture(Path("in-memory"), "in-memory", calls, list(notices))


def write_capture(path, *exchanges):
    create_capture(path)
    with LogWriter(path) as log:
        log.write(list(exchanges))
    return path


def holding(member, **rest):
    return {"type": "object", "properties": {"a": member}, **rest}


def call_of(exchange):
    return capture_of(exchange).calls[0]
