import socket

import pytest

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.listener import Listener, Upstream
from tests.support.origin import unused_port


@pytest.mark.parametrize(
    ("given", "base_url"),
    [
        ("https://API.example.test:443/v1/", "https://api.example.test/v1"),
        ("http://[::1]:4000/openai/v1", "http://[::1]:4000/openai/v1"),
        ("http://my_gateway", "http://my_gateway"),
    ],
)
def test_a_base_url_keeps_its_path(given, base_url):
    assert Upstream.parse(given).base_url == base_url


@pytest.mark.parametrize("given", ["", "localhost:4000", "ftp://a/v1", "http://a:99999", "http://a b/", "http://a?k=1"])
def test_what_is_no_base_url_is_refused(given):
    with pytest.raises(TapdiffError):
        Upstream.parse(given)


def test_a_listener_cannot_be_its_own_upstream():
    with unused_port() as free:
        port = free.getsockname()[1]
    with pytest.raises(TapdiffError, match="the recorder itself"):
        Listener(Upstream.parse(f"http://localhost:{port}/v1"), port=port)


def test_a_small_write_to_a_client_is_not_held_back():
    listener = Listener(None)
    with listener.socket, socket.create_connection((listener.host, listener.port)), listener.socket.accept()[0] as link:
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
