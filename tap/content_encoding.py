"""Undo a body's Content-Encoding a piece at a time, so that each piece keeps its arrival time."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import brotli

from tapdiff.tap.zstd import zstd

# A few kilobytes can inflate to gigabytes. Decoding stops here, and says so.
MAX_DECODED_BYTES = 256 << 20


@dataclass(frozen=True)
class Decoded:
    pieces: list[bytes]  # one for each piece given: what became readable when it arrived
    problem: str | None = None  # why the rest is missing. A body that merely stops early has no problem
    is_too_large: bool = False


def decode_body(body: bytes, content_encoding: str) -> bytes:
    """Return as much of the body as can be read. Never raises: `decode_pieces` also returns what went wrong."""
    return decode_pieces([body], content_encoding).pieces[0]


def decode_pieces(pieces: Sequence[bytes], content_encoding: str, limit: int = MAX_DECODED_BYTES) -> Decoded:
    """Text that only claims to be encoded is returned as it is."""
    decoded = Decoded(list(pieces))
    for coding in reversed(content_encoding.lower().replace(",", " ").split()):
        if coding != "identity":
            inner = _undo(coding, decoded.pieces, limit)
            decoded = Decoded(
                inner.pieces, decoded.problem or inner.problem, decoded.is_too_large or inner.is_too_large
            )
    if decoded.problem and not any(decoded.pieces) and is_text(b"".join(pieces)):
        return Decoded(list(pieces))
    return decoded


def _undo(coding: str, pieces: list[bytes], limit: int) -> Decoded:
    inflate = _inflater(coding, pieces)
    if inflate is None:
        return Decoded([b""] * len(pieces), f"unknown content encoding {coding}" if any(pieces) else None)
    outputs: list[list[bytes]] = [[] for _ in pieces]
    room, problem = limit, None
    try:
        for piece, output in zip(pieces, outputs, strict=True):
            for part in inflate(piece, room + 1):
                output.append(part[:room])
                room -= len(part)
                if room < 0:
                    raise OverflowError
    except OverflowError:
        problem = f"the body inflates to more than {limit:,} bytes"
    except (zlib.error, brotli.error, zstd.ZstdError) as error:
        problem = f"the body is not valid {coding}: {error}"
    return Decoded([b"".join(output) for output in outputs], problem, room < 0)


type _Inflate = Callable[[bytes, int], Iterator[bytes]]  # a piece, and the most output that is wanted at once


def _inflater(coding: str, pieces: list[bytes]) -> _Inflate | None:
    match coding:
        case "gzip" | "x-gzip":
            return _framed(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS))
        case "deflate":
            # The standard asks for zlib's wrapper, and some servers leave it out.
            head = b"".join(piece[:2] for piece in pieces)[:2]
            wrapped = len(head) == 2 and head[0] & 0x0F == zlib.DEFLATED and int.from_bytes(head) % 31 == 0
            return _framed(lambda: zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS))
        case "zstd":
            return _framed(zstd.ZstdDecompressor)
        case "br":
            return _brotli()
    return None


class _Frame(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def _framed(new_frame: Callable[[], _Frame]) -> _Inflate:
    """A body may hold several gzip members or zstd frames, one after another."""
    frame = new_frame()

    def inflate(piece: bytes, most: int) -> Iterator[bytes]:
        nonlocal frame
        while piece:
            if frame.eof:
                frame = new_frame()
            yield frame.decompress(piece, most)
            piece = frame.unused_data

    return inflate


def _brotli() -> _Inflate:
    stream = brotli.Decompressor()

    def inflate(piece: bytes, most: int) -> Iterator[bytes]:
        # Brotli can hold output back, below the limit too, until it is asked again.
        while part := stream.process(piece, output_buffer_limit=most):
            yield part
            piece = b""

    return inflate


def is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in body
