import base64
import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.protocols.read import read_call_and_events
from tapdiff.tap.redact import redact
from tapdiff.tap.redact.marks import digest_mark
from tests.support import traffic

KEY = "made-up-9f3c1b7e55d04a"
KEY_MARK = digest_mark(KEY)
BEARER = [("Authorization", f"Bearer {KEY}")]
MCP = {"type": "mcp", "server_label": "shop", "authorization": KEY, "headers": {"X-Shop": "pin", "Accept": "*/*"}}


def redacted(patterns=(), **fields):
    for side in ("request_body", "response_body"):
        if isinstance(fields.get(side), dict):
            fields[side] = json.dumps(fields[side]).encode()
    clean = redact(Exchange(**{"id": "a", "order": 0, "method": "POST", "url": "http://h/v1"} | fields), patterns)
    assert KEY.encode() not in msgspec.msgpack.encode(clean)
    assert redact(clean, patterns) == clean
    return clean


@pytest.mark.parametrize(
    "name",
    [
        "api-key",
        "X-Api-Key",
        "x-goog-api-key",
        "Proxy-Authorization",
        "X-Amz-Security-Token",
        "Helicone-Auth",
        "cf-aig-authorization",
        "Ocp-Apim-Subscription-Key",
        "x-portkey-virtual-key",
        "CF-Access-Client-Secret",
        "x-litellm-api-key",
        "x-bf-vk",
        "apikey",
        "x-github-pat",
        "x-api-key-v2",
        "x-access-code",
    ],
)
def test_credential_headers_are_replaced_and_marked(name):
    clean = redacted(request_headers=[(name, KEY)])
    assert clean.request_headers == [(name, "REDACTED")]
    assert clean.redacted == [f"request_headers.{name.lower()}"]


def test_innocent_headers_stay():
    headers = [
        ("x-ratelimit-remaining-tokens", "1999"),
        ("Idempotency-Key", "stainless-retry-1"),
        ("WWW-Authenticate", 'Bearer realm="api"'),
        ("Access-Control-Allow-Credentials", "true"),
        ("x-litellm-key-spend", "0.25"),
        ("Authorization", "Bearer "),
    ]
    clean = redacted(response_headers=headers)
    assert (clean.response_headers, clean.redacted) == (headers, [])


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("Authorization", f"Bearer {KEY}", "Bearer REDACTED"),
        ("Cookie", f"a=1; sid={KEY}", "a=REDACTED; sid=REDACTED"),
        ("Set-Cookie", f"a=1; Path=/, sid={KEY}; Secure", "a=REDACTED"),
        ("X-Forwarded-Cookie", f"sid={KEY}", "sid=REDACTED"),
        ("llm_provider-set-cookie", f"sid={KEY}; Secure", "sid=REDACTED"),
        ("x-upstream", f"Bearer {KEY}", "Bearer REDACTED"),
        ("x-amzn-oidc-data", f"eyJhbGci.eyJzdWIi.{KEY}", "REDACTED"),
        ("Location", f"/next?page=2&access_token={KEY}", "/next?page=2&access_token=REDACTED"),
        ("Sec-WebSocket-Protocol", f"x, openai-insecure-api-key.{KEY}", "x, openai-insecure-api-key.REDACTED"),
        ("x-portkey-config", f'{{"provider":"a","api_key":"{KEY}"}}', '{"provider":"a","api_key":"REDACTED"}'),
    ],
)
def test_headers_keep_what_is_not_secret(name, value, stored):
    assert redacted(request_headers=[(name, value)]).request_headers == [(name, stored)]


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        (f"http://me:{KEY}@h/v1?api-version=1&key={KEY}", "http://me:REDACTED@h/v1?api-version=1&key=REDACTED"),
        (f"http://{KEY}@h/v1", "http://REDACTED@h/v1"),
        (f"http://{KEY}:@h/v1", "http://REDACTED:@h/v1"),
        ("http://h/models/@cf/llama?max_tokens=5", "http://h/models/@cf/llama?max_tokens=5"),
    ],
)
def test_urls(url, stored):
    assert redacted(url=url).url == stored


def test_mcp_credentials_go_from_the_request_and_from_an_echo_without_a_request():
    stored = MCP | {"authorization": "REDACTED", "headers": {"X-Shop": digest_mark("pin"), "Accept": "*/*"}}
    assert json.loads(redacted(request_body={"tools": [MCP]}).request_body) == {"tools": [stored]}
    event = f"event: response.created\ndata: {json.dumps({'response': {'tools': [MCP]}})}\n\n".encode()
    assert json.loads(redacted(response_body=event).response_body.split(b"data:")[1])["response"]["tools"] == [stored]


@pytest.mark.parametrize(
    "body",
    [
        {"model": "m", "api_key": KEY},
        {"byok": {"bedrock": [{"secretAccessKey": KEY}]}},
        {"hf_token": KEY},
        {"metadata": {"github_token": KEY}},
        {"mcp_servers": [{"type": "url", "url": f"https://h/mcp?key={KEY}"}]},
        {"api_keys": {"openai": KEY}},
        {"messages": [{"content": [{"image_url": {"url": f"https://h/a.png?sv=1&sig={KEY}"}}]}]},
        {"input": [{"content": [{"file_url": f"https://me:{KEY}@h/a.pdf"}]}]},
        {"extra_headers": {"Authorization": f"Bearer {KEY}"}},
        {"input": [{"type": "additional_tools", "tools": [MCP]}]},
        {"tools": [{"type": "mcp", "server_url": f"https://h/mcp?token={KEY}"}]},
        {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": KEY}}}]},
        {"network_policy": {"domain_secrets": [{"name": "A", "value": KEY}]}},
        f'{{"model": "m", "api_key": "{KEY}'.encode(),
        f"grant_type=client_credentials&client_secret={KEY}".encode(),
    ],
)
def test_secrets_in_bodies(body):
    clean = redacted(request_body=body, request_headers=[("content-type", "application/x-www-form-urlencoded")])
    assert clean.redacted == ["request_body"]


@pytest.mark.parametrize("dummy", ["test", "EMPTY", "ollama", "sk-no-key-required", "model"])
def test_a_dummy_key_and_a_schema_damage_nothing(dummy):
    schema = {"properties": {"authorization": {"type": "string"}}, "default": {"api_key": "abc"}}
    body = {
        "model": dummy,
        "input": f'the key is {dummy}, as in {{"api_key": "x"}}',
        "metadata": {"authorization": "approved"},
        "tools": [{"name": "f", "parameters": schema}],
        "logprobs": [{"token": "Hello"}],
    }
    clean = redacted(request_headers=[("Authorization", f"Bearer {dummy}")], request_body=body, response_body=body)
    assert json.loads(clean.request_body) == json.loads(clean.response_body) == body


def test_an_error_that_names_a_short_key_loses_only_that():
    error = {"error": "Incorrect API key provided: ollama. Is ollama running?"}
    clean = redacted(request_headers=[("api-key", "ollama")], status=401, response_body=error)
    assert json.loads(clean.response_body) == {"error": "Incorrect API key provided: REDACTED. Is ollama running?"}


def test_echoes_in_headers_failures_and_other_spellings():
    basic = base64.b64encode(f"me:{KEY}/+".encode()).decode()
    clean = redacted(
        request_headers=[("Authorization", f"Basic {basic}")],
        response_headers=[("x-debug", f"got {KEY}%2F%2B")],
        response_body=f'{{"seen": "{KEY}\\/+"}}'.encode(),
        status=400,
        failure=f"refused {KEY}/+",
    )
    assert (clean.response_body, clean.failure) == (b'{"seen": "REDACTED"}', "refused REDACTED")


@settings(max_examples=60)
@given(st.sets(st.integers(1, 2 * len(KEY) + 5)))
def test_pieces_still_add_up_wherever_they_split_an_echo(cuts):
    body = f"<{KEY}|{KEY}> end".encode()
    edges = [0, *sorted(cuts), len(body)]
    sizes = [end - start for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    clean = redacted(request_headers=BEARER, response_body=body, piece_sizes=sizes)
    assert clean.response_body == f"<{KEY_MARK}|{KEY_MARK}> end".encode()
    assert (len(clean.piece_sizes), sum(clean.piece_sizes)) == (len(sizes), len(clean.response_body))
    assert min(clean.piece_sizes) >= 0


def test_a_key_spelt_out_in_deltas_goes_and_the_deltas_still_join():
    events = [{"delta": part} for part in ("It is " + KEY[:5], KEY[5:9], KEY[9:] + ".")] + [{"text": f"It is {KEY}."}]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    stored = redacted(request_headers=BEARER, response_body=stream).response_body
    *deltas, done = (json.loads(frame[5:]) for frame in stored.split(b"\n\n")[:-1])
    assert "".join(event["delta"] for event in deltas) == done["text"] == f"It is {KEY_MARK}."


@settings(max_examples=60)
@given(st.text('ab"\\\né n0'), st.sampled_from([r"a.*", r"n.", r"0+", r"\\", r"a."]))
def test_no_pattern_breaks_json(text, pattern):
    body = json.dumps({"name": text, "n": 100}).encode()
    clean = redact(Exchange(id="a", order=0, method="POST", url="", request_body=body), [re.compile(pattern)])
    assert list(json.loads(clean.request_body).values())[1] == 100


def test_patterns_apply_to_prompts():
    clean = redacted([re.compile(r"ACME-\d+")], request_body={"input": "account ACME-1234, please"})
    assert json.loads(clean.request_body) == {"input": f"account {digest_mark('ACME-1234')}, please"}


SHAPED = "sk-proj-" + "aB3" * 12


def test_a_key_that_is_known_only_by_its_shape_goes_from_prompts_and_deltas():
    stream = "".join(f"data: {json.dumps({'delta': part})}\n\n" for part in (SHAPED[:9], SHAPED[9:], " ok")).encode()
    slug = "sk-learn-for-people-who-are-in-a-real-hurry"
    clean = redacted(request_body={"input": f".env:\n{SHAPED}\n{slug}"}, response_body=stream)
    assert json.loads(clean.request_body) == {"input": f".env:\n{digest_mark(SHAPED)}\n{slug}"}
    assert re.findall(rb'"delta": "(.*)"', clean.response_body) == [digest_mark(SHAPED).encode(), b"", b" ok"]


def test_an_error_inside_a_200_loses_a_short_key_too():
    stream = b'data: {"type": "error", "message": "Invalid key: hunter"}\n\n'
    clean = redacted(request_headers=[("api-key", "hunter")], status=200, response_body=stream)
    assert clean.response_body == stream.replace(b"hunter", b"REDACTED")


def test_each_message_of_a_socket_is_judged_by_its_own_structure():
    echo = {"response": {"metadata": {"authorization": "approved"}, "tools": [MCP]}}
    pieces = [b'{"type": "keepalive"}', json.dumps(echo).encode()]
    clean = redacted(socket="s", response_body=b"".join(pieces), piece_sizes=[len(piece) for piece in pieces])
    stored = json.loads(clean.response_body[clean.piece_sizes[0] :])["response"]
    assert (stored["metadata"], stored["tools"][0]["headers"]["X-Shop"]) == (
        {"authorization": "approved"},
        digest_mark("pin"),
    )


@pytest.mark.parametrize("pattern", [r"ACME-\d+", r"\d+", r"ACME[^.]*"])
@pytest.mark.parametrize("transport", ["chat", "responses", "socket"])
def test_a_pattern_is_matched_across_deltas_and_every_version_still_agrees(pattern, transport):
    def streamed(first, second):
        if transport == "chat":
            call = traffic.chat_call("f", second, "call_a")
            return traffic.on_chat("Hi", traffic.chat_chunks(traffic.completion(first, call)))
        events = traffic.response_events(traffic.response(first, second))
        if transport == "responses":
            return traffic.on_responses("Hi", events)
        pieces = [json.dumps(event).encode() for event in events]
        wire = {"socket": "s", "piece_sizes": [len(piece) for piece in pieces], "piece_times_us": []}
        return traffic.on_responses("Hi", b"".join(pieces), wire=wire)

    texts = "It is ACME-12345678", "90 more"
    _, events = read_call_and_events(redact(streamed(*texts), [re.compile(pattern)]))
    wanted = [re.sub(pattern, lambda found: digest_mark(found[0]), text) for text in texts]
    deltas = re.findall(rb'"(?:delta|content|arguments)": "([^"]*)"', b"".join(event.data for event in events))
    assert b"".join(deltas).decode() == "".join(wanted)
    if transport != "chat":
        final = json.loads(events[-1].data)["response"]
        assert [item["content"][0]["text"] for item in final["output"]] == wanted


@pytest.mark.parametrize(("value", "echoed"), [("9f3c1b7e55d04a", "REDACTED"), ("gpt-4o-mini", "gpt-4o-mini")])
def test_a_short_token_under_any_name_is_cut_from_an_echo_but_a_setting_is_not(value, echoed):
    tool = {"type": "mcp", "headers": {"X-Shop": value}}
    for sent in ({"request_headers": [("Cookie", f"a={value}")]}, {"request_body": {"tools": [tool]}}):
        clean = redacted(status=400, response_body={"error": f"Bad: {value}"}, **sent)
        assert json.loads(clean.response_body) == {"error": f"Bad: {echoed}"}


def test_a_key_in_the_path_of_an_mcp_server_goes_with_its_echo():
    url = "https://mcp.example/a-long-name-of-a-repository/{}/mcp?v=2"
    tool = {"type": "mcp", "server_url": url.format(KEY)}
    clean = redacted(request_body={"tools": [tool]}, status=424, response_body={"error": f"No {url.format(KEY)}"})
    assert json.loads(clean.request_body)["tools"][0]["server_url"] == url.format(KEY_MARK)


@pytest.mark.parametrize(
    ("word", "kept"), [(KEY, "REDACTED"), ("sk-proj-********9f3c",) * 2, ("not_found_in_the_db",) * 2]
)
def test_a_key_that_only_an_error_holds_is_replaced(word, kept):
    clean = redacted(status=401, response_body={"error": f"Incorrect API key provided: {word}."})
    assert json.loads(clean.response_body) == {"error": f"Incorrect API key provided: {kept}."}


@pytest.mark.parametrize(
    "message",
    [
        "Client error '400' for url 'https://h/m:generateContent?key={}'",
        "Cannot connect to postgresql://gateway:{}@db/spend",
        "Sent with {{'api-key': '{}'}}",
        'Sent {{"api_key": "{}"}}.',
        "Incorrect API key provided: {}." + "\n  File main.py" * 500,
    ],
    ids=["query", "password", "repr", "json", "long"],
)
def test_a_gateways_own_key_goes_from_its_error(message):
    clean = redacted(status=500, response_body={"error": message.format(KEY)})
    assert json.loads(clean.response_body) == {"error": message.format("REDACTED")}


@pytest.mark.parametrize("tail", [r"\u002Ba/b=", r"+a\/b\u003d", "%2ba/b%3D", "+a&#x2F;b&#61;"])
def test_an_error_may_escape_any_part_of_a_key(tail):
    clean = redacted(request_headers=[("api-key", f"{KEY}+a/b=")], status=401, response_body=f"<{KEY}{tail}>".encode())
    assert clean.response_body == b"<REDACTED>"


def test_ids_settings_and_links_that_resemble_secrets_stay():
    random = "9f3c1b7e55d04a9f3c1b"
    parts = [
        {"image_url": f"https://h/file?key={random}&code=US"},
        {"image_url": f"data:image/png;base64,AA/AIza{'aB3' * 11}aB+AA"},
        {"text": f"sk-550e8400-e29b-41d4-a716-44665544000a, sk-{random.upper()} and hf_hub_download"},
        {"annotations": [{"url": f"https://h/article?id={random}"}]},
    ]
    body = {
        "input": [{"content": parts}, {"arguments": json.dumps({"key": random, "id": random})}],
        "metadata": {"trace_id": random, "plan_token": "basic"},
        "prompt_cache_key": random,
        "next_page_token": random,
        "eos_token": "<|im_end|>",
    }
    assert redacted(request_body=body, response_body=body).redacted == []


@pytest.mark.parametrize(
    "body", ['data: {"text": "a % and', "data: no account %\n\ndata: [DONE]\n\n", ": %\r\n\r\n", "[ERROR] %"]
)
def test_a_pattern_is_found_outside_whole_json_too(body):
    clean = redacted([re.compile(r"ACME-\d+|DONE|data")], response_body=body.replace("%", "ACME-12").encode())
    assert clean.response_body == body.replace("%", digest_mark("ACME-12")).encode()


UUID = "3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c"


@pytest.mark.parametrize(
    ("name", "template", "value"),
    [
        ("Cookie", "uid={}", UUID),
        ("Cookie", "customer={}", "65f1c2ab9d3e4f0012ab34cd"),
        ("Referer", "https://shop.example/cart?code={}", "SUMMER2026"),
        ("x-project-key", "{}", "PAYMENTS2"),
        ("x-tenant-key", "{}", "acme-europe-production"),
        ("x-session", "{}", UUID),
    ],
)
def test_what_is_no_credential_goes_from_its_header_and_stays_in_the_conversation(name, template, value):
    body = {"input": f"Look up {value}."}
    clean = redacted(request_headers=[(name, template.format(value))], request_body=body, response_body=body)
    assert clean.redacted == [f"request_headers.{name.lower()}"]


@pytest.mark.parametrize("header", [("Cookie", f"sessionid={KEY}"), ("x-acme-key", KEY), ("x-acme-token", KEY)])
def test_a_credential_in_a_header_goes_from_the_conversation(header):
    clean = redacted(request_headers=[header], request_body={"input": f"Is {KEY} valid?"})
    assert json.loads(clean.request_body) == {"input": f"Is {KEY_MARK} valid?"}


@pytest.mark.parametrize("path", ["keys/{}/v1/responses", "{}/v1/responses", "v1/{}/chat/completions?a=1"])
def test_a_key_in_the_path_goes(path):
    assert redacted(url=f"https://h/{path.format(KEY)}").url == f"https://h/{path.format(KEY_MARK)}"


@pytest.mark.parametrize(
    "path",
    [
        "v1/responses/resp_68af4030592c81938ec0a5fbab4a3e9f/input_items",
        f"{UUID}/v1/responses",
        "openai/deployments/x7f3k9q2m4v8b1n6c5z0a/responses",
        "model/us.anthropic.claude-3-5-sonnet-20241022-v2:0/converse",
    ],
)
def test_an_id_in_the_path_stays(path):
    assert redacted(url=f"https://h/{path}").redacted == []


def test_a_request_is_redacted_without_its_response():
    request = {"input": "Try Summer2026x"}
    clean = redacted(request_body=request, response_body={"arguments": json.dumps({"password": "Summer2026x"})})
    assert clean.redacted == ["response_body"]


def test_a_password_that_a_name_gave_away_goes_where_it_stands_alone():
    passwords = [f"w{number}nter-2026" for number in range(300)]
    settings = "\n".join(f"DB_PASSWORD_{number % 90}={password}" for number, password in enumerate(passwords))
    clean = redacted(request_body={"input": settings}, response_body={"text": " ".join(passwords)})
    assert json.loads(clean.response_body) == {"text": " ".join(map(digest_mark, passwords))}


def test_a_secret_goes_from_parallel_calls_whose_deltas_alternate():
    def chunk(index, text):
        return {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, "function": {"arguments": text}}]}}]}

    chunks = [chunk(index, text) for letter in SHAPED for index, text in enumerate([letter, " "])]
    clean = redacted(response_body=b"".join(map(traffic.frame, chunks)))
    assert b"".join(re.findall(rb'"arguments": "(.*?)"', clean.response_body)).strip() == digest_mark(SHAPED).encode()


@pytest.mark.parametrize(
    "chunk",
    [
        '{"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": "%s"}}',
        '{"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "%s"}}',
        '{"candidates": [{"content": {"parts": [{"text": "%s"}]}}]}',
        '{"object": "text_completion", "choices": [{"text": "%s"}]}',
    ],
)
def test_a_secret_goes_from_the_deltas_of_other_protocols(chunk):
    def stream(*texts):
        return "".join(f"data: {chunk % text}\n\n" for text in texts).encode()

    assert redacted(response_body=stream("s", SHAPED[1:9], SHAPED[9:])).response_body == stream(
        digest_mark(SHAPED), "", ""
    )


def test_log_probabilities_do_not_spell_a_secret_out():
    tokens = [{"token": part, "logprob": -1, "bytes": list(part.encode())} for part in (SHAPED[:9], SHAPED[9:])]
    clean = redacted(response_body={"choices": [{"text": SHAPED, "logprobs": tokens}]})
    assert json.loads(clean.response_body)["choices"][0]["logprobs"] == [{"token": "", "logprob": -1, "bytes": []}] * 2


def test_a_pattern_matches_in_names_and_whatever_the_escapes():
    shares = {"Zoë Müller": 1, "Al Müller": 2}
    body = {"metadata": shares, "arguments": json.dumps(shares)}
    stored = json.loads(redacted([re.compile(r"\w+ Müller")], request_body=body).request_body)
    assert stored["metadata"] == json.loads(stored["arguments"]) == {digest_mark(name): shares[name] for name in shares}


def test_a_pattern_leaves_a_tools_arguments_valid():
    arguments = json.dumps({"id": "ACME-1", "card": 4111111111111111, "n": 2})
    clean = redacted([re.compile(r"ACME-\S+"), re.compile(r"\d{16}")], request_body={"arguments": arguments})
    stored = json.loads(json.loads(clean.request_body)["arguments"])
    assert stored == {"id": digest_mark("ACME-1"), "card": digest_mark("4111111111111111"), "n": 2}


@pytest.mark.parametrize("key", [KEY, "ghp_" + "aB3" * 12])
def test_a_stream_that_stops_inside_a_key_keeps_none_of_it(key):
    stream = b"".join(traffic.frame({"delta": part}) for part in ("It is ", key[:9], key[9:-3]))
    clean = redacted(request_headers=BEARER, response_body=stream)
    assert re.findall(rb'"delta": "(.*)"', clean.response_body) == [b"It is ", digest_mark(key[:-3]).encode(), b""]


def test_the_echo_of_a_password_in_another_script_goes():
    password = "пароль-секрет-2026"
    clean = redacted(request_body={"password": password}, response_body={"text": f"It is {password}."})
    assert json.loads(clean.response_body) == {"text": f"It is {digest_mark(password)}."}
