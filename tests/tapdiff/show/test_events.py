from tapdiff.analysis.findings.finding import Evidence, Finding, Hit
from tapdiff.show.events import timeline
from tapdiff.tap.protocols.read import read_call_and_events
from tests.support.screen import squeezed
from tests.support.traffic import (
    chat_call,
    chat_chunks,
    completion,
    exchange,
    on_chat,
    on_responses,
    response,
    response_events,
)
from tests.support.views import text_of

EVENTS = response_events(response("It has shipped today"))


def rows(exchange, fault_at=(), full=False):
    call, events = read_call_and_events(exchange)
    hits = [Hit("Wrong.", (Evidence(call, "event", event=position),)) for position in fault_at]
    findings = [Finding("a-rule", "error", "server", "Wrong.", "", "", [hit]) for hit in hits]
    return squeezed(text_of(timeline(call, call.stream, events, findings, None, full=full)))[3:]


def untimed(events):
    return on_responses("Hello", events, {"piece_times_us": []})


def test_a_run_of_deltas_is_one_row():
    lines = rows(on_responses("Hello", EVENTS))
    assert len(lines) == 9
    assert lines[4] == '4-8 180 ms ··········███·██···· response.output_text.delta x5 "It has shipped today"'


def test_a_buffered_stream_has_all_its_marks_in_one_place():
    lines = rows(on_responses("Hello", EVENTS, {"piece_times_us": [900_000] * len(EVENTS)}))
    assert {line.split()[3] for line in lines} == {"·" * 19 + "█"}


def test_a_finding_stands_at_its_event_even_inside_a_run():
    lines = rows(untimed(EVENTS), fault_at=[6, None, 99])
    assert lines[4:8] == [
        '4-5 response.output_text.delta x2 "It has s"',
        '6 response.output_text.delta "hipp"',
        "^ error a-rule Wrong.",
        '7-8 response.output_text.delta x2 "ed today"',
    ]
    assert lines[-2:] == ["error a-rule Wrong."] * 2


def test_parallel_tool_calls_on_chat_stay_apart():
    chunks = chat_chunks(completion(None, chat_call("a", "[1,2,3]"), chat_call("b", "[4,5,6]")))
    text = "\n".join(rows(on_chat("Hello", chunks)))
    assert text.index('"[1,2,3]"') < text.index('"[4,5,6]"')


def test_full_gives_every_event_and_its_data():
    lines = rows(untimed([*EVENTS, "not json"]), full=True)
    assert len(lines) == 2 * (len(EVENTS) + 1)
    assert lines[-1] == "│ not json"


def test_the_text_of_a_messages_stream_is_shown():
    events = [
        {"type": "message_start", "message": {"type": "message", "role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "It has "}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "shipped"}},
    ]
    lines = rows(exchange("/messages", {"model": "m", "max_tokens": 9, "messages": [], "stream": True}, events))
    assert lines[-1].endswith('text_delta x2 "It has shipped"')


def test_the_text_of_a_gemini_stream_is_shown():
    chunk = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Shipped", "thoughtSignature": "QQ=="}]}}]}
    lines = rows(exchange("/models/m:streamGenerateContent?alt=sse", {"contents": []}, [chunk]))
    assert lines[-1].endswith(' "Shipped"')
