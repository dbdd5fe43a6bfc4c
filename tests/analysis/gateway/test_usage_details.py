import pytest

from tests.analysis.gateway.sides import HELLO, chat, only, responses, serious, through
from tests.support.traffic import chat_chunks, chat_usage, completion, response, usage


def counting(cached=0, *, streamed=False, **details):
    counts = chat_usage(cached=cached)
    counts |= {key: counts.get(key, {}) | value if isinstance(value, dict) else value for key, value in details.items()}
    whole = completion(HELLO, usage=counts)
    return chat(reply=chat_chunks(whole), stream_options={"include_usage": True}) if streamed else chat(reply=whole)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("prompt_tokens_details", "audio_tokens"),
        ("completion_tokens_details", "rejected_prediction_tokens"),
        ("vendor", "vision_tokens"),
    ],
)
def test_a_count_that_is_lost_altered_or_invented(group, name, streamed):
    none, zero, three = (counting(streamed=streamed, **{group: {name: n}}) for n in (None, 0, 3))
    assert f"usage.{group}.{name} (3)" in only(through(none, three), "gateway-lost-usage")
    assert "from 3 to 0" in only(through(zero, three), "gateway-changed-usage")
    assert name in only(through(three, none), "gateway-invented-usage", "warning")
    assert serious(through(none, zero)) == serious(through(three, three)) == []


def test_a_price_matters_and_a_time_does_not():
    assert "usage.cost" in only(through(counting(), counting(cost=0.2)), "gateway-lost-usage", "warning")
    assert serious(through(counting(cost=0.2), counting(queue_time=0.2))) == []


def test_details_cross_a_translation_under_its_names():
    upstream, kept = counting(prompt_tokens_details={"audio_tokens": 3}), usage()
    kept["input_tokens_details"]["audio_tokens"] = 3
    assert serious(through(responses(reply=response(HELLO, usage=kept)), upstream)) == []
    assert "no equivalent" in only(through(responses(), upstream), "gateway-lost-usage", "warning")


def test_a_providers_own_name_for_a_main_count():
    upstream = counting(None, prompt_cache_hit_tokens=8, prompt_cache_miss_tokens=12)
    assert serious(through(counting(8, completion_tokens_details={"text_tokens": 5}), upstream)) == []
    assert "prompt_cache_hit_tokens" in only(through(counting(None), upstream), "gateway-lost-usage")


def test_sums_that_were_wrong_upstream_are_not_the_gateways():
    at_client, at_upstream = (counts | {"total_tokens": 90} for counts in (usage(), chat_usage()))
    del at_upstream["completion_tokens_details"]
    assert through(
        responses(reply=response(HELLO, usage=at_client)), chat(reply=completion(HELLO, usage=at_upstream))
    ).passed
