import pytest

from tapdiff.tap.recorder.model_apis import Host, ModelApis, key_variables, suggests_model

CALL = b'{"model": "m", "messages": []}'


@pytest.mark.parametrize(
    ("host", "matches", "misses"),
    [
        ("api.example.test", ("API.example.test", 443), ("api.example.test.other.test", 443)),
        ("api.example.test", ("api.example.test", 8443), ("myapi.example.test", 443)),
        ("*.example.test", ("a.b.example.test", 443), ("badexample.test", 443)),
        ("https://localhost:4000/v1", ("localhost", 4000), ("localhost", 40001)),
    ],
)
def test_a_host_matches_itself_alone(host, matches, misses):
    assert Host.parse(host).matches(*matches)
    assert not Host.parse(host).matches(*misses)


def test_a_name_suggests_a_model_by_whole_words():
    models = ["eu.api.openai.com", "team.openai.azure.com", "llm-gateway.corp.test", "ai.corp.test", "vllm2.lan"]
    others = ["mail.corp.test", "api.stripe.com", "openaipublic.blob.core.windows.net", "localhost", "air.test"]
    assert list(filter(suggests_model, models + others)) == models


def test_the_environment_names_base_urls():
    urls = {"OPENAI_BASE_URL": "https://a.test/v1/", "MY_LLM_URL": "http://b.test:81", "OLLAMA_HOST": "http://[bad"}
    apis = ModelApis(environment=urls | {"AZURE_AI_SEARCH_ENDPOINT": "https://c.test", "MODEL_URL": "https://c.test"})
    assert [apis.is_named(*host) for host in [("a.test", 443), ("b.test", 81), ("c.test", 443)]] == [True, True, False]
    assert [apis.owns("GET", f"https://a.test{path}", b"") for path in ("/v1/models", "/v10/x")] == [True, False]


@pytest.mark.parametrize(
    ("call", "beside", "owned"),
    [
        ("/v1/chat/completions", "/v1/files", True),
        ("/v1/messages", "/v1/models", True),
        ("/v1/chat/completions", "/health", False),
        ("/openai/deployments/prod/chat/completions?api-version=1", "/openai/files", True),
        ("/chat/completions", "/users", False),
    ],
)
def test_a_model_call_shows_where_its_api_is(call, beside, owned):
    apis = ModelApis()
    assert not apis.owns("GET", f"http://a.test{beside}", b"")
    assert apis.owns("POST", f"http://a.test{call}", CALL)
    assert apis.owns("GET", f"http://a.test{beside}", b"") == owned
    assert not apis.owns("GET", f"http://a.test:81{beside}", b"")


def test_a_path_alone_does_not_make_a_model_api():
    apis = ModelApis()
    assert apis.owns("POST", "http://a.test/embeddings", b'{"model": "e", "input": "x"}')
    assert apis.owns("POST", "http://a.test/v1/audio/transcriptions", b'Content-Disposition: form-data; name="model"')
    assert not apis.owns("POST", "http://a.test/v1/messages", b'{"messages": [{"to": "Pat"}]}')
    assert apis.owns("POST", "http://a.test/v1beta/models/m:streamGenerateContent", b'{"contents": []}')
    assert apis.owns("GET", "http://a.test/v1beta/files", b"")
    assert not apis.owns("POST", "http://a.test/surveys/7/responses", b'{"stars": 5}')


def test_no_proxy_keeps_the_entries_that_hide_no_model():
    apis = ModelApis(environment={"OPENAI_BASE_URL": "https://gateway.team.test/v1"})
    hiding = ["*", "localhost", "127.0.0.1:4000", "127.0.0.0/8", "::1", ".team.test", "*.azure.com", "llm.corp.test"]
    harmless = [".corp.test", "10.0.0.0/8", "db", "other.team.test"]
    assert list(filter(apis.hidden_by, hiding + harmless)) == hiding
    assert list(filter(ModelApis(["a.corp.test"]).hidden_by, hiding + harmless)) == ["*", ".corp.test"]


def test_only_the_keys_of_model_apis_are_picked():
    keys = ["OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY_PROD"]
    others = ["STRIPE_API_KEY", "GITHUB_TOKEN", "OPENAI_API_KEY_FILE", "OPENAI_MAX_TOKENS", "OPENAI_ORG_ID"]
    assert key_variables(dict.fromkeys(keys + others, "value") | {"LLM_MAX_TOKEN": "400"}) == keys
