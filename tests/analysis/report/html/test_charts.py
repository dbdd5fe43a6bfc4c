import pytest

from tapdiff.analysis.report.html.charts import distributions, token_bars
from tests.support import traffic as t
from tests.support.pages import checked


def taking(folder, times):
    return checked(folder, *(t.on_chat(f"{n}?", t.completion("."), {"total_ms": ms}) for n, ms in enumerate(times)))


@pytest.mark.parametrize(
    ("times", "logarithmic"),
    [([0.2], False), ([100.0, 100.0], False), ([120.0, 480.0, 1000.0], False), ([0.5, 20.0, 30.0, 100_000.0], True)],
)
def test_every_call_is_in_a_bin_within_the_plot(tmp_path, times, logarithmic):
    (chart,) = distributions(taking(tmp_path, times))
    (histogram,) = chart.histograms
    assert (chart.logarithmic, sum(one.count for one in histogram.bins)) == (logarithmic, len(times))
    assert all(0 <= one.start <= 1 - one.width + 1e-9 for one in histogram.bins)
    assert [chart.ticks[0][1], chart.ticks[-1][1]] == pytest.approx([0, 1])


def test_a_percentile_stands_at_its_time(tmp_path):
    (chart,) = distributions(taking(tmp_path, [100.0, 200.0, 390.0]))
    assert chart.histograms[0].percentiles[0] == ("p50", "200 ms", dict(chart.ticks)["200 ms"])


def test_token_bars_share_one_scale(tmp_path):
    bars = token_bars(checked(tmp_path, t.on_chat("?", t.completion(".", usage=t.chat_usage(100, 25, cached=50)))))
    assert {kind: bar.length for kind, (bar,) in bars.items()} == {
        "Input": 1,
        "Cached": 0.5,
        "Output": 0.25,
        "Reasoning": 0,
    }


def test_what_was_not_reported_has_no_chart(tmp_path):
    result = checked(tmp_path, t.on_chat("?", t.completion(".", usage=None), {"total_ms": None}))
    assert (token_bars(result), list(distributions(result))) == ({}, [])
