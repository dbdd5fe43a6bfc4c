import random

import pytest

from tapdiff.analysis.findings.options import Thresholds
from tapdiff.analysis.gateway import pairing
from tests.analysis.gateway.sides import HELLO, chat, during, only, responses, serious, through
from tests.support.comparing import numbers, rules
from tests.support.traffic import (
    api_error,
    assistant,
    chat_call,
    chat_output,
    completion,
    exchange,
    response,
    usage,
    user,
)


def busy(wire=None, **request):
    return chat(reply=api_error(), wire={"status": 503} | (wire or {}), **request)


@pytest.mark.parametrize("skew", [0, 3600, -7.5])
def test_concurrent_identical_calls_pair_by_when_they_end(skew):
    lengths = random.Random(1).sample(range(200, 2000, 50), 10)
    client = [responses(wire=during(n / 1000, length + 20)) for n, length in enumerate(lengths)]
    upstream = [chat(wire=during(skew + n / 1000 + 0.015, length)) for n, length in enumerate(lengths)][::-1]
    client.append(responses("Something else.", wire=during(5, 420)))
    upstream.append(chat("Something else.", wire=during(skew + 5.015, 400)))
    assert numbers(through(client, upstream)) == [*((n, 11 - n) for n in range(1, 11)), (11, 11)]


def test_a_steady_flow_of_identical_calls_leaves_none_over():
    client = [responses(wire=during(n / 1000)) for n in range(600)]
    result = through(client, [chat(wire=during(n / 1000 + 0.01, 380)) for n in range(600)])
    assert (len(result.pairs), result.findings) == (600, [])


def test_calls_that_differ_only_in_a_setting_are_not_crossed():
    seeds = list(range(60))
    result = through([chat(seed=n, wire=during(0)) for n in seeds], [chat(seed=n, wire=during(0)) for n in seeds[::-1]])
    assert result.findings == []


def test_a_forwarded_id_pairs_calls_with_nothing_else_in_common():
    client = responses(
        "My card is 1234.", response("No."), wire={"response_headers": [("up-x-request-id", "req_4711")]}
    )
    upstream = chat("[masked]", wire={"response_headers": [("x-request-id", "req_4711")]})
    assert [pair.matched_by for pair in through(client, upstream).pairs] == ["id"]


def test_an_id_that_all_calls_share_pairs_nothing():
    wire = {"request_headers": [("x-correlation-id", "session-1")]}
    one, two = (chat(text, wire=wire) for text in ("One.", "Two."))
    assert numbers(through([one, two], [chat("Two.", wire=wire), chat("One.", wire=wire)])) == [(1, 2), (2, 1)]


def test_time_alone():
    client, upstream = responses("One.", response("Yes."), wire=during(0)), chat("Uno.", wire=during(0.01, 300))
    assert [pair.matched_by for pair in through(client, upstream).pairs] == ["time"]


@pytest.mark.parametrize("timed", [True, False])
def test_retries_belong_to_their_call(timed):
    wires = [during(0, 900), during(0.01, 50), during(0.2, 50), during(0.5, 380)] if timed else [{}] * 4
    result = through(responses(wire=wires[0]), [busy(wires[1]), busy(wires[2]), chat(wire=wires[3])])
    assert (numbers(result), result.unpaired, rules(result)) == ([(1, 3)], [], {"gateway-retried"})


def test_the_clients_own_retries_pair_one_by_one():
    assert numbers(through([busy(), busy(), chat()], [busy(), busy(), chat()])) == [(1, 1), (2, 2), (3, 3)]


def test_a_fall_back_that_the_response_hides():
    spare = chat(reply=completion(HELLO, model="spare"), model="spare")
    assert "from test-model to spare" in only(through(chat(), [busy(), spare]), "gateway-retried", "warning")


def test_a_call_that_was_answered_twice_upstream():
    upstream = [chat(wire=during(0.01, 300)), chat(wire=during(0.02, 300))]
    only(through(chat(wire=during(0)), upstream), "gateway-repeated-call", "warning")


def test_a_tool_loop_that_the_gateway_runs_is_one_crossing():
    call = chat_call("search")
    history = [user("Say hello."), assistant(None) | {"tool_calls": [call]}, chat_output(call)]
    upstream = [chat(reply=completion(None, call), wire=during(0.01, 100)), chat(history, wire=during(0.2, 150))]
    result = through(responses(reply=response(HELLO, usage=usage(40, 10)), wire=during(0)), upstream)
    assert (serious(result), result.unpaired) == ([], [])


def test_a_refused_call_does_not_take_its_twins_place():
    refused = responses(reply=api_error(), wire=during(0, 5, status=400))
    result = through([refused, responses(wire=during(0.001))], chat(wire=during(0.004, 380)))
    assert numbers(result) == [(2, 1)]
    assert only(result, "gateway-refused-call")
    assert "refused 1 itself" in result.scope


def test_cached_and_stored_answers_are_explained():
    answer = response(HELLO)
    fetched = exchange(f"/responses/{answer['id']}", None, answer, method="GET")
    result = through([*[responses(reply=answer, store=True) for _ in range(4)], fetched], chat(store=True))
    assert rules(result) == {"gateway-served-call"}


def test_a_cached_answer_to_another_question():
    answer = completion(HELLO)
    only(through([chat(reply=answer), chat("Say goodbye.", answer)], chat(reply=answer)), "gateway-served-wrong-answer")


def test_too_few_paired():
    client = [chat(), chat("Two.", completion("2")), chat("Three.", completion("3"))]
    assert "1 of 3" in only(through(client, chat()), "gateway-too-few-paired")
    only(through(client, chat(), thresholds=Thresholds(min_paired=0.3)), "gateway-call-not-seen-upstream", "warning")


def test_unrelated_captures_pair_nothing():
    assert through(chat("What is the time?", completion("Noon.")), chat()).pairs == []


def test_an_upstream_call_of_the_gateways_own():
    assert rules(through(chat(), [chat("ping", completion("pong")), chat()])) == {"gateway-call-without-client"}


def test_the_work_grows_with_the_number_of_calls_even_if_all_are_alike(monkeypatch):
    compared = []
    monkeypatch.setattr(pairing, "agreement", lambda *calls: compared.append(calls) or 0)
    count = 400
    result = through(*([chat(wire=during(0)) for _ in range(count)] for _ in range(2)))
    assert len(result.pairs) == count
    assert count <= len(compared) <= 20 * count


def test_the_log_says_why_a_call_is_unpaired_and_quotes_nothing(caplog):
    with caplog.at_level("DEBUG", "tapdiff.analysis.gateway"):
        through([chat("A secret question."), chat("A secret question.")], chat("A secret question."))
    assert "Client call #2 is unpaired: it repeats the request and the answer of client call #1." in caplog.messages
    assert "secret" not in caplog.text
