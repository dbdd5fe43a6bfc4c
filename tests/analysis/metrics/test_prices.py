import random

import genai_prices
import pytest
from genai_prices import data_snapshot

from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics import prices
from tapdiff.analysis.metrics.prices import cost
from tapdiff.tap.protocols.read import read_call
from tests.support.traffic import chat_chunks, chat_usage, completion, on_chat, on_responses, response, usage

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


def listed_price(model, tier=None, **counts):
    context = {"service_tier": tier} if tier else None
    return float(genai_prices.calc_price(genai_prices.Usage(**counts), model, price_context=context).total_price)


@pytest.mark.parametrize(
    ("asked", "served", "priced"),
    [(None, "priority", "priority"), ("priority", "default", None), ("flex", None, "flex")],
)
@pytest.mark.parametrize("form", ["chat", "chat stream", "responses"])
def test_the_tier_that_served_the_call_sets_its_price(form, asked, served, priced):
    fields = {"model": "gpt-5"} | ({"service_tier": served} if served else {})
    request = {"model": "gpt-5", "service_tier": asked}
    if form == "responses":
        made = on_responses("Hi", response("A", usage=usage(1000, 200), **fields), **request)
    else:
        answer = completion("A", usage=chat_usage(1000, 200), **fields)
        chunks = [chunk if chunk == "[DONE]" else chunk | fields for chunk in chat_chunks(answer)]
        made = on_chat("Hi", answer if form == "chat" else chunks, **request)
    prices = {
        tier: listed_price("gpt-5", tier, input_tokens=1000, output_tokens=200) for tier in (None, "priority", "flex")
    }
    assert len(set(prices.values())) == 3
    assert cost(read_call(made), {}) == prices[priced]


def with_audio(audio_in, audio_out, cached=0):
    counts = chat_usage(100_000, 10_000, cached=cached)
    counts["prompt_tokens_details"]["audio_tokens"] = audio_in
    counts["completion_tokens_details"]["audio_tokens"] = audio_out
    return cost(call("gpt-audio", counts), {})


def test_audio_tokens_have_their_own_price():
    counts = {"input_tokens": 100_000, "output_tokens": 10_000}
    expected = listed_price("gpt-audio", input_audio_tokens=90_000, output_audio_tokens=9_000, **counts)
    assert with_audio(90_000, 9_000) == expected > 5 * listed_price("gpt-audio", **counts)


@pytest.mark.parametrize("counts", [(90_000, 0, 50_000), (10, 0, 50_000), (10**9, 10**9, 10**9), (-1, "many", 0)])
def test_counts_that_overlap_or_make_no_sense_still_get_a_price(counts):
    assert 0 < with_audio(*counts) <= with_audio(100_000, 10_000)


def test_a_routers_path_names_the_provider():
    model, url = "openai/gpt-oss-120b", "https://router.huggingface.co/together/v1/chat/completions"
    routed = read_call(
        on_chat("Hi", completion("A", model=model, usage=chat_usage(1000, 200)), {"url": url}, model=model)
    )
    tokens = genai_prices.Usage(input_tokens=1000, output_tokens=200)
    assert cost(routed, {}) == float(genai_prices.calc_price(tokens, model, provider_api_url=url).total_price) > 0


@pytest.mark.parametrize(
    "model", ["gpt-oss-20b", "openai/gpt-oss-120b", "gpt-oss:20b", "deepseek-r1", "mistral-small", "claude-tuned:8b"]
)
def test_a_model_that_may_run_locally_has_no_price(model):
    assert cost(call(model), {}) is None


def test_a_local_model_under_a_paid_models_name_has_no_price():
    def answered(wire=None, **fields):
        return cost(read_call(on_chat("Hi", completion("A", **fields), wire, model="gpt-4o")), {})

    assert answered(model="gpt-4o") > 0
    assert answered(model="llama3:8b") is None
    assert answered(model="gpt-4o", system_fingerprint="fp_ollama") is None
    assert answered({"response_headers": [("Server", "llama.cpp")]}, model="gpt-4o") is None


def test_an_open_model_is_priced_where_its_prefix_names_a_paid_host():
    assert cost(call("groq/openai/gpt-oss-20b"), {}) > 0


def test_a_cache_write_for_an_hour_costs_more():
    def written(for_an_hour):
        counts = chat_usage(1000, 200) | {"cache_creation": {"ephemeral_1h_input_tokens": for_an_hour}}
        counts["prompt_tokens_details"]["cache_write_tokens"] = 800
        return cost(call("claude-sonnet-4-5", counts), {})

    tokens = {"input_tokens": 1000, "output_tokens": 200, "cache_write_tokens": 800}
    assert written(800) == listed_price("claude-sonnet-4-5", cache_write_1h_tokens=800, **tokens) > written(0)


def test_the_rates_give_what_the_library_calculates():
    chance = random.Random(0)
    listings = [
        prices._Listing(provider.id, model.id)
        for provider in data_snapshot.get_snapshot().providers
        for model in provider.models
        if "TieredPrices" in repr(model.prices) or chance.random() < 0.05
    ]
    listings = [listing for listing in listings if prices._look_up(listing.model, provider_id=listing.provider)]
    assert len(listings) > 50
    for listing in listings:
        tier = chance.choice([None, "flex", "priority"])
        starts = prices._band_starts(listing, 497_000, tier)
        for inputs in {1, 3_000_000, *starts, *(start - 1 for start in starts if start)}:
            cached = chance.randint(0, inputs)
            written = chance.randint(0, inputs - cached)
            tokens = prices._Tokens(inputs, chance.randint(0, 9999), cached, written, chance.randint(0, written))
            expected = prices._calculation(listing, tokens, 497_000, tier).total_price
            assert prices._listed_cost(listing, tokens, 497_000, tier) == pytest.approx(float(expected), 1e-12, 1e-18)
