from tapdiff.analysis.report.sharing import shared
from tests.support.judging import Case, each, findings, refused
from tests.support.traffic import (
    api_error,
    chat_chunks,
    chat_tool,
    completion,
    numbered,
    on_chat,
    on_responses,
    response,
    response_events,
)

EVENTS = response_events(response("The order has shipped."))
FAILED = response(status="failed", error={"code": "server_error", "message": "It broke."})
CHUNKS = chat_chunks(completion("The order has shipped."))


def fails(verdict, words, *exchanges):
    return Case(verdict, words, list(exchanges), on_responses("Hi", response("Hello.")))


def unanswered(ending, **wire):
    return on_responses("Hi", b"", {"status": None, "ending": ending} | wire)


@each(
    fails(
        "error authentication-failed",
        "401|req_7",
        refused(status=401, wire={"response_headers": [("x-request-id", "req_7")]}),
    ),
    fails("error authentication-failed", "permission", refused(status=403)),
    fails("error quota-exhausted", "insufficient_quota", refused(status=429, error={"code": "insufficient_quota"})),
    fails("error rate-limited", "429", refused(status=429)),
    fails("warning rate-limited", "A retry succeeded", refused(status=429), on_responses("Hi", response("Hello."))),
    fails("error server-error", "503", refused(status=503), refused(status=503)),
    fails("error timed-out", "504", refused(status=504)),
    fails("error timed-out", "timeout", unanswered("timeout")),
    fails("error timed-out", "30.0 s", unanswered("client-closed", total_ms=30_000.0)),
    Case("note timed-out", "disconnected", unanswered("client-closed"), unanswered("interrupted")),
    fails("error connection-failed", "No connection", unanswered("no-connection")),
    fails(
        "error connection-failed",
        "middle of the body",
        on_responses("Hi", b'{"id": "re', {"ending": "upstream-closed"}),
    ),
    fails("warning connection-failed", "no response", unanswered("unknown")),
    fails("error failure-inside-200", "200|error", refused(status=200)),
    fails("error failure-inside-200", "server_error", on_responses("Hi", FAILED)),
    fails("error failure-inside-200", "response.failed", on_responses("Hi", response_events(FAILED))),
    fails(
        "error failure-inside-200",
        "error event|overloaded",
        on_responses("Hi", [*EVENTS[:6], {"type": "error", "code": "overloaded"}]),
    ),
    fails(
        "error failure-inside-200",
        "error event",
        on_responses("Hi", numbered([*EVENTS[:6], {"type": "error"}, *EVENTS[6:]])),
    ),
    fails("error failure-inside-200", "error event", on_chat("Hi", [*CHUNKS[:3], api_error()])),
    fails("error context-window-exceeded", "context window", refused(error={"code": "context_length_exceeded"})),
    fails(
        "error tools-with-reasoning-refused",
        "reasoning_effort|/v1/responses",
        refused(chat=True, tools=[chat_tool("look_up")], error={"param": "reasoning_effort"}),
    ),
    fails("error no-recorded-answer", "tapdiff refused", refused(error={"code": "no_recorded_answer"})),
    fails("error no-recorded-answer", "tapdiff refused", refused(status=502, error={"code": "no_recorded_answer"})),
    fails("error request-rejected", "temperature", refused(temperature=0.2, error={"param": "temperature"})),
    fails("error request-rejected", "top_p", refused(status=422, text="top_p is not allowed", top_p=0.2)),
    fails(
        "error request-rejected",
        "tools[0].type (web_search)",
        refused(text="Tool type 'web_search' is unsupported.", tools=[{"type": "web_search"}]),
    ),
    fails(
        "error request-rejected",
        "input[0].id (item_reference)",
        refused([{"type": "item_reference", "id": "a"}], error={"param": "input[0].id"}),
    ),
    fails(
        "error request-rejected",
        "input[0].role (developer)",
        refused([{"role": "developer", "content": "Hi"}], text="Unexpected message role."),
    ),
    fails("error prompt-blocked", "content filter", refused(status=403, text="Your input was flagged.")),
    fails("error prompt-blocked", "content_filter", refused(error={"code": "content_filter", "param": "prompt"})),
    fails("error authentication-failed", "region", refused(status=403, error={"code": "unsupported_country"})),
    fails("error rate-limited", "500|should be 429", refused(status=500, text="RateLimitError from upstream")),
    fails(
        "error server-error",
        "refusal of temperature",
        refused(status=500, text="temperature is unsupported", error={"type": None}, temperature=0.2),
    ),
    fails(
        "error request-rejected",
        "input[0].content",
        on_responses("Hi", {"detail": [{"loc": ["body", "input", "list[Item]", 0, "content"]}]}, {"status": 422}),
    ),
    fails(
        "error request-rejected",
        "refused tools",
        refused(status=404, text="No endpoints found that support tool use.", chat=True, tools=[chat_tool("a")]),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_servers_sentence_stays_out_of_what_is_posted():
    [finding] = findings(refused(text="Secret words.", error={"code": "More secret words"}))
    assert "ecret" not in " ".join([finding.message, *(shared(shown.value) for shown in finding.evidence)])
    assert "Secret words." in [shown.value for shown in finding.evidence]


def test_one_fault_has_one_cause_on_both_protocols():
    on_chat_side = refused(chat=True, max_tokens=1, error={"param": "max_tokens"})
    on_responses_side = refused("Other", max_output_tokens=1, error={"param": "max_output_tokens"})
    [finding] = findings(on_chat_side, on_responses_side)
    assert len(finding.calls) == 2


def test_a_pasted_error_is_given_no_status_that_it_never_had():
    def pasted(code):
        (found,) = findings(on_chat("Hi", api_error(code=code), {"status": None, "url": "", "ending": "unknown"}))
        return found

    assert pasted("invalid_api_key").rule == "authentication-failed"
    assert "200" not in pasted("oops").message
