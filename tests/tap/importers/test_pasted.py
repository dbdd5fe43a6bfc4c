import json
import textwrap

import pytest

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.read import read_call
from tests.support.importing import ANSWER, ASKED, EVENTS, STREAM, har_entry, imported, only
from tests.support.traffic import api_error, chat_chunks, completion, frame

TEXT = STREAM.decode()
HEAD = "HTTP/2 200 \r\ncontent-type: text/event-stream\r\nx-request-id: req_1\r\n\r\n"


@pytest.mark.parametrize(
    "pasted",
    [
        TEXT,
        TEXT.strip(),
        "\n\n" + TEXT + "me@laptop:~$ ",
        f"It hangs after this:\n\n```text\n{TEXT}```\nAny idea?",
        textwrap.indent(TEXT, "    "),
        f"$ curl -N $URL -d @request.json\n{TEXT}",
        TEXT.replace("\n", "\r"),
        "\n".join(json.dumps(event) for event in EVENTS),
        json.dumps(EVENTS, indent=2),
    ],
    ids=["whole", "trimmed", "prompt", "fenced", "indented", "command", "cr", "json lines", "json array"],
)
def test_a_stream_alone(pasted):
    exchange = only(pasted)
    assert (exchange.url, exchange.status, exchange.gaps) == ("", None, ["request-body"])
    call = read_call(exchange)
    assert (call.protocol, call.operation, call.stream.framing_errors) == ("responses", "create", ())
    assert [json.loads(event.split(b"data: ")[1]) for event in exchange.response_body.split(b"\n\n")[:-1]] == EVENTS


def test_faults_in_a_stream_are_not_mended():
    broken = STREAM[:300] + b"\xe9" + STREAM[300:-20]
    assert only(broken).response_body == broken.rstrip()
    without_done = b"".join(map(frame, chat_chunks(completion("Hi"))[:-1]))
    assert only(without_done).response_body == without_done


@pytest.mark.parametrize("body", [ANSWER, completion("Hi"), api_error()])
@pytest.mark.parametrize("around", ["{}", "```json\n{}\n```", "// from staging\n{}\n"])
def test_a_json_body(body, around):
    exchange = only(around.format(json.dumps(body, indent=2)))
    assert (json.loads(exchange.response_body), exchange.gaps) == (body, ["request-body"])


def test_a_request_and_its_answer_make_one_call():
    exchange = only(f"Sent:\n```\n{ASKED}\n```\nGot:\n```\n{json.dumps(ANSWER)}\n```\n")
    assert (exchange.request_body, json.loads(exchange.response_body), exchange.gaps) == (ASKED.encode(), ANSWER, [])


@pytest.mark.parametrize(
    "before",
    [
        "",
        "$ curl -i -H 'api-key: private' $URL\n",
        "HTTP/1.1 200 Connection established\r\n\r\nHTTP/1.1 100 Go\r\n\r\n",
    ],
)
def test_curl_i(before):
    exchange = only(before + HEAD + TEXT)
    assert (exchange.status, exchange.response_body, exchange.gaps) == (200, STREAM, ["request-body"])
    assert exchange.response_headers == [("content-type", "text/event-stream"), ("x-request-id", "req_1")]


def test_several_curl_runs_in_one_file():
    calls, _ = imported(
        'HTTP/1.1 429 Slow\n\n{"error": "x"}HTTP/1.1 404 Not Found\ncontent-length: 0\n\n' + HEAD + TEXT
    )
    assert [(call.status, call.response_body) for call in calls] == [
        (429, b'{"error": "x"}'),
        (404, b""),
        (200, STREAM),
    ]


def test_curl_says_that_the_stream_was_cut():
    cut = b"".join(map(frame, EVENTS[:3]))
    exchange = only(HEAD.encode() + cut + b"curl: (18) transfer closed with outstanding read data remaining\n")
    assert (exchange.response_body, exchange.ending) == (cut, "upstream-closed")


def test_curl_v_has_the_request_line():
    sent = "* ALPN: curl offers h2\n> POST /v1/responses HTTP/2\n> Host: h\n> Authorization: Bearer private\n> \n"
    exchange = only(f"{sent}< HTTP/2 200 \n< a: b\n< \n{{ [5 bytes data]\n{TEXT}* Connection #0 left intact\n")
    assert (exchange.url, exchange.response_body) == ("https://h/v1/responses", STREAM)
    assert exchange.request_headers == [("Host", "h"), ("Authorization", "Bearer REDACTED")]


METER = "\r100  6474  100  6472  100     2  3764k   1191 --:--:--  0:00:01 --:--:-- 6322k"


@pytest.mark.parametrize(
    "noise", [METER, METER + "\n", "* Connection #0 to host h left intact\n", "{ [9 bytes data]\n"]
)
def test_curl_s_standard_error_in_the_middle_of_an_event(noise):
    text, sent = TEXT.replace("Déjà", "a * b"), "> POST /v1/responses HTTP/2\n> Host: h\n>\n< HTTP/2 200\n<\n"
    at = text.index("a * b") + len("a * b")
    exchange = only(sent + METER + HEAD + text[:at] + noise + text[at:])
    assert (exchange.url, exchange.response_body.decode()) == ("http://h/v1/responses", text)


@pytest.mark.parametrize("line_end", [b"\r\n", b"\n"])
def test_chunk_sizes_are_taken_out_wherever_they_cut_the_stream(line_end):
    chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (STREAM[:50], STREAM[50:], b"")]
    raw = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"".join(chunks)
    assert only(raw.replace(b"\r\n", line_end)).response_body == STREAM


def json_lines(*values):
    return "".join(f"{value if isinstance(value, str) else json.dumps(value)}\n" for value in values)


@pytest.mark.parametrize("label", [{}, {"object": "chat.completion"}, {"object": "chunk"}, {"object": None}])
@pytest.mark.parametrize("last", [[], [api_error()]])
def test_chunks_as_json_lines_read_as_in_sse(label, last):
    chunks = [chunk for chunk in chat_chunks(completion("Hello there")) if isinstance(chunk, dict)]
    chunks = [{key: chunk[key] for key in chunk if key != "object"} | label for chunk in chunks]
    chunks = [*chunks[:3], *last] if last else chunks
    as_sse = b"".join(map(frame, chunks)) + (b"" if last else b"data: [DONE]\n\n")
    call = read_call(only(json_lines(*chunks)))
    assert call.stream
    assert call.response == read_call(only(as_sse)).response


@pytest.mark.parametrize(
    ("protocol", "values"),
    [
        ("chat", [{"id": "a", "choices": [{"delta": {"content": c}, "message": {"content": "H"}}]} for c in "Hi"]),
        ("gemini", [{"responseId": "a", "candidates": [{"content": {"parts": [{"text": c}]}}]} for c in "Hi"]),
        ("anthropic", [{"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}]),
    ],
)
def test_other_servers_json_lines_are_one_call(protocol, values):
    response = read_call(only(json_lines(*values))).response
    assert (response.protocol, response.items[0].parts[0].text) == (protocol, "Hi")


@pytest.mark.parametrize(
    "row",
    [
        {"id": "a", "type": "GENERATION", "model": "m", "input": {"messages": []}, "output": {"content": "Hi"}},
        {"model": "m", "input": [{"role": "user", "content": "Hi"}], "output": [{"type": "message"}]},
        {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "response": "Hello"},
        {"id": "a", "model": "m", "input": "Hi", "error": {"message": "It failed."}},
        {"question": "Which?", "choices": [{"text": "A"}, {"text": "B"}]},
        {"name": "build", "output": ["a.o"]},
        {"level": "error", "time": 1, "error": "disk full"},
    ],
)
def test_traces_data_sets_and_logs_are_refused(row):
    with pytest.raises(TapdiffError, match="not a HAR"):
        imported(json_lines(row, row, row))


@pytest.mark.parametrize("good", [ANSWER, har_entry()], ids=["bodies", "entries"])
def test_each_bad_line_is_counted_and_the_rest_is_read(good):
    exchanges, notices = imported(json_lines('{"id": "a', good, good, {"note": 1}, good))
    assert len(exchanges) == 3
    assert [notice.partition(":")[0] for notice in notices] == ["FILE, entry 1", "FILE, entry 4"]


def test_a_response_is_not_given_the_request_before_a_bad_line():
    exchanges, _ = imported(json_lines(ASKED, "{oops", ANSWER))
    assert [exchange.gaps for exchange in exchanges] == [["response-body"], ["request-body"]]


def test_padding_goes_but_a_space_that_only_names_have_stays():
    assert only(TEXT.replace("\n", "  \n")).response_body == STREAM
    odd = TEXT.replace("\ndata:", " \ndata:")
    assert only(odd).response_body == odd.encode()


def test_a_bad_line_of_a_stream_is_a_gap():
    (exchange,), notices = imported(json_lines(*EVENTS[:3], "{oops", *EVENTS[4:]))
    assert (exchange.gaps, len(notices)) == (["request-body", "response-body"], 1)
