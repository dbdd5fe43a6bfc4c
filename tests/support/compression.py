import zlib

import brotli

from tapdiff.tap.zstd import zstd


def flushed(pieces, encoding):
    """Each piece compressed and flushed, as a streaming server sends it, and then the stream's end."""
    if encoding == "gzip":
        stream = zlib.compressobj(wbits=31)
        return [*(stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH) for piece in pieces), stream.flush()]
    if encoding == "br":
        stream = brotli.Compressor(quality=4)
        return [*(stream.process(piece) + stream.flush() for piece in pieces), stream.finish()]
    stream = zstd.ZstdCompressor()
    return [*(stream.compress(piece, stream.FLUSH_BLOCK) for piece in pieces), stream.flush()]
