import random

import pytest

from tapdiff.analysis.compare import canary
from tapdiff.analysis.findings.options import Options, Thresholds
from tapdiff.analysis.metrics import intervals
from tapdiff.tap.errors import TapdiffError
from tests.support.comparing import serious
from tests.support.traffic import (
    api_error,
    capture_of,
    chat_usage,
    completion,
    on_chat,
    on_responses,
    response,
    response_events,
    usage,
)


def population(protocol, count, *, failures=0, ms=800, seed=0):
    rng = random.Random(f"{protocol}{seed}")
    for n in range(count):
        prompt, made = f"{protocol} {seed} question {n}", rng.randrange(40, 60)
        wire = {"total_ms": ms * rng.lognormvariate(0, 0.2), "status": 500 if n < failures else 200}
        if protocol == "chat":
            yield on_chat(prompt, api_error() if n < failures else completion("A", usage=chat_usage(20, made)), wire)
        else:
            reply = api_error() if n < failures else response("A", usage=usage(20, made))
            yield on_responses(prompt, reply, wire, store=False)


def live(chat, responses, **options):
    return canary(capture_of(*chat, *responses), None, Options(**options))


def outcomes(result):
    return {row[0].text: row[-1].text for row in result.tables[0].rows}


def test_equal_populations_pass_with_their_sizes_shown():
    result = live(population("chat", 400, failures=8), population("responses", 50, failures=1))
    assert serious(result) == {}
    assert result.tables[0].rows[0][1].text == "400 and 50"
    assert outcomes(result)["Error rate"] == "no clear change"
    assert outcomes(result)["Cost a call"] == "too few calls"


def test_a_higher_error_rate_fails():
    result = live(population("chat", 400, failures=4), population("responses", 50, failures=8))
    assert serious(result)["error-rate-rose"] == "error"
    assert next(m.values for m in result.measures if m.key == "error_rate") == (0.01, 0.16)


def test_a_difference_too_small_to_print_is_no_clear_change():
    chat = [on_chat(f"a {n}", completion("A"), {"total_ms": 22.1}) for n in range(30)]
    responses = [on_responses(f"b {n}", response("A"), {"total_ms": 22.2}, store=False) for n in range(30)]
    assert outcomes(live(chat, responses))["Total time, median"] == "no clear change"


@pytest.mark.parametrize(
    ("ending", "fails"),
    [("complete", True), ("upstream-closed", True), ("client-closed", False), ("interrupted", False)],
)
def test_streams_that_the_server_ends_early_count_as_errors(ending, fails):
    cut = [on_responses(f"Q{n}", response_events(response("A"))[:-1], {"ending": ending}) for n in range(10)]
    result = live(population("chat", 400), [*population("responses", 40), *cut])
    assert ("error-rate-rose" in serious(result)) is fails


def test_slower_calls_are_a_warning_or_an_error_past_a_threshold():
    def slower(**options):
        return serious(live(population("chat", 100), population("responses", 100, ms=1300), **options))

    assert slower() == {"canary-figure-rose": "warning"}
    assert slower(thresholds=Thresholds(latency=0.2)) == {"canary-figure-rose": "error"}
    assert slower(thresholds=Thresholds(latency=1)) == {}


def test_too_few_calls_is_said_and_is_no_pass():
    result = live(population("chat", 400), population("responses", 9, ms=5000))
    assert serious(result) == {"too-few-calls": "error"}
    assert set(outcomes(result).values()) == {"too few calls"}


def test_two_captures_with_no_common_prompts():
    result = canary(capture_of(*population("chat", 60)), capture_of(*population("chat", 60, seed=1)), Options())
    assert result.passed
    assert result.pairs == []


def test_one_capture_on_one_protocol_is_refused():
    with pytest.raises(TapdiffError, match="compares its two protocols, but in-memory has calls on Chat"):
        live(population("chat", 5), [])


def test_intervals_match_published_values():
    # Worked examples of Newcombe, Statistics in Medicine 17 (1998).
    assert intervals.of_share(81, 263)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    change = intervals.difference(intervals.of_share(48, 80), intervals.of_share(56, 70))
    assert change[1:] == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("estimate", [intervals.of_mean, intervals.of_median])
def test_an_interval_holds_the_truth_about_19_times_in_20(estimate):
    rng = random.Random(1)
    found = [estimate([rng.gauss(10, 2) for _ in range(60)]) for _ in range(600)]
    assert 0.92 < sum(low <= 10 <= high for _, low, high in found) / len(found) < 0.99


def test_the_figures_have_the_error_rate_that_fails_the_run():
    result = live(population("chat", 100), population("responses", 100, failures=30))
    assert "error-rate-rose" in serious(result)
    assert [measure.values for measure in result.measures if measure.key == "error_rate"] == [(0, 0.3)]


def test_a_certain_rise_that_the_printed_figures_do_not_show_is_not_called_higher():
    def run(sizes):
        return capture_of(*(on_chat(f"Q{n}", completion("A", usage=chat_usage(size))) for n, size in enumerate(sizes)))

    result = canary(run([22] * 60), run([22, 22, 23] * 20), Options())
    assert outcomes(result)["Input tokens per call"] == "no clear change"
