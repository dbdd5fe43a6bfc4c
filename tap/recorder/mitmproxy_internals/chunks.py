"""A fast path through mitmproxy for a chunked HTTP/1.1 body. The client gets the same chunks, and nothing waits.

mitmproxy passes each chunk through a dozen generators and writes it with a system call of its own. Here the chunks of
one read cross those layers together, and once some have come out at the far end, the later ones skip the layers.

The same classes drop trailers and interim responses, on which mitmproxy would hang or cut the call.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import h11
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.layers import http
from mitmproxy.proxy.layers.http import _http1
from mitmproxy.proxy.layers.http._base import HttpEvent
from mitmproxy.proxy.layers.http._events import ResponseData

# Only the plainest chunk. The last one, extensions, padding and every error are left to h11.
_CHUNK_HEAD = re.compile(rb"([1-9a-fA-F][0-9a-fA-F]{0,7})\r\n")
_INTERIM_STATUS = re.compile(rb"HTTP/1\.1 1(?!01)\d\d")


def _whole_chunks(data: bytes, at: int = 0) -> tuple[list[bytes], int]:
    """Return the content of each whole chunk from `at` on, and the offset after the last."""
    chunks = []
    while head := _CHUNK_HEAD.match(data, at):
        start = head.end()
        end = start + int(head[1], 16)
        if data[end : end + 2] != b"\r\n":
            break
        chunks.append(data[start:end])
        at = end + 2
    return chunks, at


class ChunkRun(bytes):
    """The content of several whole chunks. To any code that does not know this class, it is just that content."""

    chunks: list[bytes]
    framed: bytes
    reader: "RunReader"

    def __bytes__(self) -> Self:
        return self


class RunReader(ChunkedReader):
    # A run has reached an HTTP/1.1 client unchanged. So the body streams, and no hook is holding any of it back.
    streams_through = False

    @property
    def between_chunks(self) -> bool:
        return not (self._bytes_in_chunk or self._bytes_to_discard or self._reading_trailer)

    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = self._read(buf)
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event

    def _read(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        if self._bytes_in_chunk or self._reading_trailer:
            return super().__call__(buf)
        data, start = bytes(buf), len(self._bytes_to_discard)
        chunks, end = _whole_chunks(data, start)
        if not chunks or not data.startswith(self._bytes_to_discard):
            return super().__call__(buf)
        buf.maybe_extract_at_most(end)
        self._bytes_to_discard = b""
        run = ChunkRun(b"".join(chunks))
        run.chunks, run.framed, run.reader = chunks, data[start:end], self
        return h11.Data(run)


class RunServer(_http1.Http1Server):
    """The layer that faces the client."""

    def send(self, event: HttpEvent) -> layer.CommandGenerator[None]:
        if type(event) is ResponseData and type(event.data) is ChunkRun and self._response_is_chunked():
            event.data.reader.streams_through = True
            yield commands.SendData(self.conn, event.data.framed)
        else:
            yield from super().send(event)

    def _response_is_chunked(self) -> bool:
        return self.response is not None and "chunked" in self.response.headers.get("transfer-encoding", "").lower()


class RunClient(_http1.Http1Client):
    """The layer that faces the upstream. A response's `stream` function sees each chunk, but cannot change it."""

    def handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        reader = getattr(self, "body_reader", None)
        if type(event) is events.DataReceived and type(reader) is RunReader and reader.streams_through:
            chunks, end = _whole_chunks(event.data)
            if end == len(event.data) and reader.between_chunks and not self.buf and self.response:
                if callable(on_chunk := self.response.stream):
                    for chunk in chunks:
                        on_chunk(chunk)
                yield commands.SendData(self.context.client, event.data)
                return
        yield from super().handle_event(event)

    def read_headers(self, event: events.ConnectionEvent) -> layer.CommandGenerator[None]:
        while _INTERIM_STATUS.match(bytes(self.buf)) and self.buf.maybe_extract_lines():
            pass
        yield from super().read_headers(event)


@contextmanager
def chunk_runs() -> Iterator[None]:
    """Puts these classes in place of mitmproxy's own, for the whole process."""
    vars(_http1).update(ChunkedReader=RunReader)
    vars(http).update(Http1Server=RunServer, Http1Client=RunClient)
    try:
        yield
    finally:
        vars(_http1).update(ChunkedReader=ChunkedReader)
        vars(http).update(Http1Server=_http1.Http1Server, Http1Client=_http1.Http1Client)
