import json

import pytest

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.options import Price
from tapdiff.replay.plan import ReplayOptions, plan_replay
from tapdiff.replay.preview import estimated_costs
from tapdiff.replay.requests import request_for
from tests.support import traffic as t
from tests.support.generated_calls import PICTURE
from tests.support.round_trip import read_whole

HOME, ELSEWHERE = "https://api.example.test", "http://127.0.0.1:4000"
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
MCP = {"type": "mcp", "server_label": "tickets", "server_url": "https://tickets.example.test"}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


def planned(*exchanges, origin=ELSEWHERE, **options):
    return plan_replay(Traffic(map(read_whole, exchanges)), ReplayOptions(origin, **options))


def sent(*exchanges, **options):
    plan, bodies = planned(*exchanges, **options), {one.id: one.request_body for one in exchanges}
    return [request_for(turn, bodies[turn.call.id], plan.options) for turn in plan.turns]


def chain(*thoughts):
    call = t.function_call("track", call_id="call_1")
    first = t.response(*thoughts, call)
    picture = t.user([{"type": "input_image", "image_url": PICTURE, "detail": "low"}])
    return [
        t.on_responses([picture], first, instructions="First."),
        t.on_responses([t.function_output(call)], t.response("Hi"), previous_response_id=first["id"]),
    ]


@pytest.mark.parametrize("record", [t.on_chat, t.on_responses])
def test_a_call_that_needs_no_change_keeps_its_bytes(record):
    recorded = record("Hi", t.api_error(), top_k=3)
    assert [(one.body, one.losses) for one in sent(recorded)] == [(recorded.request_body, ())]


def test_a_chain_is_written_out_with_no_stored_id():
    follow_up = sent(*chain(THOUGHT, SEARCH))[1]
    assert json.loads(follow_up.body) == {
        "model": t.MODEL,
        "input": [
            t.user([{"type": "input_image", "image_url": PICTURE, "detail": "low"}]),
            {"type": "function_call", "call_id": "call_1", "name": "track", "arguments": '{"id":"7"}'},
            {"type": "function_call_output", "call_id": "call_1", "output": "done"},
        ],
    }
    assert [loss.path for loss in follow_up.losses] == ["output[0]", "output[1]"]


@pytest.mark.parametrize("options", [{"origin": HOME}, {"origin": HOME + ":443"}, {"same_account": True}])
def test_the_recorded_server_gets_its_encrypted_reasoning_back(options):
    follow_up = sent(*chain(THOUGHT), **options)[1]
    body = json.loads(follow_up.body)
    assert (body["input"][1], follow_up.losses) == (THOUGHT, ())
    assert "previous_response_id" not in body


def test_reasoning_that_is_only_an_id_is_not_relied_on_even_there():
    assert b"rs_1" not in sent(*chain(THOUGHT | {"encrypted_content": None}), origin=HOME)[1].body


def test_item_ids_and_references_do_not_reach_another_server():
    earlier = t.message("One")
    history = [t.user("Hi"), {"type": "item_reference", "id": earlier["id"]}, t.message("Two"), t.user("More")]
    body = sent(t.on_responses("Hi", t.response(earlier)), t.on_responses(history, t.response("Three")))[1].body
    assert json.loads(body)["input"] == [t.user("Hi"), t.assistant("One"), t.assistant("Two"), t.user("More")]


def test_a_conversation_is_written_out_and_never_added_to():
    created = t.exchange("/conversations", {"items": [t.user("I am Ann.")]}, {"id": "conv_1", "object": "conversation"})
    body = json.loads(
        sent(created, t.on_responses("Who?", t.response("Ann"), conversation="conv_1"), origin=HOME)[0].body
    )
    assert body == {"model": t.MODEL, "input": [t.user("I am Ann."), t.user("Who?")]}


def test_a_chain_as_chat_has_no_inherited_instructions():
    roles = [
        [message["role"] for message in json.loads(one.body)["messages"]] for one in sent(*chain(), protocol="chat")
    ]
    assert roles == [["system", "user"], ["user", "assistant", "tool"]]


def test_chat_gets_the_strictness_that_responses_applied():
    loose, applied = (
        t.tool("track", t.schema("id", note="string")),
        t.tool("track", t.schema("id", "note"), strict=True),
    )
    [request] = sent(t.on_responses("Hi", t.response("Hello", tools=[applied]), tools=[loose]), protocol="chat")
    assert json.loads(request.body)["tools"] == [t.chat_tool("track", t.schema("id", "note"), strict=True)]
    assert request.losses == ()


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_background_and_socket_calls_become_plain_ones(protocol):
    background = t.on_responses("Hi", t.response(status="queued"), background=True)
    socket = t.on_responses("Ho", t.response("Hello"), {"socket": "s1"}, type="response.create")
    first, second = (json.loads(one.body) for one in sent(background, socket, protocol=protocol))
    assert ("background" in first, "type" in second, second["stream"]) == (False, False, True)


def test_the_model_comes_from_the_option_or_from_azures_path():
    url = "https://a.example.test/openai/deployments/prod/chat/completions?api-version=1"
    recorded = t.exchange("", {"messages": [t.user("Hi")]}, t.completion("Hello"), url=url)
    assert json.loads(sent(recorded, protocol="responses")[0].body)["model"] == "prod"
    assert json.loads(sent(recorded, model="other")[0].body)["model"] == "other"


@pytest.mark.parametrize(
    "kind", ["mcp", "shell", "local_shell", "computer", "computer_use_preview", "not_yet_invented", "custom_deployment"]
)
def test_tools_that_act_are_sent_only_when_asked_for(kind):
    tools = [{"type": kind}]
    on_top = t.on_responses("Hi", t.response("Hello"), tools=tools)
    inside = t.on_responses([{"type": "additional_tools", "tools": tools}, t.user("Ho")], t.response("Hello"))
    assert planned(on_top, inside).turns == []
    assert len(planned(on_top, inside, allow_actions=True).turns) == 2


def update(**tools):
    return {"input": [{"type": "configuration_update", "tools": tools}, t.user("Hi")]}


def places_for(tool):
    namespace = {"type": "namespace", "name": "office", "tools": [tool]}
    return [
        {"tools": [tool]},
        {"tools": [namespace]},
        update(add=[{"definition": tool}]),
        update(add=[{"definition": namespace}]),
        update(replace=[{"definition": tool}]),
        {"input": [t.user("Hi"), {"type": "tool_search_output", "execution": "server", "tools": [tool]}]},
        {"input": [{"type": "not_yet_invented", "agent": {"tools": [tool]}}, t.user("Hi")]},
        {"not_yet_invented": {"helpers": [{"name": "clerk", "tools": [tool]}]}},
    ]


def interpreter(policy):
    return {"type": "code_interpreter", "container": {"type": "auto", "network_policy": {"type": policy}}}


@pytest.mark.parametrize("fields", [*places_for(MCP), *places_for(interpreter("allowlist"))])
def test_a_tool_that_acts_is_found_wherever_the_request_holds_it(fields):
    recorded = t.on_responses("Hi", t.response("Hello"), **fields)
    assert ["--allow-actions" in reason for reason in planned(recorded).skipped] == [True]
    assert len(planned(recorded, allow_actions=True).turns) == 1


@pytest.mark.parametrize(
    "fields",
    [
        *places_for({"type": "web_search_preview_2025_03_11"}),
        *places_for(t.tool("plan", t.schema("tools"))),
        {"tools": [interpreter("disabled")]},
        update(remove=[{"type": "mcp", "server_label": "tickets"}]),
        {"text": {"format": {"type": "json_schema", "name": "plan", "schema": t.schema("tools")}}},
    ],
)
def test_harmless_tools_and_schemas_that_mention_tools_are_sent(fields):
    assert planned(t.on_responses("Hi", t.response("Hello"), **fields)).skipped == {}


def test_tools_that_act_are_found_in_an_inherited_history():
    first = t.response("Hello")
    opening = t.on_responses([{"type": "additional_tools", "tools": [{"type": "mcp"}]}, t.user("Hi")], first)
    assert planned(opening, t.on_responses("Go", t.response("Done"), previous_response_id=first["id"])).turns == []


@pytest.mark.parametrize(
    "fields",
    [
        {"input": [t.user([{"type": "input_file", "file_id": "file-1"}])]},
        {"input": [{"type": "compaction", "encrypted_content": "gAAAA"}, t.user("Hi")]},
        {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]},
        {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
        {"tools": [{"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["file-1"]}}]},
        {"prompt": {"id": "pmpt_1"}},
        {"input": [t.user([{"type": "input_video_reference", "file_id": "file-1"}])]},
    ],
)
def test_stored_things_go_only_to_the_server_that_knows_them(fields):
    recorded = t.on_responses("Hi", t.response("Hello"), **fields)
    assert ["--same-account" in reason for reason in planned(recorded).skipped] == [True]
    assert [one.body for one in sent(recorded, origin=HOME)] == [recorded.request_body]


@pytest.mark.parametrize(
    "fields", [{"previous_response_id": "resp_0"}, {"conversation": "conv_0"}, {"input": [{"id": "msg_0"}]}]
)
def test_a_history_that_is_not_in_the_capture_is_skipped(fields):
    plan = planned(t.on_responses("Hi", t.response("Hello"), **fields), origin=HOME)
    assert (plan.turns, ["not in the capture" in reason for reason in plan.skipped]) == ([], [True])


def test_a_retried_call_is_sent_once_and_the_limit_counts_what_is_sent():
    retried = [t.on_chat("Hi", t.api_error(), {"status": 429}), t.on_chat("Hi", t.completion("Hello"))]
    plan = planned(*retried, *(t.on_chat(text, t.completion("?")) for text in "ab"), limit=2)
    assert (plan.turns[0].call.id, len(plan.turns), plan.beyond_limit) == (retried[1].id, 2, 1)


def test_the_estimate_counts_on_no_cache_and_says_what_it_covers():
    counted = t.on_chat("Hi", t.completion("Hello", usage=t.chat_usage(1_000_000, 500_000, cached=900_000)))
    plan = planned(counted, t.on_chat("Ho", t.completion("Hello", usage=None)))
    assert list(estimated_costs(plan, {t.MODEL: Price(input=2, output=8, cached=0)})) == [6]


@pytest.mark.parametrize(
    ("recorded_at", "target", "known"),
    [
        ("/team/openai/v1/responses", "/team/openai/v1/", True),
        ("/team/openai/v1/responses", "/team/groq/v1", False),
        ("/openai/v1/responses", "/v1", False),
        ("/openai/responses?api-version=1", "/openai/v1", True),
        ("/openai/responses?api-version=1", "/openai/deployments/prod?api-version=2", True),
    ],
)
def test_another_provider_behind_the_same_gateway_is_another_server(recorded_at, target, known):
    recorded = t.on_responses([t.user("Hi"), THOUGHT, t.user("Ho")], t.response("Hello"), {"url": HOME + recorded_at})
    assert (b"gAAAA" in sent(recorded, origin=HOME + target)[0].body) == known


def test_stored_data_is_found_in_an_inherited_tool_and_not_in_a_parameters_name():
    def follow_up(tool):
        first = t.response("Hello")
        opening = t.on_responses([{"type": "additional_tools", "tools": [tool]}, t.user("Hi")], first)
        return planned(opening, t.on_responses("Go", t.response("Done"), previous_response_id=first["id"])).turns

    assert follow_up({"type": "file_search", "vector_store_ids": ["vs_1"]}) == []
    assert len(follow_up(t.tool("read", t.schema("file_id", "container")))) == 2


def test_a_response_that_the_cache_is_compared_with_is_named_only_to_its_server():
    options = {"ttl": "30m", "comparison_response_id": "resp_0"}
    recorded = t.on_responses("Hi", t.response("Hello"), prompt_cache_options=options)
    [away] = sent(recorded)
    assert json.loads(away.body)["prompt_cache_options"] == {"ttl": "30m"}
    assert [loss.path for loss in away.losses] == ["prompt_cache_options.comparison_response_id"]
    assert sent(recorded, origin=HOME)[0].body == recorded.request_body


def test_tools_that_act_are_found_behind_a_stored_prompt():
    recorded = t.on_responses("Hi", t.response("Paid", tools=[{"type": "mcp"}]), prompt={"id": "pmpt_1"})
    assert ["--allow-actions" in reason for reason in planned(recorded, origin=HOME).skipped] == [True]
    assert len(planned(recorded, origin=HOME, allow_actions=True).turns) == 1


def audio(kind, **fields):
    part = {"type": "input_audio", "audio_url": f"data:audio/{kind};base64,YWJj"} | fields
    return t.user([{"type": "input_text", "text": "Describe it."}, part])


@pytest.mark.parametrize(("kind", "on_chat"), [("wav", "wav"), ("mpeg", "mp3"), ("webm", None), ("pcm", None)])
def test_audio_that_chat_does_not_take_is_left_out_and_reported(kind, on_chat):
    [request] = sent(t.on_responses([audio(kind)], t.response("Rain")), protocol="chat")
    content = json.loads(request.body)["messages"][0]["content"]
    if on_chat:
        assert (content[1]["input_audio"], request.losses) == ({"data": "YWJj", "format": on_chat}, ())
    else:
        assert content == "Describe it."
        assert [(loss.path, kind in loss.reason) for loss in request.losses] == [("input[0].content[1]", True)]


def test_raw_audio_keeps_its_sample_rate_when_a_chain_is_written_out():
    message, first = audio("pcm", format={"type": "audio/pcm", "sample_rate": 24000}), t.response("Rain")
    follow_up = t.on_responses("And then?", t.response("Wind"), previous_response_id=first["id"])
    request = sent(t.on_responses([message], first), follow_up)[1]
    assert (json.loads(request.body)["input"][0], request.losses) == (message, ())


def test_the_estimate_is_for_the_model_that_will_be_asked():
    recorded = t.on_chat("Hi", t.completion("Hello", usage=t.chat_usage(1_000_000, 0)))
    prices = {t.MODEL: Price(input=2, output=8), "other": Price(input=5, output=8)}
    assert list(estimated_costs(planned(recorded, model="other"), prices)) == [5]


def test_a_secret_that_the_capture_lacks_is_reported():
    secret, plain = (t.on_chat(text, t.completion("?")) for text in ("My key is REDACTED.", "See call_REDACTED_1."))
    assert [[loss.path for loss in one.losses] for one in sent(secret, plain)] == [["body"], []]


def test_the_estimate_is_at_the_tier_that_served_the_call():
    def estimate(**tier):
        answer = t.response("Hello", model="gpt-5", usage=t.usage(100_000, 10_000), **tier)
        [dollars] = estimated_costs(planned(t.on_responses("Hi", answer, model="gpt-5", **tier)), {})
        return dollars

    assert estimate(service_tier="priority") == pytest.approx(2 * estimate())
