"""A scripted Responses server and a load client for recorder.py. No model runs.

Run as a program, it serves on 127.0.0.1 and prints its port.
"""

import asyncio
import json
import random
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

FRAMING_EVENTS = 8  # in each stream, around its deltas
_STAMP = re.compile(rb'"delta":"@(\d+) "')
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")

# Made-up words with the frequencies of a language, so that they compress about as prose does.
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("eeettaaooiinnsshrdlcumwfgypb", k=_letters.randint(2, 9))) for _ in range(5000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def words(count: int, chance: random.Random) -> list[str]:
    return [f" {word}" for word in chance.choices(_WORDS, cum_weights=_WEIGHTS, k=count)]


def request(deltas: int, gap_ms: float = 0, history: Iterable[dict[str, str]] = ()) -> bytes:
    """With a gap, each delta is the time at which it was sent."""
    asked = [*history, {"role": "user", "content": "Go on."}]
    script = {"deltas": str(deltas), "gap_ms": str(gap_ms)}
    return json.dumps({"model": "scripted", "stream": True, "metadata": script, "input": asked}).encode()


def _frames(deltas: int, stamped: bool, chance: random.Random) -> Iterator[bytes]:
    response = {"id": f"resp_{chance.randbytes(24).hex()}", "object": "response", "created_at": int(time.time())}
    response |= {"model": "scripted", "status": "in_progress", "output": [], "usage": None, "error": None}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    item = {"id": f"msg_{chance.randbytes(24).hex()}", "type": "message", "role": "assistant"}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
    numbers = iter(range(deltas + FRAMING_EVENTS))

    def frame(name: str, **fields: object) -> bytes:
        data = json.dumps({"type": f"response.{name}", **fields, "sequence_number": next(numbers)}, separators=",:")
        return f"event: response.{name}\ndata: {data}\n\n".encode()

    yield frame("created", response=response)
    yield frame("in_progress", response=response)
    yield frame("output_item.added", output_index=0, item=item | {"status": "in_progress", "content": []})
    yield frame("content_part.added", **place, part=part)
    # A template, so that the server is not what limits the rate.
    delta = "event: response.output_text.delta\ndata: " + json.dumps(
        {"type": "response.output_text.delta", **place, "delta": "%s", "logprobs": []}, separators=",:"
    ).replace("[]}", '[],"sequence_number":%d}\n\n')
    texts = words(deltas, chance)
    for index in range(deltas):
        if stamped:
            texts[index] = f"@{time.monotonic_ns()} "
        yield (delta % (texts[index], next(numbers))).encode()
    part["text"] = "".join(texts)
    item |= {"status": "completed", "content": [part]}
    usage = {"input_tokens": 50, "output_tokens": deltas, "total_tokens": 50 + deltas}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    yield frame("output_text.done", **place, text=part["text"], logprobs=[])
    yield frame("content_part.done", **place, part=part)
    yield frame("output_item.done", output_index=0, item=item)
    yield frame("completed", response=response | {"status": "completed", "output": [item], "usage": usage})


async def serve() -> None:
    chance = random.Random(1)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while length := _LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
                script = json.loads(await reader.readexactly(int(length[1])))["metadata"]
                gap = float(script["gap_ms"]) / 1000
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
                writer.write(b"transfer-encoding: chunked\r\n\r\n")
                for frame in _frames(int(script["deltas"]), bool(gap), chance):
                    writer.write(b"%x\r\n%b\r\n" % (len(frame), frame))  # one system call for each event
                    await (asyncio.sleep(gap) if gap else writer.drain())
                writer.write(b"0\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@dataclass
class Load:
    seconds: float = 0
    events: int = 0
    delays_ms: list[float] = field(default_factory=list)


async def drive(port: int, requests: Iterable[bytes], at_once: int) -> Load:
    """Fails unless every stream arrives whole."""
    load, queue = Load(), iter(requests)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        for body in queue:
            head = f"POST /v1/responses HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n"
            head += f"authorization: Bearer made-up-key-0123456789\r\ncontent-length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            got, seen = bytearray(), 0
            while not got.endswith(b"\r\n0\r\n\r\n"):
                if not (data := await reader.read(1 << 18)):
                    raise ConnectionError(f"the stream ended early: {bytes(got[-200:])!r}")
                now = time.monotonic_ns()
                got += data
                for stamp in _STAMP.finditer(got, seen):
                    load.delays_ms.append((now - int(stamp[1])) / 1e6)
                    seen = stamp.end()
                seen = max(seen, len(got) - 40)
            if b"response.completed" not in got:
                raise ConnectionError("the stream had no last event")
            load.events += int(re.search(rb'"deltas": "(\d+)"', body)[1]) + FRAMING_EVENTS
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(at_once)))
    load.seconds = time.perf_counter() - began
    return load


if __name__ == "__main__":
    asyncio.run(serve())
