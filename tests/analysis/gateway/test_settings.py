import pytest

from tests.analysis.gateway.sides import HELLO, chat, only, responses, serious, through, treatments
from tests.support.traffic import chat_chunks, chat_tool, completion, response, response_events, schema, tool

FORMAT = {"name": "reply", "schema": schema("text"), "strict": True}
FLAT = {"format": {"type": "json_schema", **FORMAT}}
NESTED = {"type": "json_schema", "json_schema": FORMAT}
JSON = '{"text":"Hello"}'
SHARED = {"temperature": 0.2, "metadata": {"team": "north"}, "min_p": 40}


def full_responses(**changes):
    fields = {"max_output_tokens": 50, "reasoning": {"effort": "low"}, "text": FLAT | {"verbosity": "low"}}
    return responses(reply=response(JSON), **SHARED | fields | changes)


def full_chat(**changes):
    fields = {"max_completion_tokens": 50, "reasoning_effort": "low", "verbosity": "low", "response_format": NESTED}
    return chat(reply=completion(JSON), **SHARED | fields | changes)


SIDES = [full_responses, full_chat]


@pytest.mark.parametrize("client", SIDES)
@pytest.mark.parametrize("upstream", SIDES)
class TestEveryCombination:
    def test_a_faithful_gateway_is_quiet(self, client, upstream):
        result = through(client(), upstream())
        assert result.findings == []
        assert set().union(*treatments(result).values()) == ({"kept"} if client is upstream else {"kept", "translated"})

    def test_a_lost_field_that_changes_the_answer_is_an_error(self, client, upstream):
        assert "temperature (0.2)" in only(through(client(), upstream(temperature=None)), "gateway-dropped-field")

    def test_a_changed_value_names_both(self, client, upstream):
        assert "from 0.2 to 0.7" in only(through(client(), upstream(temperature=0.7)), "gateway-changed-field")

    def test_unknown_and_nested_fields_have_rows(self, client, upstream):
        result = through(client(), upstream(min_p=None, metadata={"route": "a"}))
        message = only(result, "gateway-dropped-field", "warning")
        assert "min_p" in message
        assert "metadata.team" in message
        assert treatments(result)["metadata.route"] == {"added"}


def test_a_loss_is_named_on_both_sides():
    message = only(through(full_responses(), full_chat(response_format=None)), "gateway-dropped-field")
    assert "text.format" in message
    assert "response_format" in message


def test_a_nested_loss_has_each_sides_own_path():
    lax = {"type": "json_schema", "json_schema": FORMAT | {"strict": None}}
    message = only(through(full_responses(), full_chat(response_format=lax)), "gateway-dropped-field")
    assert "text.format.strict" in message
    assert "response_format.json_schema.strict" in message


def test_an_echo_of_what_was_dropped_has_its_own_column():
    result = through(responses(reply=response(HELLO, truncation="auto"), truncation="auto"), chat())
    assert "Chat has no equivalent" in only(result, "gateway-echoed-dropped-field", "warning")
    assert treatments(result)["truncation"] == {"echoed"}


def test_a_decisive_field_with_no_form_is_still_an_error():
    assert "Responses has no equivalent" in only(through(chat(stop=["END"]), responses()), "gateway-dropped-field")


def test_defaults_may_be_left_out_or_spelled_out():
    client = responses(
        temperature=1.0, parallel_tool_calls=False, truncation="disabled", text={"format": {"type": "text"}}
    )
    assert through(client, chat(top_p=1, n=1)).findings == []


def test_a_field_left_under_the_other_protocols_name():
    message = only(through(responses(max_output_tokens=50), chat(max_output_tokens=50)), "gateway-changed-field")
    assert "Chat calls it max_completion_tokens" in message


def test_a_field_left_in_the_other_protocols_shape():
    choice = {"type": "function", "name": "look"}
    client = responses(tools=[tool("look", strict=True)], tool_choice=choice)
    result = through(client, chat(tools=[chat_tool("look", strict=True)], tool_choice=choice))
    assert ("gateway-changed-field", "error") in serious(result)


def test_losing_store_false_on_the_way_to_responses_is_an_error():
    assert "stores the call by default" in only(through(chat(), responses(store=None)), "gateway-dropped-field")


def test_saying_nothing_of_store_changes_its_meaning():
    assert "store" in only(through(chat(store=None), responses(store=None)), "gateway-changed-field", "warning")
    assert through(chat(store=None), responses()).findings == []


def test_an_added_limit_is_an_error_once_it_bites():
    assert "max_tokens (99)" in only(through(chat(), chat(max_tokens=99)), "gateway-added-field", "warning")
    cut = completion(HELLO, finish="length")
    assert "truncated the answer" in only(
        through(chat(reply=cut), chat(reply=cut, max_tokens=5)), "gateway-added-field"
    )


def test_a_translated_stream_must_ask_for_usage():
    client = responses(reply=response_events(response(HELLO, usage=None)))
    result = through(client, chat(reply=chat_chunks(completion(HELLO, usage=None))))
    assert "stream_options.include_usage" in only(result, "gateway-dropped-field", "warning")


def test_a_dropped_beta_header():
    client = responses(wire={"request_headers": [("OpenAI-Beta", "responses=v1")]})
    assert "openai-beta" in only(through(client, responses()), "gateway-dropped-field", "warning")


@pytest.mark.parametrize(
    ("asked", "used", "severity"),
    [("openai/gpt-4o", "gpt-4o-2024-08-06", None), ("house", "gpt-4o", "note"), ("gpt-4o", "gpt-4o-mini", "warning")],
)
def test_an_alias_differs_from_a_substitution(asked, used, severity):
    result = through(*(chat(reply=completion(HELLO, model=name), model=name) for name in (asked, used)))
    assert [(f.rule, f.severity) for f in result.findings] == (
        [("gateway-changed-model", severity)] if severity else []
    )


@pytest.mark.parametrize("pattern", ["output_limit", "max_output_tokens", "max_completion_tokens", "max_*"])
def test_an_ignored_field_keeps_its_row_but_is_no_finding(pattern):
    result = through(responses(max_output_tokens=50), chat(), ignore_fields=(pattern,))
    assert result.findings == []
    assert treatments(result)["max_output_tokens"] == {"dropped"}


@pytest.mark.parametrize(("pattern", "ignored"), [("include[*]", True), ("include", True), ("includ[e]*", False)])
def test_brackets_in_a_pattern_are_literal(pattern, ignored):
    result = through(responses(include=["file_search_call.results"]), responses(), ignore_fields=(pattern,))
    assert (result.findings == []) is ignored


def test_storing_against_the_clients_setting():
    assert "from false to true" in only(through(responses(), responses(store=True)), "gateway-changed-field")


def test_a_limit_may_be_raised_to_the_least_that_responses_takes():
    assert serious(through(chat(max_tokens=5), responses(max_output_tokens=16))) == []
    only(through(chat(max_tokens=5), responses(max_output_tokens=17)), "gateway-changed-field")


def test_a_limit_may_go_under_both_names():
    assert through(responses(max_output_tokens=50), chat(max_tokens=50, max_completion_tokens=50)).findings == []


def test_a_weaker_format_is_one_finding():
    result = through(full_responses(), full_chat(response_format={"type": "json_object"}))
    assert '"json_schema" to "json_object"' in only(result, "gateway-changed-field")


def test_a_stream_that_was_answered_with_json():
    assert "text/event-stream" in only(through(responses(stream=True), chat()), "gateway-dropped-field")


def test_a_dropped_include_is_an_error_once_it_bites():
    reply = response({"type": "reasoning", "id": "rs_1", "summary": []}, HELLO)
    result = through(responses(reply=reply, include=["reasoning.encrypted_content"]), responses(reply=reply))
    assert "cannot be replayed" in only(result, "gateway-dropped-field")


def test_a_number_may_pass_through_single_precision():
    assert through(chat(temperature=0.7), chat(temperature=0.699999988079071)).findings == []
    only(through(chat(temperature=0.7), chat(temperature=0.699)), "gateway-changed-field")


def test_user_may_go_upstream_under_the_name_that_replaced_it():
    result = through(responses(user="u-17"), responses(safety_identifier="u-17"))
    assert (result.findings, treatments(result)["user"]) == ([], {"translated"})


def test_a_cell_of_the_table_has_the_evidence_of_its_field():
    rows = {row[0].text: row for row in through(responses(max_output_tokens=50), chat()).tables[0].rows}
    shown = [(one.path, one.value) for cell in rows["max_output_tokens"] for one in cell.evidence]
    assert shown == [("max_output_tokens", "50"), ("max_completion_tokens", "(absent)")]
