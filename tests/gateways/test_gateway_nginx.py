"""`gateway` on the real nginx. The model is scripted."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.gateways.both_sides import BothSides, fields, finding, gateway_report, scripted_provider, serious
from tests.support import traffic


@pytest.fixture(scope="module")
def through(start_nginx):
    with scripted_provider() as provider:
        sides = BothSides(provider.base_url)
        urls = start_nginx(sides.behind)
        yield lambda capture, setup: sides.recorded(capture, getattr(urls, setup))


def test_a_healthy_nginx_passes(through, tmp_path):
    with through(tmp_path, "healthy") as client, ThreadPoolExecutor(8) as pool:
        list(client.responses.create(model=traffic.MODEL, input="Tell me slowly.", stream=True, metadata={"a": "b"}))
        ask = {"model": traffic.MODEL, "messages": [traffic.user("Hello.")], "seed": 7}
        list(pool.map(lambda _: client.chat.completions.create(**ask), range(8)))
    report = gateway_report(tmp_path)
    assert serious(report) == set()
    assert len(report["pairs"]) == 9
    assert fields(report, "Kept") == {row["Field"] for row in report["tables"]["fates"]} >= {"metadata", "seed"}


@pytest.mark.parametrize("setup", ["bare", "gzip"])
def test_buffering_is_laid_at_the_gateway(through, tmp_path, setup):
    with through(tmp_path, setup) as client:
        list(client.chat.completions.create(model="m", messages=[traffic.user("Tell me slowly.")], stream=True))
    assert serious(gateway_report(tmp_path)) == {"gateway-buffered-stream"}


def test_a_404_is_attributed_to_the_side_that_made_it(through, tmp_path):
    with through(tmp_path, "chat_only") as client:
        client.chat.completions.create(model=traffic.MODEL, messages=[traffic.user("Hello.")])
        with pytest.raises(openai.NotFoundError):
            client.responses.create(model=traffic.MODEL, input="Hello.")
        with pytest.raises(openai.NotFoundError):
            client.chat.completions.create(model="retired", messages=[traffic.user("Are you there?")])
    report = gateway_report(tmp_path)
    assert serious(report) == {"gateway-refused-call", "upstream-failed"}
    assert "POST /v1/responses got HTTP 404" in finding(report, "gateway-refused-call")["message"]
    assert "HTTP 404 (model_not_found)" in finding(report, "upstream-failed")["message"]
