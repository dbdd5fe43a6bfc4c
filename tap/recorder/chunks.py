"""HTTP/1.1 chunks that arrive in one read cross mitmproxy's layers together, and leave as the same chunks.

mitmproxy passes each chunk through a dozen generators and writes it with a system call of its own, so a proxy that
has fallen behind pays the most just when it can least afford to. Nothing here waits for more data.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import h11
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy.proxy import commands, layer
from mitmproxy.proxy.layers import http
from mitmproxy.proxy.layers.http import _http1
from mitmproxy.proxy.layers.http._base import HttpEvent
from mitmproxy.proxy.layers.http._events import ResponseData

# Only the plainest chunk. The last one, extensions, padding and every error are left to h11.
_CHUNK_HEAD = re.compile(rb"([1-9a-fA-F][0-9a-fA-F]{0,7})\r\n")


class ChunkRun(bytes):
    """The content of several whole chunks. To any code that does not know this class, it is just that content."""

    chunks: list[bytes]
    framed: bytes

    def __bytes__(self) -> Self:
        return self


class RunReader(ChunkedReader):
    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        if not buf and not self._reading_trailer:
            return None
        if self._bytes_in_chunk or self._reading_trailer:
            return super().__call__(buf)
        data, start = bytes(buf), len(self._bytes_to_discard)
        chunks, at = [], start
        if data.startswith(self._bytes_to_discard):
            while head := _CHUNK_HEAD.match(data, at):
                end = head.end() + int(head[1], 16)
                if data[end : end + 2] != b"\r\n":
                    break
                chunks.append(data[head.end() : end])
                at = end + 2
        if not chunks:
            return super().__call__(buf)
        buf.maybe_extract_at_most(at)
        self._bytes_to_discard = b""
        run = ChunkRun(b"".join(chunks))
        run.chunks, run.framed = chunks, data[start:at]
        return h11.Data(run)


class RunServer(_http1.Http1Server):
    def send(self, event: HttpEvent) -> layer.CommandGenerator[None]:
        if type(event) is ResponseData and type(event.data) is ChunkRun and self._answers_in_chunks():
            yield commands.SendData(self.conn, event.data.framed)
        else:
            yield from super().send(event)

    def _answers_in_chunks(self) -> bool:
        return self.response is not None and "chunked" in self.response.headers.get("transfer-encoding", "").lower()


@contextmanager
def chunk_runs() -> Iterator[None]:
    """Puts both classes in place of mitmproxy's own, for the whole process."""
    vars(_http1)["ChunkedReader"], vars(http)["Http1Server"] = RunReader, RunServer
    try:
        yield
    finally:
        vars(_http1)["ChunkedReader"], vars(http)["Http1Server"] = ChunkedReader, _http1.Http1Server
