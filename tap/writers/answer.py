"""Answers, for either protocol: as one JSON object, or as the stream that adds up to it."""

from tap.model import Answer, Protocol, Request
from tap.protocols import wire
from tap.protocols.sse import DONE
from tap.writers.chat_answer import write_completion
from tap.writers.chat_stream import write_chunks
from tap.writers.responses_answer import write_response
from tap.writers.responses_stream import write_events
from tap.writers.translation import Translation, Written

type StreamEvent = wire.Object | str  # the only string is "[DONE]"


def write_answer(answer: Answer, asked: Request, target: Protocol, *, serial: str, created: int) -> Written:
    """`asked` is the request that it answers, read from `target`. Every new id is made from `serial`."""
    job = Translation("chat" if answer.shape == "chat" else "responses", target)
    write = write_completion if target == "chat" else write_response
    return job.written(write(answer, asked, job, serial, created))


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
