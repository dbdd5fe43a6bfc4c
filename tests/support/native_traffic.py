"""Builders of healthy Anthropic Messages and Gemini traffic, in the shapes that the providers send."""

import json

from tests.support.traffic import BASE, exchange, fresh, schema, user

CLAUDE, GEMINI = "claude-test", "gemini-test"
GEMINI_BASE = BASE + "beta"
SIGNATURE = "c2ln+bmF0/dXJl"


def _pieces(text):
    return [text[start : start + 8] for start in range(0, len(text), 8)]


def text_block(text):
    return {"type": "text", "text": text}


def thinking(text="Let me see.", signature=SIGNATURE):
    return {"type": "thinking", "thinking": text, "signature": signature}


def tool_use(name="find", **arguments):
    return {"type": "tool_use", "id": fresh("toolu_"), "name": name, "input": arguments or {"id": "7"}}


def tool_result(call, content="Found."):
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content}


def messages_tool(name="find", **fields):
    return {"name": name, "description": "Finds it.", "input_schema": schema("id")} | fields


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def message(*blocks, **fields):
    content = [text_block(block) if isinstance(block, str) else block for block in blocks]
    return {
        "id": fresh("msg_"),
        "type": "message",
        "role": "assistant",
        "model": CLAUDE,
        "content": content,
        "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 40, "cache_read_input_tokens": 0, "output_tokens": 12},
    } | fields


def message_events(final):
    start = final | {"content": [], "stop_reason": None, "usage": final["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(final["content"]):
        opened, deltas = _streamed_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": opened})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": final["stop_reason"], "stop_sequence": final["stop_sequence"]}
    usage = {"output_tokens": final["usage"]["output_tokens"]}
    return [*events, {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]


def _streamed_block(block):
    match block["type"]:
        case "text":
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
            cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations", ())]
            return text_block(""), cited + deltas
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
            return thinking("", ""), [*deltas, {"type": "signature_delta", "signature": block["signature"]}]
        case "tool_use" | "server_tool_use":
            pieces = ["", *_pieces(json.dumps(block["input"], separators=(",", ":")))]
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return block, []


def messages_error(text, kind="invalid_request_error"):
    return {"type": "error", "error": {"type": kind, "message": text}}


def on_messages(prompt, reply, wire=None, **request):
    body = {"model": CLAUDE, "max_tokens": 1024, "messages": [user(prompt)] if isinstance(prompt, str) else prompt}
    body |= {"stream": True} if isinstance(reply, list) else {}
    return exchange("/messages", body | request, reply, **wire or {})


def content(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def function_call(name="find", signature=None, **arguments):
    part = {"functionCall": {"name": name, "args": arguments or {"id": "7"}}}
    return part | ({"thoughtSignature": signature} if signature else {})


def function_response(name="find", text="Found."):
    return {"functionResponse": {"name": name, "response": {"output": text}}}


def gemini_tools(*names):
    parameters = {"type": "OBJECT", "properties": {"id": {"type": "STRING"}}, "required": ["id"]}
    return [
        {"functionDeclarations": [{"name": n, "description": "Finds it.", "parameters": parameters} for n in names]}
    ]


def generated(*parts, finish="STOP", **fields):
    return {
        "candidates": [{"content": content("model", *parts), "finishReason": finish, "index": 0}],
        "usageMetadata": {"promptTokenCount": 40, "candidatesTokenCount": 12, "totalTokenCount": 52},
        "modelVersion": GEMINI,
        "responseId": fresh("resp"),
    } | fields


def gemini_chunks(final):
    """A text's signature comes with its last piece, and the finish reason with an empty text."""
    [candidate], parts = final["candidates"], []
    for part in candidate["content"]["parts"]:
        unsigned = {key: value for key, value in part.items() if key != "thoughtSignature"}
        pieces = _pieces(part.get("text", ""))
        parts += [unsigned | {"text": piece} for piece in pieces[:-1]]
        parts.append(part | {"text": pieces[-1]} if pieces else part)
    so_far = {"usageMetadata": {"promptTokenCount": 40, "totalTokenCount": 40}}
    chunks = [final | so_far | {"candidates": [{"content": content("model", part), "index": 0}]} for part in parts]
    return [*chunks, final | {"candidates": [candidate | {"content": content("model", "")}]}]


def as_array(chunks):
    return ("[" + ",\r\n".join(json.dumps(chunk, indent=2, ensure_ascii=False) for chunk in chunks) + "\n]").encode()


def gemini_error(text, code=400, status="INVALID_ARGUMENT", **fields):
    return {"error": {"code": code, "message": text, "status": status} | fields}


def on_gemini(prompt, reply, wire=None, method=None, **request):
    method = method or ("streamGenerateContent?alt=sse" if isinstance(reply, list) else "generateContent")
    body = {"contents": [content("user", prompt)] if isinstance(prompt, str) else prompt} | request
    return exchange("", body, reply, **{"url": f"{GEMINI_BASE}/models/{GEMINI}:{method}"} | (wire or {}))
