"""An answer as a Chat completion."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tapdiff.tap.model import ApiError, Finish, Item, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.write_messages import add_tool_call
from tapdiff.tap.protocols.writing.content import is_portable
from tapdiff.tap.protocols.writing.outcome import write_error, write_usage
from tapdiff.tap.protocols.writing.translation import Translation, fields_of, nested, present

_NEVER_FINISHED = ("failed", "cancelled", "pending")


def write_completion(answer: Response, asked: Request, job: Translation, serial: str, created: int) -> wire.Object:
    """One that failed holds `error` beside what it has of its choices."""
    by_choice: dict[int, list[Item]] = defaultdict(list)
    for item in answer.items:
        by_choice[item.choice].append(item)
    finishes = answer.finishes or (answer.finish,)
    wanted = max(wire.integer(asked.value("n")) or 1, 1)
    for index in range(wanted, len(finishes)):
        job.lose(f"choices[{index}]", "the request asks for fewer choices")
    choices = []
    for index, finish in enumerate(finishes[:wanted]):
        message, logprobs = _message(by_choice[index], job, f"{serial}{index}")
        reason = _finish_reason(finish, "tool_calls" in message, job)
        if reason == "tool_calls" and answer.wire_finish == "stop" and not answer.finishes:
            reason = "stop"  # as after a forced call
        if "tool_calls" in message and any(tool.path.startswith("functions") for tool in asked.tools):
            reason = _make_legacy(message, reason, job)
        scores = {"content": logprobs, "refusal": None} if logprobs and asked.value("logprobs") else None
        choices.append({"index": index, "message": message, "logprobs": scores, "finish_reason": reason})
    model = answer.model or wire.text(asked.value("model")) or ""
    body = {"id": f"chatcmpl-{serial}", "object": "chat.completion", "created": created, "model": model}
    body |= {"choices": choices} | present(usage=write_usage(answer.usage, job))
    if answer.finish in _NEVER_FINISHED:
        body |= write_error(answer.error or ApiError("", f"The response ended as {answer.wire_finish}."))
    return body


def _message(items: Sequence[Item], job: Translation, serial: str) -> tuple[wire.Object, list[wire.Object]]:
    message: wire.Object = {"role": "assistant", "content": None, "refusal": None}
    logprobs: list[wire.Object] = []
    several = sum(item.kind == "message" for item in items) > 1
    for item in items:
        if item.kind == "reasoning":
            _add_reasoning(message, item, job)
        elif not is_portable(item) or item.kind == "tool_result":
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
            message |= job.carry(item.extra, item.path)
    if message["content"] is None and not (message["refusal"] or message.keys() & {"tool_calls", "audio"}):
        message["content"] = ""
    return message, logprobs


def _add_reasoning(message: wire.Object, item: Item, job: Translation) -> None:
    """Raw reasoning goes where the servers that give it put it on Chat."""
    if item.text:
        key = "reasoning" if item.path.endswith(".reasoning") else "reasoning_content"
        message[key] = message.get(key, "") + item.text
    if item.encrypted or not item.text or any(part.kind == "summary" for part in item.parts):
        job.lacks(item.path, "reasoning item")


def _add_parts(message: wire.Object, item: Item, job: Translation) -> list[wire.Object]:
    logprobs: list[wire.Object] = []
    for part in item.parts:
        kept = fields_of(part.verbatim)
        if part.kind == "refusal":
            message["refusal"] = (message["refusal"] or "") + part.text
        elif part.kind == "audio" and "data" in kept:
            message["audio"] = kept
        elif part.kind == "text" or (part.kind == "audio" and part.text):
            before = message["content"] or ""
            notes = [note for note in kept.get("annotations", ()) if note.get("type") == "url_citation"]
            if len(notes) < len(part.citations):
                job.lacks(f"{part.path}.annotations", "annotations but URL citations")
            if part.kind == "audio":
                job.lose(part.path, "only its transcript is at hand")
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
