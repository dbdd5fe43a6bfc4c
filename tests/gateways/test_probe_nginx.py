"""`probe` on the real nginx. The model is scripted."""

import pytest

from tests.support.probed_server import ProbedServer
from tests.support.probing import findings, probe, states, unusual


@pytest.fixture(scope="module")
def nginx(start_nginx):
    with ProbedServer(pace=0.04) as upstream:
        yield start_nginx(upstream.base_url)


def test_a_healthy_nginx_passes_every_probe(nginx, tmp_path):
    result = probe(nginx.healthy, tmp_path)
    assert (findings(result), unusual(result), unusual(result, "Chat")) == ([], {}, {})


@pytest.mark.parametrize("configuration", ["bare", "gzip"])
def test_a_buffered_stream(nginx, tmp_path, configuration):
    result = probe(getattr(nginx, configuration), tmp_path, "streaming")
    assert findings(result) == [("warning", "stream-buffered")]
    assert states(result, "Chat")["streaming"] == "works, with a warning"


def test_a_location_for_chat_alone(nginx, tmp_path):
    result = probe(nginx.chat_only, tmp_path, "instructions")
    assert findings(result) == [("error", "route-missing")]
    assert (states(result), unusual(result, "Chat")) == ({"routes": "rejected", "instructions": "skipped"}, {})


def test_a_base_url_without_its_version(nginx, tmp_path):
    result = probe(nginx.healthy.removesuffix("/v1"), tmp_path)
    assert findings(result) == [("error", "wrong-base-url")]
    assert f"{nginx.healthy} works" in result.findings[0].message
