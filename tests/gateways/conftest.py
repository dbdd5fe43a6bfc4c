"""Real gateways, each running until the end of the module that asked for it. `make test-gateways` runs these tests.

GATEWAYS names those to test, such as "litellm nginx". A test that needs another one's fixture is left out.
"""

import os
from contextlib import ExitStack

import pytest

from tests.gateways import servers

FIXTURES = {"litellm": "start_litellm", "nginx": "start_nginx", "llama-server": "llama_server"}


def pytest_collection_modifyitems(config, items):
    chosen = os.environ.get("GATEWAYS", "").split() or FIXTURES
    absent = {fixture for name, fixture in FIXTURES.items() if name not in chosen}
    config.hook.pytest_deselected(items=[item for item in items if absent & set(item.fixturenames)])
    items[:] = [item for item in items if not absent & set(item.fixturenames)]


@pytest.fixture(scope="module")
def start_litellm(tmp_path_factory):
    """`start_litellm(upstream_base_url, model)` gives LiteLLM's base URL. `servers` has its models and its key."""
    with ExitStack() as stack:
        yield lambda *route: stack.enter_context(servers.litellm(tmp_path_factory.mktemp("litellm"), *route))


@pytest.fixture(scope="module")
def start_nginx(tmp_path_factory):
    """`start_nginx(upstream_base_url)` gives a `servers.Nginx`."""
    with ExitStack() as stack:
        yield lambda upstream: stack.enter_context(servers.nginx(tmp_path_factory.mktemp("nginx"), upstream))


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    """Its base URL."""
    with servers.llama_server(tmp_path_factory.mktemp("llama-server")) as url:
        yield url
