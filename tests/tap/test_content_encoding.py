import gzip
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapdiff.tap.content_encoding import Decoded, decode_body, decode_pieces
from tapdiff.tap.zstd import zstd
from tests.support.compression import flushed

EVENTS = [b"data: %d %s\n\n" % (number, b"word " * 20) for number in range(5)]
TEXT = b"".join(EVENTS)
WHOLE = {
    "gzip": gzip.compress,
    "X-Gzip": gzip.compress,
    "deflate": zlib.compress,
    "deflate ": lambda body: zlib.compress(body, wbits=-15),
    "br": lambda body: brotli.compress(body, quality=1),
    "zstd": zstd.compress,
    "gzip, br": lambda body: brotli.compress(gzip.compress(body)),
    "identity": bytes,
    "": bytes,
}


@given(st.sampled_from(list(WHOLE)), st.sampled_from([TEXT, TEXT * 400]), st.lists(st.integers(0, 200), max_size=8))
def test_any_chunking_gives_the_body(encoding, body, cuts):
    wire = WHOLE[encoding](body)
    edges = [0, *sorted(cuts), None]
    pieces = [wire[edges[at] : edges[at + 1]] for at in range(len(edges) - 1)]
    decoded = decode_pieces(pieces, encoding)
    assert (b"".join(decoded.pieces), len(decoded.pieces), decoded.problem) == (body, len(pieces), None)


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_a_cut_stream_gives_each_event_with_the_piece_that_brought_it(encoding):
    events = [TEXT * 400, *EVENTS]
    assert decode_pieces(flushed(events, encoding)[:3], encoding) == Decoded(events[:3])


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_frames_in_a_row(encoding):
    assert decode_body(b"".join(map(WHOLE[encoding], EVENTS)), encoding) == TEXT


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd", "gzip, br"])
def test_decoding_stops_at_the_limit(encoding):
    wire = WHOLE[encoding](b"a" * 1_000_000)
    problem = "the body inflates to more than 5,000 bytes"
    assert decode_pieces([wire], encoding, 5000) == Decoded([b"a" * 5000], problem, is_too_large=True)
    assert decode_pieces([wire], encoding, 1_000_000).problem is None


def test_damage_keeps_what_came_before_it():
    decoded = decode_pieces([flushed(EVENTS, "gzip")[0], b"\xff" * 9, b"more"], "gzip")
    assert decoded.pieces == [EVENTS[0], b"", b""]
    assert "not valid gzip" in decoded.problem


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "utf-8"])
def test_mislabelled_text_is_kept(encoding):
    assert decode_pieces(EVENTS, encoding) == Decoded(EVENTS)


def test_bytes_that_cannot_be_searched_for_secrets_are_not_kept():
    assert decode_pieces([gzip.compress(TEXT)], "lz4") == Decoded([b""], "unknown content encoding lz4")
