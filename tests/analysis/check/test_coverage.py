"""A run is inconclusive when over a twentieth of its calls could not be judged or compared, in every command."""

import pytest

from tapdiff.analysis.check import check
from tapdiff.analysis.compare import canary, compare
from tapdiff.analysis.findings.options import Options, Thresholds
from tapdiff.analysis.gateway import gateway
from tapdiff.tap.exchange import Notice
from tests.support import traffic as t

COMMANDS = {
    "check": lambda _, capture, options: check(capture, options),
    "compare": compare,
    "canary": canary,
    "gateway": lambda whole, capture, options: gateway(capture, whole, options),
}
OPEN_STREAM = t.response_events(t.response("Some words of an answer."))[:6]
UNJUDGED = {
    "lost body": (b"", {"gaps": ["response-body"]}),
    "recorder stopped": (OPEN_STREAM, {"ending": "interrupted"}),
}


def calls(count, start=0, reply=None, wire=None, **fields):
    def call(number):
        labels = {"request_headers": [("x-tapdiff-pair", str(number)), ("x-request-id", f"req_0123456789{number}")]}
        answer = t.response_events(t.response("Some words of an answer.")) if reply is None else reply
        return t.on_responses(f"Question {number}", answer, labels | (wire or {}), stream=True, store=False, **fields)

    return [call(number) for number in range(start, start + count)]


def inconclusive(result):
    errors = [found for found in result.findings if "inconclusive" in found.message]
    assert all((found.severity, found.party) == ("error", "recording") and result.fails(found) for found in errors)
    return [found.rule for found in errors]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", UNJUDGED)
def test_calls_that_cannot_be_judged(command, kind):
    def run(unjudged, **thresholds):
        capture = t.capture_of(*calls(40 - unjudged), *calls(unjudged, 40 - unjudged, *UNJUDGED[kind]))
        return COMMANDS[command](t.capture_of(*calls(40)), capture, Options(thresholds=Thresholds(**thresholds)))

    assert inconclusive(run(2)) == []
    assert any("2 calls" in sentence for sentence in run(2).not_checked)
    assert "too-few-judged" in inconclusive(run(3))
    assert "too-few-judged" not in inconclusive(run(3, min_judged=0.9))


@pytest.mark.parametrize(
    ("reply", "wire"),
    [(OPEN_STREAM, {"total_ms": 5_000.0}), (OPEN_STREAM[:2], {}), (b"", {"status": None, "total_ms": 1_500.0})],
    ids=["in a pause", "before the first token", "before the headers"],
)
def test_an_app_with_a_short_timeout_that_keeps_giving_up_is_no_pass(reply, wire):
    def run(count):
        return check(t.capture_of(*calls(1), *calls(count, 1, reply, wire | {"ending": "client-closed"})), Options())

    assert run(1).passed
    assert inconclusive(run(9)) == ["too-few-judged"]


def test_keep_alives_do_not_hide_a_stall():
    events = t.numbered([*OPEN_STREAM, *[{"type": "keepalive"}] * 2])
    times = [*range(len(OPEN_STREAM)), 15_000_000, 30_000_000]
    wire = {"ending": "client-closed", "total_ms": 30_500.0, "piece_times_us": times}
    result = check(t.capture_of(*calls(1, 0, events, wire)), Options())
    assert [(found.rule, found.severity) for found in result.findings] == [("stream-abandoned", "error")]


def test_answers_that_now_come_back_cancelled_are_no_pass():
    cancelled = t.capture_of(*calls(5, 0, t.response(status="cancelled")))
    assert inconclusive(compare(t.capture_of(*calls(5)), cancelled, Options())) == ["too-few-pairs"]


def test_entries_that_could_not_be_read_count():
    def run(count):
        return check(t.capture_of(*calls(19), notices=[Notice("unreadable-entry", "entry 3", count)]), Options())

    assert run(1).passed
    assert inconclusive(run(2)) == ["too-few-judged"]


def test_background_responses_that_nobody_fetched_are_no_pass():
    queued = t.response(status="queued", usage=None)
    made = t.on_responses("Hi", queued, background=True)
    fetched = t.exchange(f"/responses/{queued['id']}", None, t.response("Hello.", id=queued["id"]), method="GET")
    assert inconclusive(check(t.capture_of(made), Options())) == ["too-few-judged"]
    assert check(t.capture_of(made, fetched), Options()).passed


@pytest.mark.parametrize(("command", "rule"), [(compare, "too-few-pairs"), (gateway, "gateway-too-few-paired")])
def test_calls_with_no_partner(command, rule):
    def run(kept, **thresholds):
        return command(
            t.capture_of(*calls(20)), t.capture_of(*calls(kept)), Options(thresholds=Thresholds(**thresholds))
        )

    assert run(19).passed
    assert inconclusive(run(18)) == [rule]
    assert run(10, min_paired=0.5).passed
    assert inconclusive(run(19, min_paired=1)) == [rule]


def test_unpaired_and_unjudged_calls_add_up():
    before = t.capture_of(*calls(38), *calls(2, 38, *UNJUDGED["lost body"]))
    assert compare(before, t.capture_of(*calls(40)), Options()).passed
    assert inconclusive(compare(before, t.capture_of(*calls(39, 1)), Options())) == ["too-few-pairs"]


def test_a_baseline_does_not_excuse_thin_evidence():
    before, short = t.capture_of(*calls(20)), t.capture_of(*calls(15))
    assert inconclusive(compare(before, short, Options(), t.capture_of(*calls(15)))) == ["too-few-pairs"]


def test_an_app_that_now_leaves_its_streams_is_no_pass():
    left = t.capture_of(*calls(5, 0, OPEN_STREAM, {"ending": "client-closed"}))
    assert check(left, Options()).passed
    assert inconclusive(compare(t.capture_of(*calls(5)), left, Options())) == ["too-few-pairs"]


def test_tool_rounds_that_only_one_model_asked_for_do_not_count():
    call, offered = t.function_call("find"), {"tools": [t.tool("find")], "store": False}
    direct = t.on_responses([t.user("Hi")], t.response("Hello."), **offered)
    rounds = [
        t.on_responses([t.user("Hi")], t.response(call), **offered),
        t.on_responses([t.user("Hi"), call, t.function_output(call)], t.response("Hello."), **offered),
    ]
    result = compare(t.capture_of(direct), t.capture_of(*rounds), Options())
    assert result.passed
    assert next(m.values for m in result.measures if m.key == "input_tokens") == (20, 40)


def test_nor_does_an_agent_that_such_a_tool_runs():
    def run(*nested):
        call, offered = t.function_call("ask", '{"id":"What is the capital of Peru?"}'), {"tools": [t.tool("ask")]}
        return t.capture_of(
            t.on_responses([t.user("Hi")], t.response(call), **offered),
            *(t.on_responses(question, t.response("Lima.")) for question in nested),
            t.on_responses([t.user("Hi"), call, t.function_output(call)], t.response("Hello."), **offered),
        )

    direct = t.capture_of(t.on_responses([t.user("Hi")], t.response("Hello."), tools=[t.tool("ask")]))
    nested = run("Answer briefly: What is the capital of Peru?")
    assert compare(direct, nested, Options()).passed
    assert inconclusive(compare(direct, run("Something else entirely"), Options())) == ["too-few-pairs"]
    assert inconclusive(compare(nested, run(), Options())) == ["too-few-pairs"]  # both models asked for it


def test_many_polls_do_not_hide_lost_answers():
    queued = t.response(status="queued", usage=None)
    polls = [t.exchange(f"/responses/{queued['id']}", None, queued, method="GET") for _ in range(60)]
    done = t.exchange(f"/responses/{queued['id']}", None, t.response("Hello.", id=queued["id"]), method="GET")
    background = [t.on_responses("Hi", queued, background=True), *polls, done]
    assert check(t.capture_of(*background), Options()).passed
    assert not check(t.capture_of(*background, *calls(2, 0, *UNJUDGED["lost body"])), Options()).passed


def test_runs_in_which_nearly_every_call_failed_show_nothing():
    def run(failing):
        side = [*calls(10 - failing), *calls(failing, 10 - failing, t.api_error(), {"status": 500})]
        return compare(t.capture_of(*side), t.capture_of(*side), Options())

    assert run(5).passed
    assert [found.rule for found in run(9).findings if run(9).fails(found)] == ["nothing-answered"]


@pytest.mark.parametrize("command", ["check", "compare", "gateway"])
def test_other_requests_are_counted_by_path_in_the_verdict(command):
    paths = ["/embeddings", "/embeddings", "/files/file-Zx81Secret"]
    capture = t.capture_of(*calls(1), *(t.exchange(path, {"input": "a"}, {"data": []}) for path in paths))
    result = COMMANDS[command](t.capture_of(*calls(1)), capture, Options())
    assert result.passed
    assert result.scope.endswith(": 2 to /v1/embeddings and 1 to /v1/files/*.")


def test_gateway_lists_what_ignore_fields_hides():
    client, upstream = t.capture_of(*calls(1, temperature=0.2)), t.capture_of(*calls(1))
    result = gateway(client, upstream, Options(ignore_fields=("temperature",)))
    assert result.passed
    assert [(found.rule, "temperature" in found.message) for found in result.ignored] == [
        ("gateway-dropped-field", True)
    ]
