import pytest

from tapdiff.tap.client import target_for
from tapdiff.tap.errors import TapdiffError

KEY = "sk-proj-0a1b2c3d4e5f6a7b8c9d"


def headers(url, environ=None, **options):
    return dict(target_for(url, environ={"OPENAI_API_KEY": KEY, **(environ or {})}, **options).headers)


@pytest.mark.parametrize(
    "url", ["https://api.openai.com/v1", "https://API.OpenAI.com:443/v1/", " https://api.openai.com"]
)
def test_the_openai_key_goes_to_openai(url):
    assert headers(url) == {"Authorization": f"Bearer {KEY}"}


@pytest.mark.parametrize(
    "url",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.example.test/v1",
        "https://example.test/api.openai.com",
        "https://example.test#@api.openai.com/v1",
        "https://api.openai.com@example.test/v1",
        "http://127.0.0.1:4000/v1",
    ],
)
def test_the_openai_key_goes_nowhere_else(url):
    assert KEY not in str(headers(url))


@pytest.mark.parametrize(
    ("url", "trusted"),
    [("https://gw.test/other", True), ("http://gw.test/v1", False), ("https://gw.test:444/v1", False)],
)
def test_the_origin_in_openai_base_url_gets_the_key(url, trusted):
    assert bool(headers(url, {"OPENAI_BASE_URL": "https://gw.test/v1"})) is trusted


@pytest.mark.parametrize("url", ["https://gw.test/v1", "https://api.openai.com/v1"])
def test_key_env_names_the_key(url):
    assert headers(url, {"GW_KEY": "other\r\n"}, key_env="GW_KEY") == {"Authorization": "Bearer other"}


def test_a_header_of_the_users_replaces_the_default_key():
    assert headers("https://api.openai.com/v1", headers=["api-key: mine"]) == {"api-key": "mine"}


def test_a_password_in_the_url_becomes_a_header():
    target = target_for("https://me:pw@gw.test/v1?key=hush1234", environ={})
    assert target.headers == (("Authorization", "Basic bWU6cHc="),)
    assert "pw" not in str(target.url("/responses"))
    assert "hush1234" not in f"{target} {target!r}"


@pytest.mark.parametrize(
    ("url", "key", "name"),
    [
        ("https://acme.openai.azure.com/openai/v1", "abc", "api-key"),
        ("https://gw.test/openai?api-version=2025-04-01-preview", "abc", "api-key"),
        ("https://acme.openai.azure.com/openai/v1", "eyJhbGci.eyJhdWQi.c2ln", "Authorization"),
        ("https://gw.test/openai/v1", "abc", "Authorization"),
    ],
)
def test_azure_takes_a_key_in_api_key_and_a_token_as_a_bearer(url, key, name):
    assert list(headers(url, {"KEY": key}, key_env="KEY")) == [name]


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("/v1/", "/responses", "/v1/responses"),
        ("", "/responses", "/responses"),
        ("/a%2Fb/v1?team=x", "/responses/r?stream=true", "/a%2Fb/v1/responses/r?team=x&stream=true"),
        ("/openai", "/chat/completions", "/openai/chat/completions"),
        ("/openai/v1?api-version=V", "/chat/completions", "/openai/v1/chat/completions?api-version=V"),
        ("/openai?api-version=V", "/chat/completions", "/openai/deployments/m/chat/completions?api-version=V"),
        ("/openai/deployments/d?api-version=V", "/responses", "/openai/responses?api-version=V"),
        ("/openai/deployments/d", "/chat/completions", "/openai/deployments/d/chat/completions"),
    ],
)
def test_endpoint_urls(base, path, expected):
    assert target_for(f"https://gw.test{base}", environ={}).url(path, "m") == f"https://gw.test{expected}"


def test_api_version_joins_the_query():
    assert str(target_for("https://gw.test/openai?a=1", api_version="V", environ={})).endswith("?a=1&api-version=V")


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("localhost:4000/v1", {}, "whole http"),
        ("http://gw.test:99999/v1", {}, "whole http"),
        ("http://[hush/v1", {}, "whole http"),
        ("http://gw.test", {"key_env": "UNSET_KEY"}, "UNSET_KEY, which is not set"),
        ("http://gw.test", {"key_env": "sk-hush"}, "not the key itself"),
        ("http://gw.test", {"key_env": "BROKEN"}, "line break"),
        ("http://gw.test", {"headers": ["Bearer hush"]}, "--header 1"),
        ("http://gw.test", {"headers": ["A: b", "X: hush\r\nY: z"]}, "--header 2"),
        ("http://gw.test", {"headers": ["Content-Length: 3"]}, "cannot set"),
        ("http://gw.test", {"key_env": "KEY", "headers": ["authorization: hush"]}, "only one"),
    ],
)
def test_bad_input_is_refused_without_being_quoted(url, options, words):
    with pytest.raises(TapdiffError, match=words) as refusal:
        target_for(url, environ={"KEY": "hush", "BROKEN": "hush\nhush"}, **options)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("base_url", "path", "sent"),
    [
        ("https://api.anthropic.com/v1", "/messages", ("x-api-key", "k")),
        ("https://api.anthropic.com/v1", "/chat/completions", ("Authorization", "Bearer k")),
        ("https://generativelanguage.googleapis.com/v1beta", "/models/g:generateContent", ("x-goog-api-key", "k")),
        ("https://gateway.test/v1", "/messages", ("Authorization", "Bearer k")),
    ],
)
def test_a_key_goes_in_the_header_that_the_vendor_reads(base_url, path, sent):
    target = target_for(base_url, key_env="KEY", environ={"KEY": "k"})
    assert target.headers_for(target.url(path)) == (sent,)
