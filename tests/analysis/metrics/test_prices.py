import genai_prices
import pytest

from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.prices import cost
from tapdiff.tap.protocols.read import read_call
from tests.support.traffic import chat_usage, completion, on_chat

USAGE = chat_usage(1000, 200, cached=400)


def call(model, usage=USAGE):
    return read_call(on_chat("Hi", completion("A", model=model, usage=usage), model=model))


@pytest.mark.parametrize("model", ["gpt-4o-mini", "gpt-4o-mini-2024-07-18", "openai/gpt-4o-mini"])
def test_a_listed_model_is_priced_behind_any_gateway(model):
    tokens = genai_prices.Usage(input_tokens=1000, cache_read_tokens=400, output_tokens=200)
    assert cost(call(model), {}) == float(genai_prices.calc_price(tokens, "gpt-4o-mini").total_price) > 0


def test_an_unknown_price_or_usage_is_not_free():
    assert cost(call("in-house"), {}) is None
    assert cost(call("gpt-4o-mini", usage=None), {}) is None


def test_the_teams_own_price_comes_first():
    prices = {"gpt-*": Price(input=10, cached=1, output=100)}
    assert cost(call("gpt-4o-mini"), prices) == pytest.approx((600 * 10 + 400 * 1 + 200 * 100) / 1e6)


def test_reasoning_that_is_counted_apart_is_paid_for():
    apart = chat_usage(0, 10, reasoning=90) | {"total_tokens": 100}
    assert cost(call("x", apart), {"x": Price(input=0, output=1)}) == pytest.approx(100 / 1e6)
