import pytest

from tapdiff.analysis.findings.evidence import (
    how_it_finished,
    in_request,
    of_answer_text,
    of_failure,
    of_setting,
    of_usage,
)
from tapdiff.analysis.report.sharing import LEFT_OUT, shared
from tests.support.traffic import (
    api_error,
    call_of,
    chat_chunks,
    completion,
    on_chat,
    on_responses,
    response,
    response_events,
)

EVENTS = response_events(response("Hello."))


@pytest.mark.parametrize(
    ("exchange", "finish", "usage"),
    [
        (on_chat("Hi", completion("Hello.")), "response choices[0].finish_reason", "response usage.prompt_tokens"),
        (on_responses("Hi", response("Hello.")), "response status", "response usage.input_tokens"),
        (
            on_responses("Hi", EVENTS),
            f"event {len(EVENTS) - 1} response.status",
            f"event {len(EVENTS) - 1} response.usage.input_tokens",
        ),
    ],
)
def test_evidence_has_the_path_of_its_protocol(exchange, finish, usage):
    call = call_of(exchange)
    assert (how_it_finished(call).where, of_usage(call, "input").where) == (finish, usage)


def test_a_shared_report_shows_a_number_but_no_identity():
    call = call_of(on_chat("Hi", completion("Hello."), temperature=0.2, user="ada"))
    shown = {name: shared(of_setting(call, call.request.setting(name)).value) for name in ("temperature", "user")}
    assert shown == {"temperature": "0.2", "user": LEFT_OUT}


def test_a_value_is_not_public_unless_it_is_a_number():
    call = call_of(on_chat("Hi", completion("Hello.")))
    assert [shared(in_request(call, "field", value).value) for value in (7, "7", "Hi")] == ["7", LEFT_OUT, LEFT_OUT]


@pytest.mark.parametrize(
    "exchange",
    [
        on_chat("Hi", completion("Private words.")),
        on_chat("Hi", api_error("Private words."), {"status": 400}),
        on_chat("Hi", [*chat_chunks(completion("Hello."))[:2], api_error("Private words.")]),
        on_chat("Hi", b"Private words.", {"status": 502}),
    ],
)
def test_an_answer_or_a_servers_sentence_is_shown_only_with_content(exchange):
    call = call_of(exchange)
    assert "Private words." in of_answer_text(call).shown
    assert shared(of_answer_text(call).value) == LEFT_OUT
    assert "Private" not in shared(of_failure(call).value)
