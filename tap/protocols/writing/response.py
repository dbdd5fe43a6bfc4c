"""Answers, for either protocol: as one JSON object, or as the stream that adds up to it."""

from tapdiff.tap.model import Item, Protocol, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.write_response import write_completion
from tapdiff.tap.protocols.chat.write_stream import write_chunks
from tapdiff.tap.protocols.responses.write_response import write_response
from tapdiff.tap.protocols.responses.write_stream import write_events
from tapdiff.tap.protocols.sse import DONE
from tapdiff.tap.protocols.writing.content import is_portable
from tapdiff.tap.protocols.writing.translation import Translation, Written

type StreamEvent = wire.Object | str  # the only string is "[DONE]"

ENDING_PATHS: dict[Protocol, str] = {"chat": "finish_reason", "responses": "status"}


def write_answer(answer: Response, asked: Request, target: Protocol, *, serial: str, created: int) -> Written:
    """`asked` is the request that it answers, read from `target`. Every new id is made from `serial`."""
    job = Translation("chat" if answer.shape == "chat" else "responses", target)
    if answer.finish is None:
        job.lose(ENDING_PATHS[job.source], "it was not recorded, and is written as a normal ending")
    elif answer.finish == "tool_calls" and target == "chat" and not any(map(_is_portable_call, answer.items)):
        job.lose(ENDING_PATHS[job.source], "the answer waits for a tool that Chat does not have")
    write = write_completion if target == "chat" else write_response
    return job.written(write(answer, asked, job, serial, created))


def _is_portable_call(item: Item) -> bool:
    return item.kind == "tool_call" and is_portable(item)


def fits(answer: Response, target: Protocol) -> bool:
    """False where all that it gives is something that Chat lacks, such as a generated image."""
    given = [item for item in answer.items if item.kind != "reasoning" and (item.kind != "message" or item.text)]
    return target == "responses" or not given or any(map(is_portable, given))


def write_stream(body: wire.Object, asked: Request, target: Protocol) -> list[StreamEvent]:
    """`body` comes from `write_answer`. A stream loses nothing of it but, on Chat, usage that was not asked for."""
    if target == "responses":
        return [*write_events(body)]
    chunks = write_chunks(body, include_usage=bool(asked.value("stream_options.include_usage")))
    return [*chunks] if "error" in body else [*chunks, DONE]


def frame(event: StreamEvent) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {wire.to_json(event)}\n\n".encode()
