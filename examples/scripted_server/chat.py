"""POST /v1/chat/completions."""

import time
from collections.abc import Iterator

from .script import Entry, Reply, Tool, reply_to, tokens
from .wire import Json, RequestError, Response, check_parameters, frame, new_id, text_of

OPTIONAL = {
    *("tools", "stream", "stream_options", "max_completion_tokens", "max_tokens"),
    *("temperature", "top_p", "seed", "store", "metadata", "user"),
}


def create(request: Json) -> Response:
    check_parameters(request, required={"model", "messages"}, optional=OPTIONAL)
    if request.get("stream_options") and not request.get("stream"):
        raise RequestError("'stream_options' is only allowed when 'stream' is enabled.", param="stream_options")
    context = [entry for message in request["messages"] for entry in _entries(message)]
    functions = [tool["function"] for tool in request.get("tools") or []]
    tools = [Tool(each["name"], each.get("description", ""), each.get("parameters")) for each in functions]
    reply = reply_to(context, tools, request.get("max_completion_tokens") or request.get("max_tokens"))

    head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": request["model"]}
    if request.get("stream"):
        return _stream(head, reply, include_usage=(request.get("stream_options") or {}).get("include_usage", False))
    choice = {"index": 0, "message": _message(reply), "logprobs": None, "finish_reason": _finish_reason(reply)}
    return head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}


def _entries(message: Json) -> Iterator[Entry]:
    if message.get("content") is not None:
        yield Entry(message["role"], text_of(message["content"]), message.get("tool_call_id", ""))
    for call in message.get("tool_calls") or []:
        yield Entry("call", call["function"]["arguments"], call["id"], call["function"]["name"])


def _message(reply: Reply) -> Json:
    if calls := [_tool_call(entry, entry.text) for entry in reply.entries if entry.role == "call"]:
        return {"role": "assistant", "content": None, "refusal": None, "tool_calls": calls}
    return {"role": "assistant", "content": reply.entries[0].text, "refusal": None}


def _tool_call(entry: Entry, arguments: str) -> Json:
    return {"id": entry.call_id, "type": "function", "function": {"name": entry.name, "arguments": arguments}}


def _finish_reason(reply: Reply) -> str:
    if reply.cut_short:
        return "length"
    return "tool_calls" if reply.entries[0].role == "call" else "stop"


def _usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }


def _stream(head: Json, reply: Reply, *, include_usage: bool) -> Iterator[bytes]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if include_usage else {})

    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return frame(head | {"choices": [choice]})

    yield chunk({"role": "assistant", "content": None if reply.entries[0].role == "call" else "", "refusal": None})
    for index, entry in enumerate(reply.entries):
        if entry.role == "call":
            yield chunk({"tool_calls": [{"index": index} | _tool_call(entry, "")]})
            for piece in tokens(entry.text):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        else:
            for piece in tokens(entry.text):
                yield chunk({"content": piece})
    yield chunk({}, _finish_reason(reply))
    if include_usage:
        yield frame(head | {"choices": [], "usage": _usage(reply)})
    yield b"data: [DONE]\n\n"
