from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdiff.tap.protocols.read import read_call_and_events
from tapdiff.tap.protocols.sse import read_events
from tests.support import traffic as t

TEXT = "Voilà — 你好 🌍\nsecond line"
STREAMS = [
    t.on_chat("Hi", t.chat_chunks(t.completion(TEXT, t.chat_call("a")))),
    t.on_responses("Hi", t.response_events(t.response(TEXT, t.function_call("a")))),
]
seeded = settings(max_examples=60)


def meaning(exchange):
    call, events = read_call_and_events(exchange)
    steps = [(step.type, step.position, step.count) for step in call.stream.steps]
    return call.response, call.stream.texts, call.stream.framing_errors, steps, [event.data for event in events]


@seeded
@given(st.sampled_from(STREAMS), st.data())
def test_any_chunking_gives_the_same_result_and_each_event_the_time_of_its_last_byte(whole, data):
    size = len(whole.response_body)
    ends = sorted({size, *data.draw(st.lists(st.integers(1, size), max_size=80))})
    sizes = [end - start for start, end in pairwise([0, *ends])]
    cut = replace(whole, piece_sizes=sizes, piece_times_us=[1000 * n for n in range(len(sizes))])
    assert meaning(cut) == meaning(whole)
    arrivals = [sum(end < last for end in ends) for last in accumulate(whole.piece_sizes)]
    assert [event.ms for event in read_call_and_events(cut)[1]] == arrivals


@pytest.mark.parametrize("whole", STREAMS)
@pytest.mark.parametrize(
    "respell",
    [
        lambda body: body.replace(b"\n", b"\r\n"),
        lambda body: body.replace(b"\n", b"\r"),
        lambda body: b"\xef\xbb\xbf" + body,
        lambda body: body.replace(b"data: ", b"data:"),
        lambda body: body.replace(b"\n\n", b"\n\n: keep-alive\n\n"),
        lambda body: body.replace(b"\n\n", b"\n\nid: 1\nretry: 5\n"),
    ],
    ids=["CRLF", "CR", "BOM", "no space", "comments", "ids"],
)
def test_every_legal_spelling_gives_the_same_result(whole, respell):
    assert meaning(replace(whole, response_body=respell(whole.response_body))) == meaning(whole)


@settings(seeded, max_examples=400)
@given(
    st.lists(
        st.sampled_from([b"data: ", b"data: {}\n\n", b"event: a\n", b"\n", b"1", b"[DONE]", b'"\xff"', b" ", b"x"]),
        max_size=12,
    )
)
def test_the_bulk_reader_agrees_with_the_line_reader(pieces):
    body = b"data: {}\n\n" + b"".join(pieces) + b"\n\n"
    assert read_events(body) == read_events(b": a comment rules the bulk reader out\n" + body)


@pytest.mark.parametrize(
    ("frames", "excerpts"),
    [
        (b"retry: 5\n\n", ["retry: 5"]),
        (b"event: ping\n\n", ["event: ping"]),
        (b"id: 1\n\n: keep-alive\n\n", ["id: 1", "id: 1"]),
        (b"retry: soon\n\nevent:\n\nid:\n\n: keep-alive\n\n", []),
    ],
)
def test_a_frame_without_data_is_no_event_and_is_flagged_where_the_python_sdk_takes_it_for_one(frames, excerpts):
    (event,), errors, _ = read_events(frames + b"data: {}\n\n")
    assert event.name is None
    assert [(error.kind, error.excerpt) for error in errors] == [("no-data", excerpt) for excerpt in excerpts]


def test_data_lines_join_with_a_newline():
    (event,), framing_errors, _ = read_events(b'data: {"a":\ndata: 1}\n\n')
    assert (event.payload, framing_errors) == ({"a": 1}, [])


@pytest.mark.parametrize(
    ("tail", "kind"),
    [
        (b"data: {\n\n", "not-json"),
        (b'data: "\xe4\xbd"\n\n', "not-utf8"),
        (b"data: {}\n", "unterminated"),
        (b"oops\n\n", "unknown-line"),
    ],
)
def test_what_a_client_would_throw_away_is_kept_as_a_flaw(tail, kind):
    _, framing_errors, _ = read_events(b"data: {}\n\n" + tail)
    assert [(error.kind, error.position) for error in framing_errors] == [(kind, 1)]
