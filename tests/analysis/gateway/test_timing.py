import pytest

from tapdiff.tap.errors import TapdiffError
from tests.analysis.gateway.sides import HELLO, during, only, responses, serious, through
from tests.support.traffic import response, response_events

EVENTS = response_events(response(HELLO * 6))


def streamed(first_ms, gap_ms):
    times = [first_ms + gap_ms * n for n in range(len(EVENTS))]
    wire = {"piece_times_us": [1000 * time for time in times], "headers_ms": first_ms, "total_ms": times[-1]}
    return responses(reply=EVENTS, wire=wire)


def test_buffering():
    assert "buffered" in only(through(streamed(2700, 0), streamed(100, 100)), "gateway-buffered-stream", "warning")


def test_a_steady_delay_is_measured_but_is_no_buffering():
    result = through(streamed(700, 100), streamed(100, 100))
    assert serious(result) == []
    assert [(row[0].text, row[2].value) for row in result.tables[1].rows] == [("First token", 600), ("Whole call", 600)]


def test_a_stream_that_the_upstream_sent_at_once_is_not_the_gateways_doing():
    assert serious(through(streamed(2710, 0), streamed(2700, 0))) == []


def test_buffering_from_a_har_files_wait_and_receive():
    def timed(headers_ms, total_ms):
        wire = {"piece_sizes": [], "piece_times_us": [], "headers_ms": headers_ms, "total_ms": total_ms}
        return responses(reply=EVENTS, wire=wire)

    only(through(timed(3000, 3004), timed(100, 2990)), "gateway-buffered-stream", "warning")
    healthy = through(timed(110, 3000), timed(100, 2990))
    assert serious(healthy) == []
    assert [row[0].text for row in healthy.tables[1].rows] == ["Whole call"]  # the first token's time is unknown


def test_a_slow_gateway():
    result = through(responses(wire={"total_ms": 3400}), responses(wire={"total_ms": 400}))
    assert "3.00 s" in only(result, "gateway-slow", "warning")


def test_swapped_sides_are_refused():
    with pytest.raises(TapdiffError, match="client side first"):
        through(responses(wire=during(0.01, 380)), responses(wire=during(0, 400)))


def test_no_times_is_no_pass():
    result = through(responses(wire={"total_ms": None}), responses())
    assert any("delay" in sentence for sentence in result.not_checked)
