"""The fast reader is held against h11's own, which is what mitmproxy would have used."""

import h11
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.tap.recorder.mitmproxy_internals.chunks import ChunkRun, RunReader

contents = st.lists(st.sampled_from([b"a", b"0", b"1\r\n", b"\r\n", b"x" * 14]), min_size=1, max_size=4).map(b"".join)
heads = st.sampled_from([b"%x", b"%x", b"%X", b"%04x", b"%x;note=1", b"%x "])
chunks = st.builds(lambda head, content: head % len(content) + b"\r\n" + content + b"\r\n", heads, contents)
faults = st.sampled_from([b"1\r\nab\r\n", b"zz\r\n", b"-1\r\n", b"1\na\n", b"\r\n"])
cuts = st.lists(st.integers(0, 150), max_size=6).map(sorted)


def read(reader, wire, at):
    """The pieces of content, how the body ended, and what is left for the next message."""
    buffer, pieces, ending = ReceiveBuffer(), [], None
    for start, end in zip([0, *at], [*at, None], strict=True):
        buffer += wire[start:end]
        try:
            while not ending and (event := reader(buffer)):
                if isinstance(event, h11.EndOfMessage):
                    ending = "end"
                elif isinstance(run := bytes(event.data), ChunkRun):
                    assert run == b"".join(run.chunks)
                    assert read(ChunkedReader(), run.framed, [])[0] == run.chunks
                    pieces += run.chunks
                else:
                    pieces.append(run)
        except h11.ProtocolError as error:
            return pieces, str(error), None
    return pieces, ending, bytes(buffer)


@settings(max_examples=400)
@given(st.lists(chunks | chunks | chunks | faults, max_size=6), cuts)
def test_any_body_in_any_reads_gives_what_h11_gives(body, at):
    wire = b"".join(body) + b"0\r\n\r\n1\r\nn\r\n"
    assert read(RunReader(), wire, at) == read(ChunkedReader(), wire, at)


def test_chunks_of_one_read_make_one_event():
    buffer = ReceiveBuffer()
    buffer += b"2\r\nab\r\n1\r\nc\r\n5\r\nde"
    run = bytes(RunReader()(buffer).data)
    assert (run, run.chunks, run.framed) == (b"abc", [b"ab", b"c"], b"2\r\nab\r\n1\r\nc\r\n")
