import os

import pytest
from mitmproxy.test import tflow

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.listener import Listener, Upstream
from tapdiff.tap.recorder.upstream_proxy import UpstreamProxy


@pytest.fixture
def via(monkeypatch):
    """The proxy chosen for a request that is never sent."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def choose(host, upstream=None, **variables):
        listener = Listener(upstream)
        listener.socket.close()
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(own=listener.url))
        flow = tflow.tflow()
        flow.server_conn.state = flow.server_conn.state.CLOSED
        flow.request.scheme, flow.request.host, flow.request.port = "https", host, 443
        UpstreamProxy([listener]).requestheaders(flow)
        return flow.server_conn.via

    return choose


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
def test_each_variable_names_the_proxy(via, name):
    assert via("api.example.test", **{name: "proxy.test:3128"}) == ("http", ("proxy.test", 3128))


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [("a.corp.test", "x.test, .corp.test"), ("a.corp.test", "*.corp.test"), ("10.1.2.3", "10.0.0.0/8"), ("a", "*")],
)
def test_no_proxy_is_honoured(via, host, no_proxy):
    assert via(host, HTTPS_PROXY="proxy.test:3128", NO_PROXY="unrelated.test")
    assert via(host, HTTPS_PROXY="proxy.test:3128", NO_PROXY=no_proxy) is None


def test_the_recorder_does_not_chain_to_itself(via):
    assert via("api.example.test", HTTPS_PROXY="{own}") is None


def test_a_socks_proxy_is_refused_only_where_it_would_be_needed(via):
    assert via("127.0.0.1", Upstream.parse("https://127.0.0.1"), ALL_PROXY="socks5://me:hunter2@proxy.test") is None
    with pytest.raises(TapdiffError, match=r"^ALL_PROXY must be") as refusal:
        via("api.example.test")
    assert "hunter2" not in str(refusal.value)
