import os

import pytest

from tapdiff.record.plan import parse_size
from tapdiff.record.settings import base_url_settings
from tapdiff.tap.recorder.listener import Listener, Upstream


@pytest.fixture
def settings(monkeypatch):
    listener = Listener(Upstream.parse("https://team.example.test/openai/v1"))
    listener.socket.close()

    def given(**variables):
        monkeypatch.setattr(os, "environ", variables)
        found = base_url_settings(listener)
        return {name: value.replace(f"http://127.0.0.1:{listener.port}", "LISTENER") for name, value in found.items()}

    return given


def test_a_plain_environment_gets_the_base_url_under_both_names(settings):
    assert settings() == {"OPENAI_BASE_URL": "LISTENER/openai/v1", "OPENAI_API_BASE": "LISTENER/openai/v1"}


def test_a_variable_that_would_overrule_the_base_url_follows_it(settings):
    assert settings(OPENAI_API_BASE="https://team.example.test/openai/v1")["OPENAI_API_BASE"] == "LISTENER/openai/v1"


def test_an_azure_endpoint_follows_only_if_it_is_the_upstream(settings):
    assert settings(AZURE_OPENAI_ENDPOINT="https://team.example.test/")["AZURE_OPENAI_ENDPOINT"] == "LISTENER/"
    assert "AZURE_OPENAI_ENDPOINT" not in settings(AZURE_OPENAI_ENDPOINT="https://team.example.test.other.test")


def test_the_listener_is_not_reached_through_a_corporate_proxy(settings):
    assert settings(HTTP_PROXY="http://proxy.test", NO_PROXY=".corp.test")["no_proxy"] == ".corp.test,127.0.0.1"


@pytest.mark.parametrize(("text", "size"), [("500", 500), ("1.5 MB", 1_500_000), ("2GiB", 2 << 30), ("10k", 10_000)])
def test_sizes(text, size):
    assert parse_size(text) == size
