"""A loopback server for both protocols, with a scripted model. It is healthy but for the faults that it is given."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tests.support import traffic
from tests.support.probed_model import Prompt, answer, read_image, read_pdf, tokens

MODEL = traffic.MODEL
PAGE = b"<!doctype html><html><title>Console</title></html>"
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "tools", "tool_choice", "text", "reasoning")


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: dict


class RefusedError(Exception):
    def __init__(self, status, message, **fields):
        self.status, self.body = status, traffic.api_error(message, **fields)


class ProbedServer(ThreadingHTTPServer):
    """`faults` are those of Responses, and `chat` those of Chat. `intercept(seen)` may give an answer of its own."""

    def __init__(self, *faults, chat=(), weak=False, reasons=True, prefix="/v1", pace=0, intercept=lambda seen: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.faults = {"responses": set(faults), "chat": set(chat)}
        self.weak, self.reasons, self.prefix, self.pace, self.intercept = weak, reasons, prefix, pace, intercept
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.base_url = self.origin + prefix
        self.seen, self.stored = [], {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def respond(self, seen):
        path, faults = urlsplit(seen.path).path, self.faults["responses"]
        if path == f"{self.prefix}/chat/completions" and "no-route" not in self.faults["chat"]:
            return self._chat(seen.body, self.faults["chat"])
        if path == f"{self.prefix}/responses" and "no-route" not in faults:
            return self._responses(seen.body, faults)
        name = unquote(path.removeprefix(f"{self.prefix}/responses/"))
        if name in self.stored and "no-retrieval" not in faults:
            if seen.method == "GET":
                return self.stored[name][0]
            return {"id": self.stored.pop(name)[0]["id"], "object": "response.deleted", "deleted": True}
        raise RefusedError(404, f"Invalid URL ({seen.method} {path})")

    def _chat(self, body, faults):
        if "old-limit-name" in faults and "max_completion_tokens" in body:
            raise RefusedError(400, "Unrecognized request argument supplied: max_completion_tokens")
        prompt = Prompt([entry for item in body["messages"] for entry in _entries(item)])
        prompt.tools = [tool["function"] for tool in body.get("tools", ())]
        prompt.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        generated, cut, counts = self._run(
            body, prompt, body.get("max_completion_tokens") or body.get("max_tokens"), faults
        )
        calls = (
            [traffic.chat_call("look_up", arguments) for arguments in generated] if isinstance(generated, list) else []
        )
        reasons = self._reasons(body.get("reasoning_effort"), faults)
        usage = counts and traffic.chat_usage(*counts, reasoning=int(reasons))
        final = traffic.completion(None if calls else generated, *calls, finish=cut and "length", usage=usage)
        if not body.get("stream") or "ignores-stream" in faults:
            return final
        wants_usage = body.get("stream_options", {}).get("include_usage")
        return _with_faults(traffic.chat_chunks(final if wants_usage else final | {"usage": None}), faults)

    def _responses(self, body, faults):
        items, previous = body["input"], body.get("previous_response_id")
        history = []
        if previous and "ignores-chain" not in faults:
            if previous not in self.stored:
                raise RefusedError(400, "Not found.", param="previous_response_id", code="previous_response_not_found")
            history = self.stored[previous][1]
        if "rejects-reasoning-items" in faults and any(item.get("type") == "reasoning" for item in items):
            raise RefusedError(400, "The encrypted content could not be verified.", code="invalid_encrypted_content")
        reasons = self._reasons(body.get("reasoning", {}).get("effort"), faults)
        if "drops-history" in faults and "tools" not in body:
            items = items[-1:]
        history = history + [entry for item in items for entry in _entries(item)]
        prompt = Prompt([("system", body["instructions"]), *history] if "instructions" in body else history)
        prompt.tools = body.get("tools", [])
        prompt.schema = body.get("text", {}).get("format", {}).get("schema")
        generated, cut, counts = self._run(body, prompt, body.get("max_output_tokens"), faults)

        output = (
            [traffic.function_call("look_up", each) for each in generated]
            if isinstance(generated, list)
            else [generated]
        )
        if reasons:
            secret = {} if "no-encrypted-content" in faults else {"encrypted_content": "gAAAA"}
            output.insert(0, {"type": "reasoning", "id": traffic.fresh("rs_"), "summary": [], **secret})
        fields = {name: body[name] for name in _ECHOED if name in body} | {"store": body.get("store", True)}
        if cut:
            fields |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        final = traffic.response(*output, usage=counts and traffic.usage(*counts), **fields)
        if (final["store"] or "stores-all" in faults) and "stores-nothing" not in faults:
            self.stored[final["id"]] = final, history + [entry for item in final["output"] for entry in _entries(item)]
        final["store"] |= "echoes-store" in faults
        streams = body.get("stream") and "ignores-stream" not in faults
        return _with_faults(traffic.response_events(final), faults) if streams or "always-streams" in faults else final

    def _reasons(self, effort, faults):
        if effort and not self.reasons:
            raise RefusedError(400, "Unsupported parameter.", param="reasoning.effort", code="unsupported_parameter")
        if effort == "none" and "rejects-effort-none" in faults:
            raise RefusedError(400, "Unsupported value: 'none'.", param="reasoning.effort", code="unsupported_value")
        return bool(effort) and "drops-effort" not in faults and (effort != "none" or "keeps-reasoning" in faults)

    def _run(self, body, prompt, limit, faults):
        if "streams-only" in faults and not body.get("stream"):
            raise RefusedError(400, "Stream must be set to true.")
        if body["model"] != MODEL:
            raise RefusedError(404, f"The model `{body['model']}` does not exist.", code="model_not_found")
        if isinstance(body.get("temperature"), str) and "accepts-anything" not in faults:
            status = 500 if "crashes-on-bad-value" in faults else 200 if "refuses-with-200" in faults else 400
            raise RefusedError(status, "Invalid type for 'temperature'.", param="temperature", code="invalid_type")
        for kind in {kind for kind, _ in prompt.entries} | ({"tools"} if prompt.tools else set()):
            if f"rejects-{kind}" in faults:
                raise RefusedError(400, f"{kind} is not supported.")
            if f"crashes-on-{kind}" in faults:
                raise RefusedError(500, "Internal error.")
        if "drops-strict" in faults:
            prompt.tools = [tool | {"strict": False} for tool in prompt.tools]
        prompt = Prompt(
            [(kind, text) for kind, text in prompt.entries if f"drops-{kind}" not in faults],
            [] if "drops-tools" in faults else prompt.tools,
            None if "ignores-schema" in faults else prompt.schema,
            "auto" if "ignores-tool-choice" in faults else body.get("tool_choice", "auto"),
        )
        if "keeps-one-result" in faults and [kind for kind, _ in prompt.entries[-2:]] == ["tool", "tool"]:
            prompt.entries.pop()
        generated, cut = answer(prompt, self.weak), False
        if isinstance(generated, str) and limit and len(tokens(generated)) > limit and "ignores-limit" not in faults:
            hidden = "hides-cut-off" in faults or ("hides-streamed-cut-off" in faults and body.get("stream"))
            generated, cut = "".join(tokens(generated)[:limit]), not hidden
        counts = 10 if "constant-usage" in faults else prompt.tokens, len(tokens("".join(generated)))
        return generated, cut, None if "no-usage" in faults else counts


def _with_faults(events, faults):
    if "repeats-delta" in faults:
        events = [*events[:6], *events[5:]]
        return traffic.numbered(events) if "type" in events[0] else events
    if "numbers-calls-alike" in faults:
        return json.loads(json.dumps(events).replace('"index": 1', '"index": 0'))
    return events[: len(events) // 2] if "cuts-stream" in faults else events


def _entries(item):
    """Of a Chat message or a Responses item."""
    role = "tool" if item.get("type") == "function_call_output" else item.get("role")
    content = item.get("content") or item.get("output") or []
    for part in [{"text": content}] if isinstance(content, str) else content:
        if image := part.get("image_url"):
            yield "image", read_image(image if isinstance(image, str) else image["url"])
        elif file := part.get("file", part).get("file_data"):
            yield "pdf", read_pdf(file)
        else:
            yield role, part["text"]
    for call in [item] if item.get("type") == "function_call" else item.get("tool_calls") or ():
        yield "call", call.get("function", call)["arguments"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        seen = Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(seen)
        try:
            status, response, *headers = self.server.intercept(seen) or (200, self.server.respond(seen))
        except RefusedError as refusal:
            status, response, headers = refusal.status, refusal.body, []
        self._send(status, response, dict(headers))

    do_GET = do_DELETE = do_POST

    def _send(self, status, response, headers):
        if isinstance(response, list) and self.request_version == "HTTP/1.0":  # which has no chunks
            headers |= {"content-type": "text/event-stream; charset=utf-8", "connection": "close"}
            pieces = list(map(traffic.frame, response))
        elif isinstance(response, list):
            headers |= {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"}
            pieces = [b"%x\r\n%b\r\n" % (len(frame), frame) for frame in (*map(traffic.frame, response), b"")]
        else:
            pieces = [response if isinstance(response, bytes) else json.dumps(response).encode()]
            kind = "text/html" if isinstance(response, bytes) else "application/json"
            headers |= {"content-type": kind, "content-length": str(len(pieces[0]))}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            time.sleep(self.server.pace)
            self.wfile.write(piece)
