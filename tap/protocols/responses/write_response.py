"""An answer as a Responses object."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from tapdiff.tap.model import ApiError, Finish, Item, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, meaning
from tapdiff.tap.protocols.responses.write_input import write_call, write_output_parts, write_own_item
from tapdiff.tap.protocols.writing.content import is_custom, is_portable
from tapdiff.tap.protocols.writing.outcome import write_usage
from tapdiff.tap.protocols.writing.tools import write_responses_tools
from tapdiff.tap.protocols.writing.translation import Translation, put

_INCOMPLETE: dict[Finish | None, str | None] = {
    "length": "max_output_tokens",
    "content_filter": "content_filter",
    "incomplete": None,
}
_UNFINISHED: dict[Finish | None, str] = {"failed": "failed", "cancelled": "cancelled", "pending": "in_progress"}
_CODES_OF_BOTH = ("server_error", "rate_limit_exceeded", "invalid_prompt")
_NOT_ECHOED = ("model", "stream", "include[", "moderation", "context_management", "background_options", "storage_")


def write_response(answer: Response, asked: Request, job: Translation, serial: str, created: int) -> wire.Object:
    finish = answer.finishes[0] if answer.finishes and not answer.error else answer.finish
    status = "incomplete" if finish in _INCOMPLETE else _UNFINISHED.get(finish, "completed")
    for index in range(1, len(answer.finishes)):
        job.lacks(f"choices[{index}]", "choices beyond the first")
    output = list(_output([item for item in answer.items if not item.choice], job, serial))
    if output and status != "completed" and job.crosses and "status" in output[-1]:
        output[-1]["status"] = "incomplete"
    if not asked.value("logprobs"):
        for item in output:
            for part in item["content"] if item.get("type") == "message" else ():
                part.pop("logprobs", None)
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": created,
        "status": status,
        "error": _error(answer.error, job) if status == "failed" else None,
        "incomplete_details": {"reason": _INCOMPLETE[finish] or answer.incomplete_reason}
        if status == "incomplete"
        else None,
        "model": answer.model or wire.text(asked.value("model")) or "",
        "output": output,
        "usage": write_usage(answer.usage, job),
    } | _echo(asked)


def _output(items: Sequence[Item], job: Translation, serial: str) -> Iterator[wire.Object]:
    for index, item in enumerate(items):
        name = f"{serial}{index}"
        status = item.status if item.status in ("completed", "incomplete") else None
        if item.kind == "reasoning" and not item.verbatim:
            yield _reasoning(item, job) | {"id": item.id or f"rs_{name}"}
        elif not is_portable(item):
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
        job.lose(f"{item.path}.encrypted_content", "it is not at hand")
    summary = [{"type": "summary_text", "text": part.text} for part in item.parts if part.kind == "summary"]
    content = [{"type": "reasoning_text", "text": part.text} for part in item.parts if part.kind == "text"]
    return {"type": "reasoning", "summary": summary} | ({"content": content} if content else {})


def _error(error: ApiError | None, job: Translation) -> wire.Object:
    error = error or ApiError("", "The response failed.")
    code = error.code if error.code in _CODES_OF_BOTH or not job.crosses else None
    if error.code and not code:
        job.lacks("error.code", "such error code, and says server_error")
    return {"code": code or "server_error", "message": error.message}


def _echo(asked: Request) -> wire.Object:
    """The request's settings, or their defaults. A tool's omitted `strict` stays null: no model applied one."""
    instructions = next((item.text for item in asked.items[:1] if item.path == "instructions"), None)
    tools = write_responses_tools(asked.tools, Translation("responses", "responses"))
    echo: wire.Object = {"instructions": instructions, "tools": tools}
    for field in FIELDS.values():
        if field.responses and not field.responses[0].startswith(_NOT_ECHOED):
            setting = asked.setting(field.name)
            if setting and field.name == "conversation":
                echo["conversation"] = {"id": meaning(setting)}
            elif setting or field.default_on("responses") is not None:
                put(echo, field.responses[0], setting.value if setting else deepcopy(field.default_on("responses")))
    return echo
