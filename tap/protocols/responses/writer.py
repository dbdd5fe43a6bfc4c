"""The Responses writer: a response as a Responses object."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from tapdiff.tap.model import ApiError, Finish, Item, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.restore import restore_request, restore_response
from tapdiff.tap.protocols.openai.writing import (
    is_custom,
    put,
    write_usage,
)
from tapdiff.tap.protocols.responses.events import TERMINAL
from tapdiff.tap.protocols.responses.fields import WIRE_FIELDS
from tapdiff.tap.protocols.responses.write_request import (
    write_call,
    write_output_parts,
    write_own_item,
    write_request,
    write_tools,
)
from tapdiff.tap.protocols.responses.write_stream import write_events
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.protocols.translation import StreamEvent, Translation, Writer

_INCOMPLETE: dict[Finish | None, str | None] = {
    "length": "max_output_tokens",
    "content_filter": "content_filter",
    "incomplete": None,
}
_UNFINISHED: dict[Finish | None, str] = {"failed": "failed", "cancelled": "cancelled", "pending": "in_progress"}
_CODES_OF_BOTH = ("server_error", "rate_limit_exceeded", "invalid_prompt")
_NOT_ECHOED = ("model", "stream", "include[", "moderation", "context_management", "background_options", "storage_")


class ResponsesWriter(Writer):
    def write_request(self, request: Request, job: Translation) -> wire.Object:
        return write_request(request, job)

    def write_response(
        self, response: Response, request: Request, job: Translation, serial: str, created: int
    ) -> wire.Object:
        return _write_response(response, request, job, serial, created)

    def write_stream(self, body: wire.Object, request: Request) -> list[StreamEvent]:
        return [*write_events(body)]

    def restore_request(self, request: Request, body: wire.Object) -> Request:
        return restore_request(request, body)

    def restore_response(self, response: Response, body: wire.Object, events: Sequence[Event]) -> Response:
        return restore_response(response, _gather_events(events) if events else body)


def _write_response(response: Response, request: Request, job: Translation, serial: str, created: int) -> wire.Object:
    finish = response.finishes[0] if response.finishes and not response.error else response.finish
    status = "incomplete" if finish in _INCOMPLETE else _UNFINISHED.get(finish, "completed")
    for index in range(1, len(response.finishes)):
        job.lacks(f"choices[{index}]", "choices beyond the first")
    output = list(_output([item for item in response.items if not item.choice], job, serial))
    if output and status != "completed" and job.crosses and "status" in output[-1]:
        output[-1]["status"] = "incomplete"
    if not request.value("logprobs"):
        for item in output:
            for part in item["content"] if item.get("type") == "message" else ():
                part.pop("logprobs", None)
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": created,
        "status": status,
        "error": _error(response.error, job) if status == "failed" else None,
        "incomplete_details": {"reason": _INCOMPLETE[finish] or response.incomplete_reason}
        if status == "incomplete"
        else None,
        "model": response.model or wire.text(request.value("model")) or "",
        "output": output,
        "usage": write_usage(response.usage, job, all_counts=True),
    } | _echo(request)


def _output(items: Sequence[Item], job: Translation, serial: str) -> Iterator[wire.Object]:
    for index, item in enumerate(items):
        name = f"{serial}{index}"
        status = item.status if item.status in ("completed", "incomplete") else None
        if item.kind == "reasoning" and not item.verbatim:
            yield _reasoning(item, job) | {"id": item.id or f"rs_{name}"}
        elif not item.is_portable:
            yield from write_own_item(item, job)
        elif item.kind == "tool_call":
            ids = {"id": item.id or f"{'ctc' if is_custom(item) else 'fc'}_{name}"}
            yield (
                write_call(item, job)
                | ids
                | {"call_id": item.call_id or f"call_{name}", "status": status or "completed"}
            )
        elif item.kind == "message":
            head = {"id": item.id or f"msg_{name}", "type": "message", "role": "assistant"}
            content = write_output_parts(item.parts, job)
            yield head | {"status": status or "completed", "content": content} | job.carry(item.extra, item.path)
        else:
            job.lose(item.path, "a tool's result is no part of an answer")


def _reasoning(item: Item, job: Translation) -> wire.Object:
    if item.encrypted:
        job.lose(f"{item.path}.encrypted_content", "it is not available")
    summary = [{"type": "summary_text", "text": part.text} for part in item.parts if part.kind == "summary"]
    content = [{"type": "reasoning_text", "text": part.text} for part in item.parts if part.kind == "text"]
    return {"type": "reasoning", "summary": summary} | ({"content": content} if content else {})


def _error(error: ApiError | None, job: Translation) -> wire.Object:
    error = error or ApiError("", "The response failed.")
    code = error.code if error.code in _CODES_OF_BOTH or not job.crosses else None
    if error.code and not code:
        job.lacks("error.code", "such error code, and says server_error")
    return {"code": code or "server_error", "message": error.message}


def _echo(request: Request) -> wire.Object:
    """Return the request's settings, or their defaults. A tool's omitted `strict` stays null: no model applied one."""
    instructions = next((item.text for item in request.items[:1] if item.outside_history), None)
    tools = write_tools(request.tools, Translation("responses", "responses"))
    echo: wire.Object = {"instructions": instructions, "tools": tools}
    for wire_field in WIRE_FIELDS:
        path, setting = wire_field.paths[0], request.setting(wire_field.field.name)
        if path.startswith(_NOT_ECHOED):
            continue
        if setting:
            put(echo, path, {"id": setting.meaning} if path == "conversation" else setting.value)
        elif wire_field.default is not None:
            put(echo, path, deepcopy(wire_field.default))
    return echo


def _gather_events(events: Sequence[Event]) -> wire.Object:
    """Return the terminal event's response, or else the items as they were finished."""
    items: dict[int | None, Any] = {}
    for event in events:
        fields = wire.mapping(event.payload)
        if event.type in TERMINAL and (response := wire.mapping(fields.get("response"))).get("output"):
            return response
        if event.type in ("response.output_item.added", "response.output_item.done"):
            items[wire.integer(fields.get("output_index"))] = fields.get("item")
    return {"output": items}
