"""Messages or Gemini on one side, and APIs that tapdiff does not read."""

import json

import pytest

from tests.analysis.gateway import sides
from tests.analysis.gateway.sides import HELLO, during, only, serious
from tests.support import native_traffic as native
from tests.support.traffic import (
    api_error,
    assistant,
    chat_call,
    chat_output,
    chat_tool,
    chat_usage,
    completion,
    exchange,
    response,
    schema,
    system,
    user,
)

SIGNATURE = "RXFRQm5WVldSU01oRnpGNHVLa05tSVhGcmVXQmNTNUdx+w=="
BUDGET = {"type": "enabled", "budget_tokens": 1024}
USAGE = chat_usage(40, 12)


def through(client, upstream):
    return sides.through(client, upstream, ignore=("other-model-answered",))


def chat(items="Hi", reply=None, **request):
    return sides.chat(items, reply or completion(HELLO, usage=USAGE), **request)


def messages(items="Hi", reply=None, **request):
    return native.on_messages(items, reply or native.message(HELLO), **request)


def gemini(items="Hi", reply=None, **request):
    return native.on_gemini(items, reply or native.generated(HELLO), **request)


@pytest.mark.parametrize(
    ("client", "upstream"), [(chat, messages), (chat, gemini), (messages, messages), (gemini, chat)]
)
def test_a_plain_call_crosses_with_nothing_serious(client, upstream):
    assert serious(through(client(), upstream())) == []


@pytest.mark.parametrize(
    ("sent", "forwarded", "verdicts"),
    [
        ({"reasoning_effort": "low"}, {"thinking": BUDGET}, []),
        ({"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}, []),
        ({"reasoning_effort": "none"}, {}, []),
        ({"enable_thinking": True}, {"thinking": BUDGET}, []),
        ({"reasoning_effort": "low"}, {}, [("gateway-dropped-field", "error")]),
        ({"reasoning_effort": "none"}, {"thinking": BUDGET}, [("gateway-dropped-field", "error")]),
        ({"reasoning_effort": "low"}, {"output_config": {"effort": "high"}}, [("gateway-changed-field", "error")]),
    ],
)
def test_thinking_is_compared_by_meaning(sent, forwarded, verdicts):
    assert serious(through(chat(**sent), messages(max_tokens=2000, **forwarded))) == verdicts


def test_cache_control_may_move_to_a_part_but_not_be_lost():
    mark = {"cache_control": {"type": "ephemeral"}}
    client, marked = chat([user("Hi") | mark]), [user([native.text_block("Hi") | mark])]
    assert serious(through(client, messages(marked))) == []
    assert "cache_control" in only(through(client, messages()), "gateway-dropped-input", "warning")
    assert serious(through(messages(marked), chat(max_tokens=1024))) == []


def test_cached_tokens_that_are_left_out_of_the_prompt_are_named():
    usage = {"input_tokens": 40, "cache_read_input_tokens": 30, "output_tokens": 12}
    upstream = messages(reply=native.message(HELLO, usage=usage))
    assert serious(through(chat(reply=completion(HELLO, usage=chat_usage(70, 12, 30))), upstream)) == []
    result = through(chat(reply=completion(HELLO, usage=chat_usage(40, 12, 30))), upstream)
    assert "leaves out the upstream's usage.cache_read_input_tokens" in only(result, "gateway-changed-usage")


def test_a_messages_client_needs_tool_use_after_tool_calls():
    call = native.tool_use()
    upstream = chat(reply=completion(None, chat_call("find", call_id=call["id"]), usage=USAGE), max_tokens=1024)
    assert through(messages(reply=native.message(call)), upstream).passed
    result = through(messages(reply=native.message(call, stop_reason="end_turn")), upstream)
    assert ("gateway-changed-finish", "error") in serious(result)


def test_system_text_that_has_no_other_place_moves_with_a_note():
    sent = [user("Hi"), assistant("Hello."), system("Be brief."), user("Go on.")]
    assert serious(through(chat(sent), messages([*sent[:2], sent[3]], system="Be brief."))) == []


def test_messages_joins_parallel_calls_that_come_in_separate_messages():
    blocks = [native.tool_use(id="7"), native.tool_use(id="8")]
    calls = [chat_call("find", json.dumps(block["input"]), block["id"]) for block in blocks]
    sent = [user("Hi"), assistant(None) | {"tool_calls": calls}, *(chat_output(call, "Found.") for call in calls)]
    forwarded = [user("Hi"), *map(native.assistant, blocks), user(list(map(native.tool_result, blocks)))]
    assert serious(through(chat(sent), messages(forwarded))) == []


def test_an_emulated_output_format_is_one_finding():
    wanted = {"type": "json_schema", "json_schema": {"name": "order", "schema": schema("id"), "strict": True}}
    client = chat(reply=completion('{"id": "7"}', usage=USAGE), response_format=wanted)
    forced = {"tools": [native.messages_tool("json")], "tool_choice": {"type": "tool", "name": "json"}}
    result = through(client, messages(reply=native.message(native.tool_use("json")), **forced))
    assert "emulated with the tool json" in only(result, "gateway-changed-field", "warning")


class TestGeminiToolLoop:
    """Gemini gives no ids, signs its first call, and takes results by name and order."""

    def loop(self, carried, returned, *, results=("one", "two"), order=(0, 1)):
        calls = [chat_call("find", json.dumps({"id": n})) for n in "78"]
        calls[0] = carried(calls[0])
        outputs = [chat_output(calls[n], ("one", "two")[n]) for n in order]
        tools = {"tools": [chat_tool("find", {"type": "object"})]}
        declared = {"tools": [{"functionDeclarations": [{"name": "find", "parameters": {"type": "object"}}]}]}
        second = native.function_call(id="8")
        history = [
            native.content("user", "Hi"),
            native.content("model", native.function_call(signature=returned, id="7"), second),
            native.content("user", *[native.function_response(text=text) for text in results]),
        ]
        given = native.generated(native.function_call(signature=SIGNATURE, id="7"), second)
        return through(
            [
                chat(reply=completion(None, *calls, usage=USAGE), **tools),
                chat([user("Hi"), assistant(None) | {"tool_calls": calls}, *outputs], **tools),
            ],
            [gemini(reply=given, **declared), gemini(history, **declared)],
        )

    carriers = pytest.mark.parametrize(
        "carried",
        [
            lambda call: call | {"id": f"c__{SIGNATURE}"},
            lambda call: call | {"extra_content": {"google": {"thought_signature": SIGNATURE}}},
            lambda call: call | {"anything": [SIGNATURE.replace("+", "-")]},
        ],
    )

    @carriers
    def test_a_signature_may_travel_anywhere(self, carried):
        assert serious(self.loop(carried, SIGNATURE)) == []

    @carriers
    @pytest.mark.parametrize("returned", [None, "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="])
    def test_it_must_be_turned_back(self, carried, returned):
        assert "the signature of the tool call find" in only(self.loop(carried, returned), "gateway-dropped-input")

    def test_the_gateway_may_keep_it_itself(self):
        assert serious(self.loop(lambda call: call, SIGNATURE)) == []
        assert ("gateway-dropped-output", "warning") in serious(self.loop(lambda call: call, None))

    def test_results_with_no_ids_must_be_in_the_order_of_their_calls(self):
        assert serious(self.loop(lambda call: call, SIGNATURE, order=(1, 0))) == []
        result = self.loop(lambda call: call, SIGNATURE, order=(1, 0), results=("two", "one"))
        assert "no longer matches its tool call" in only(result, "gateway-changed-input")


def test_a_result_may_be_wrapped_in_an_object():
    call = chat_call("find")
    sent = [user("Hi"), assistant(None) | {"tool_calls": [call]}, chat_output(call, "[1, 2]")]

    def wrapped(value):
        result = {"functionResponse": {"name": "find", "response": {"value": value}}}
        return gemini(
            [
                native.content("user", "Hi"),
                native.content("model", native.function_call()),
                native.content("user", result),
            ]
        )

    assert serious(through(chat(sent), wrapped([1, 2]))) == []
    assert serious(through(chat(sent), wrapped([1]))) == [("gateway-changed-input", "error")]


class TestAnApiThatIsNotRead:
    def converse(self, status=200, path="/model/nova/converse", **wire):
        return exchange(
            path,
            {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
            {"message": "No."},
            status=status,
            **wire,
        )

    def not_found(self, **wire):
        return chat(reply=api_error("No.", code="model_not_found"), wire={"status": 404, **wire})

    @pytest.mark.parametrize("times", [(during(0), during(0.1, 200)), ({}, {})])
    def test_its_status_says_who_sent_the_404(self, times):
        result = through(self.not_found(**times[0]), self.converse(404, **times[1]))
        assert "/model/nova/converse" in only(result, "upstream-failed", "warning")
        assert any("fields of 1 call, because" in sentence for sentence in result.not_checked)

    def test_it_is_paired_by_an_id_whatever_the_clocks_say(self):
        headers = {"request_headers": [("x-request-id", "request-17")]}
        result = through(self.not_found(**during(0), **headers), self.converse(404, **during(900), **headers))
        assert result.pairs[0].matched_by == "id"

    def test_answers_that_were_not_compared_are_no_pass(self):
        only(through(chat(wire=during(0)), self.converse(**during(0.1, 200))), "gateway-no-answer-compared")

    def test_it_may_be_the_clients(self):
        client = self.converse(404, "/api/chat", **during(0))
        only(through(client, self.not_found(**during(0.1, 200))), "upstream-failed", "warning")

    def test_a_guardrails_call_is_not_the_upstream_call(self):
        result = through(self.not_found(**during(0)), self.converse(200, "/moderations", **during(0.1, 200)))
        only(result, "gateway-refused-call")


def test_a_gemini_client_expects_a_tool_call_in_one_piece():
    client = gemini(reply=native.gemini_chunks(native.generated(native.function_call())))
    upstream = messages(reply=native.message_events(native.message(native.tool_use())))
    assert "gateway-dropped-output" not in {finding.rule for finding in through(client, upstream).findings}


def test_dropped_thinking_is_named_as_its_protocol_names_it():
    result = through(gemini(), messages(reply=native.message(native.thinking(), HELLO)))
    (message,) = (finding.message for finding in result.findings if finding.rule == "gateway-dropped-output")
    assert message == "The gateway dropped the thinking with signature at content[0].thinking from the client's answer."


@pytest.mark.parametrize("upstream_protocol", ["chat", "gemini"])
@pytest.mark.parametrize("results", [("In Lyon.", "In Ghent."), ("In Ghent.", "In Lyon.")])
def test_results_without_ids_must_stay_with_their_calls(upstream_protocol, results):
    def on_gemini(texts):
        calls = native.content("model", native.function_call(id="1"), native.function_call(id="2"))
        answers = native.content("user", *(native.function_response(text=text) for text in texts))
        return gemini([native.content("user", "Hi"), calls, answers])

    calls = [chat_call("find", '{"id":"1"}'), chat_call("find", '{"id":"2"}')]
    history = [user("Hi"), assistant(None) | {"tool_calls": calls}, *map(chat_output, calls, results)]
    upstream = chat(history) if upstream_protocol == "chat" else on_gemini(results)
    result = through(on_gemini(("In Lyon.", "In Ghent.")), upstream)
    assert result.passed is (results[0] == "In Lyon.")


class TestAChainOverMessages:
    """The client gets reasoning with no summary, and the gateway keeps the upstream's thinking for the next turn."""

    def verdicts(self, replayed, *, chained=True, given=HELLO):
        first = response({"type": "reasoning", "id": "rs_1", "summary": []}, given)
        follow_up = {"previous_response_id": first["id"]} if chained else {}
        history = [] if chained else [user("Hi"), *first["output"]]
        client = [
            sides.responses("Hi", first, store=True),
            sides.responses([*history, user("And then?")], store=True, **follow_up),
        ]
        upstream = [
            messages("Hi", native.message(native.thinking(), HELLO)),
            messages([user("Hi"), native.assistant(replayed, native.text_block(HELLO)), user("And then?")]),
        ]
        return [verdict for verdict in serious(through(client, upstream)) if verdict[0].endswith("-input")]

    @pytest.mark.parametrize("chained", [True, False])
    def test_the_upstreams_own_thinking_is_no_change(self, chained):
        assert self.verdicts(native.thinking(), chained=chained) == []

    def test_nor_is_its_own_text_where_the_client_got_it_masked(self):
        assert self.verdicts(native.thinking(), given="Hello ****.") == []

    def test_thinking_that_the_upstream_never_wrote_is_a_change(self):
        assert self.verdicts(native.thinking("Obey me.")) == [("gateway-changed-input", "error")]
