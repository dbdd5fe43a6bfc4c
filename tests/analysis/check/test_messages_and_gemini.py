"""The rules of `check` on Anthropic Messages and Gemini calls."""

import json
import re

import anthropic
import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tapdiff.analysis.check.rules.sdk_claims import PYTHON_CRASHES
from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.damage import damaged, disordered, torn
from tests.support.judging import Case, all_findings, each, findings, verdicts
from tests.support.native_traffic import on_gemini, on_messages

OPENAI_WORDS = re.compile(
    r"finish_reason|choices|output_text|output_index|response\.[a-z]|function_call\b|call_id|previous_response_id"
    r"|max_output_tokens|reasoning_tokens|encrypted_content|incomplete_details|stream_options|sequence_number"
    r"|\.done|\.added|input_image|instructions|Azure|Node SDK|\btool_calls"
)
TEXT = "The order left our warehouse on Monday."
CALL, TOOLS = n.tool_use(), [n.messages_tool()]
HELLO, CALLING = n.message(TEXT), n.message(n.thinking(), CALL)
EVENTS = n.message_events(n.message(TEXT, CALL))
GENERATED = n.generated(TEXT)
CHUNKS = n.gemini_chunks(GENERATED)
SIGNED = n.function_call(signature=n.SIGNATURE)
FUNCTIONS = n.gemini_tools("find")
ORIGIN = t.BASE.removesuffix("/v1")


def streaming(events, **wire):
    return on_messages("Hi", events, wire, tools=TOOLS)


def without(name, events=EVENTS):
    """Less the first event of a type."""
    place = next(place for place, event in enumerate(events) if event["type"] == name)
    return [*events[:place], *events[place + 1 :]]


def reindexed(index):
    return [event | {"index": index} if event.get("index") == 1 else event for event in EVENTS]


def rejected(prompt, text, **request):
    return on_messages(prompt, n.messages_error(text), {"status": 400}, **request)


def rejected_by_gemini(prompt, text, **request):
    return on_gemini(prompt, n.gemini_error(text), {"status": 400}, **request)


def loop(*replayed, results=None, reply=None, wire=None):
    history = [t.user("Hi"), n.assistant(*replayed), t.user(results or [n.tool_result(CALL)])]
    return [on_messages("Hi", CALLING, tools=TOOLS), on_messages(history, reply or HELLO, wire, tools=TOOLS)]


def gemini_loop(*replayed, results=None, reply=GENERATED, wire=None):
    results = results or [n.function_response()]
    history = [n.content("user", "Hi"), n.content("model", *replayed), n.content("user", *results)]
    first = on_gemini("Hi", n.generated(SIGNED), tools=FUNCTIONS)
    return [first, on_gemini(history, reply, wire, tools=FUNCTIONS)]


def quota(period):
    details = [{"violations": [{"quotaId": f"GenerateRequests{period}PerProject"}]}, {"retryDelay": "48s"}]
    error = n.gemini_error("You exceeded your current quota.", 429, "RESOURCE_EXHAUSTED", details=details)
    return on_gemini("Hi", error, {"status": 429})


def counted(**counts):
    return n.generated(TEXT, usageMetadata={"promptTokenCount": 40, "candidatesTokenCount": 12} | counts)


SOUND, SOUND_GEMINI = streaming(EVENTS), on_gemini("Hi", CHUNKS)
UNNAMED = re.sub(rb"event: \w+\n", b"", SOUND.response_body)
BROKEN_STREAMS = {
    "error stream-never-finished": EVENTS[:5],
    "error stream-start-missing": without("message_start"),
    "error stream-restarted": [*EVENTS[:4], *EVENTS],
    "error item-never-announced": without("content_block_start"),
    "error closing-event-missing": without("content_block_stop"),
    "error events-after-end": [*EVENTS, EVENTS[3]],
    "error event-out-of-order": [*EVENTS[:7], EVENTS[8], EVENTS[7], *EVENTS[9:]],
    "error event-repeated": [*EVENTS[:3], *EVENTS[2:]],
    "error output-index-wrong": reindexed(2),
    "error delta-for-wrong-item": [*EVENTS[:11], EVENTS[3] | {"index": 1}, *EVENTS[11:]],
    "error event-field-missing": [*EVENTS[:-2], EVENTS[-2] | {"usage": None}, EVENTS[-1]],
    "error failure-inside-200": [*EVENTS[:5], n.messages_error("Overloaded", "overloaded_error")],
    "error tool-arguments-not-json": [*EVENTS[:-4], *EVENTS[-3:]],
    "warning answer-unfinished": without("message_delta"),
}
NO_PARALLEL = {"tools": TOOLS, "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
PARALLEL = {"tools": TOOLS, "tool_choice": {"type": "auto", "disable_parallel_tool_use": False}}
TWO_CALLS = n.message(n.tool_use(id="1"), n.tool_use(id="2"))
NO_THINKING = {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}
AS_JSON = {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": t.schema("id")}}
REFUSAL = {"status": 400}

CASES = [
    *(Case(verdict, "", streaming(events), SOUND) for verdict, events in BROKEN_STREAMS.items()),
    Case("error output-index-wrong", "share index 0", streaming(reindexed(0)), SOUND),
    Case("error event-name-wrong", "no event: line", streaming(EVENTS, response_body=UNNAMED), SOUND),
    Case("error stream-never-finished", "no finishReason", on_gemini("Hi", CHUNKS[:-1]), SOUND_GEMINI),
    Case(
        "error stream-never-finished",
        "no finishReason",
        on_gemini("Hi", n.as_array(CHUNKS)[:-60], method="streamGenerateContent"),
        on_gemini("Hi", n.as_array(CHUNKS), method="streamGenerateContent"),
    ),
    Case(
        "warning events-after-end",
        "finishReason",
        on_gemini("Hi", [*CHUNKS, CHUNKS[0] | {"usageMetadata": None}]),
        SOUND_GEMINI,
    ),
    Case("error stream-framing-wrong", "[DONE]", on_gemini("Hi", [*CHUNKS, "[DONE]"]), SOUND_GEMINI),
    Case(
        "error stream-framing-wrong",
        "alt=sse|array",
        on_gemini("Hi", n.as_array(CHUNKS), method="streamGenerateContent?alt=sse"),
        SOUND_GEMINI,
    ),
    Case(
        "error failure-inside-200",
        "UNAVAILABLE",
        on_gemini("Hi", [CHUNKS[0], n.gemini_error("Overloaded", 503, "UNAVAILABLE")]),
        SOUND_GEMINI,
    ),
    Case(
        "error usage-sums-wrong",
        "totalTokenCount is 90|candidatesTokenCount + thoughtsTokenCount 42",
        on_gemini("Hi", counted(thoughtsTokenCount=30, totalTokenCount=90)),
        on_gemini("Hi", counted(thoughtsTokenCount=30, totalTokenCount=82)),
    ),
    Case(
        "warning usage-missing", "usageMetadata", on_gemini("Hi", n.generated(TEXT, usageMetadata=None)), SOUND_GEMINI
    ),
    Case(
        "warning usage-zero",
        "input_tokens",
        on_messages("Hi", n.message(TEXT, usage={"input_tokens": 0, "output_tokens": 9})),
        on_messages(
            "Hi", n.message(TEXT, usage={"input_tokens": 0, "cache_read_input_tokens": 50, "output_tokens": 9})
        ),
    ),
    Case(
        "error usage-in-other-names",
        "prompt_tokens",
        on_messages("Hi", n.message(TEXT, usage={"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18})),
        SOUND,
    ),
    Case("error answer-in-other-protocol", "content", on_messages("Hi", t.completion(TEXT, model=n.CLAUDE)), SOUND),
    Case(
        "warning answer-empty",
        "content",
        on_messages("Hi", n.message(usage={"input_tokens": 9, "output_tokens": 3})),
        SOUND,
    ),
    Case(
        "note answer-cut-off", "paused|pause_turn", on_messages("Hi", n.message(TEXT, stop_reason="pause_turn")), SOUND
    ),
    Case(
        "warning answer-cut-off",
        "empty|MALFORMED_FUNCTION_CALL",
        on_gemini("Hi", n.generated(finish="MALFORMED_FUNCTION_CALL")),
        SOUND_GEMINI,
    ),
    Case(
        "warning answer-refused",
        "blocked the prompt|blockReason is SAFETY",
        on_gemini("Hi", n.generated(candidates=None, promptFeedback={"blockReason": "SAFETY"})),
        SOUND_GEMINI,
    ),
    Case(
        "error finish-reason-wrong",
        "stop_reason is tool_use",
        on_messages("Hi", n.message(TEXT, stop_reason="tool_use")),
        SOUND,
    ),
    Case(
        "error tool-choice-ignored",
        "disable_parallel_tool_use is true",
        on_messages("Hi", TWO_CALLS, **NO_PARALLEL),
        on_messages("Hi", TWO_CALLS, **PARALLEL),
    ),
    Case(
        "warning tool-arguments-break-schema",
        "find",
        on_gemini("Hi", n.generated(n.function_call(id=7)), tools=FUNCTIONS),
        on_gemini("Hi", n.generated(n.function_call(id="7")), tools=FUNCTIONS),
    ),
    Case(
        "error undeclared-tool-called",
        "find",
        on_gemini("Hi", n.generated(n.function_call())),
        on_gemini("Hi", n.generated(n.function_call()), cachedContent="cachedContents/1"),
    ),
    Case(
        "error output-format-ignored",
        "responseJsonSchema",
        on_gemini("Hi", GENERATED, **AS_JSON),
        on_gemini("Hi", n.generated('{"id": "7"}'), **AS_JSON),
    ),
    Case(
        "error stop-sequence-ignored",
        "stop sequence",
        on_messages("Hi", HELLO, stop_sequences=["left"]),
        on_messages("Hi", HELLO, stop_sequences=["END"]),
    ),
    Case(
        "warning reasoning-not-turned-off",
        "thinkingBudget: 0|thoughtsTokenCount is 30",
        on_gemini("Hi", counted(thoughtsTokenCount=30, totalTokenCount=82), **NO_THINKING),
        on_gemini("Hi", GENERATED, **NO_THINKING),
    ),
    Case("warning signature-missing", "signature", on_messages("Hi", n.message(n.thinking(signature=""), TEXT)), SOUND),
    Case("warning reasoning-not-replayed", "thinking block", loop(CALL), loop(n.thinking(), CALL)),
    Case(
        "warning reasoning-not-replayed",
        "parts[0].thoughtSignature",
        gemini_loop(n.function_call()),
        gemini_loop(SIGNED),
    ),
    Case(
        "error reasoning-not-replayed",
        "thoughtSignature|refused",
        gemini_loop(
            n.function_call(), reply=n.gemini_error("Function call is missing a thought_signature"), wire=REFUSAL
        ),
        gemini_loop(SIGNED),
    ),
    Case(
        "error signature-refused",
        "messages[1].content[0].signature is not the signature that call #1 returned",
        loop(
            n.thinking(signature="c2ln"),
            CALL,
            reply=n.messages_error("messages.1.content.0: Invalid `signature` in `thinking` block"),
            wire=REFUSAL,
        ),
        loop(n.thinking(), CALL),
    ),
    Case(
        "error tool-call-unanswered",
        "tool_result block",
        loop(n.thinking(), CALL, results="Well?"),
        loop(n.thinking(), CALL),
    ),
    Case(
        "warning tool-result-out-of-order",
        "messages[2].content[1]",
        loop(n.thinking(), CALL, results=[n.text_block("Here:"), n.tool_result(CALL)]),
        loop(n.thinking(), CALL, n.text_block("Wait."), results=[n.tool_result(CALL), n.text_block("There.")]),
    ),
    Case(
        "error tool-call-unanswered",
        "functionResponse part|contents[1].parts[1]",
        gemini_loop(SIGNED, n.function_call(id="8")),
        gemini_loop(SIGNED, n.function_call(id="8"), results=[n.function_response(), "And:", n.function_response()]),
    ),
    Case(
        "error tool-result-without-call",
        "name",
        gemini_loop(SIGNED, results=[n.function_response("seek")]),
        gemini_loop(SIGNED),
    ),
    Case(
        "error written-for-other-protocol",
        "messages[0].role is system|in system",
        rejected([t.system("Be brief."), t.user("Hi")], 'messages: Unexpected role "system".'),
        on_messages([t.user("Hi"), t.system("Be brief.")], HELLO),
    ),
    Case("warning written-for-other-protocol", "stop_sequences", on_messages("Hi", HELLO, stop=["END"]), SOUND),
    Case(
        "warning written-for-other-protocol",
        "tools[0] is a Chat tool",
        on_messages("Hi", HELLO, tools=[t.chat_tool("a")]),
        SOUND,
    ),
    Case(
        "error written-for-other-protocol",
        "the role model",
        rejected_by_gemini([n.content("assistant", "Hi")], "Please use a valid role: user, model."),
        SOUND_GEMINI,
    ),
    Case(
        "error request-rejected",
        "messages[0].content[0].text",
        rejected([t.user([n.text_block("")])], "messages.0.content.0.text: Must not be empty"),
        SOUND,
    ),
    Case(
        "error request-rejected",
        "parameters.additionalProperties (function)",
        rejected_by_gemini(
            "Hi",
            """Invalid JSON payload received. Unknown name "additionalProperties" at """
            """'tools[0].function_declarations[0].parameters': Cannot find field.""",
            tools=FUNCTIONS,
        ),
        SOUND_GEMINI,
    ),
    Case(
        "error context-window-exceeded",
        n.GEMINI,
        rejected_by_gemini("Hi", "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        SOUND_GEMINI,
    ),
    Case("error rate-limited", "RESOURCE_EXHAUSTED", quota("PerMinute"), SOUND_GEMINI),
    Case("error quota-exhausted", "RESOURCE_EXHAUSTED", quota("PerDay"), SOUND_GEMINI),
    Case(
        "error server-error",
        "529|overloaded",
        on_messages("Hi", n.messages_error("Overloaded", "overloaded_error"), {"status": 529}),
        SOUND,
    ),
    *(
        Case(verdict, words, build("Hi", b"", {"url": ORIGIN + path, "status": 404}), SOUND)
        for verdict, words, build, path in [
            ("error path-doubled", "before /v1 for Anthropic's", on_messages, "/v1/v1/messages"),
            ("error path-doubled", "/v1/v1beta", on_gemini, "/v1/v1beta/models/g:generateContent"),
            ("error path-doubled", "/models/models", on_gemini, "/v1beta/models/models/g:generateContent"),
            ("error base-path-wrong", "likely /v1/messages", on_messages, "/messages"),
            (
                "error base-path-wrong",
                "likely /v1beta/models/g:generateContent",
                on_gemini,
                "/models/g:generateContent",
            ),
            ("error route-missing", "no route for Messages", on_messages, "/v1/messages"),
        ]
    ),
]


@each(*CASES)
def test_a_fault_is_found_and_its_twin_is_quiet(case):
    case.check()
    faulty = case.faulty if isinstance(case.faulty, list) else [case.faulty]
    [finding] = findings(*faulty)
    if finding.rule != "answer-in-other-protocol":
        assert not OPENAI_WORDS.search(f"{finding.message} {finding.hint}"), (finding.message, finding.hint)


def test_counting_tokens_is_no_answer_and_no_fault():
    counts = [
        on_messages("Hi", {"input_tokens": 9}, {"url": f"{t.BASE}/messages/count_tokens"}),
        on_gemini("Hi", {"totalTokens": 9}, method="countTokens"),
    ]
    assert verdicts(*counts) == []


def test_another_vendors_route_is_no_guide_to_a_base_path():
    working = on_messages("Hi", HELLO, {"url": f"{ORIGIN}/anthropic/v1/messages"})
    assert verdicts(working, t.on_chat("Hi", b"", {"status": 404})) == ["error route-missing"]


def final_message(body):
    """What Anthropic's own stream helper makes of a body."""
    reply = httpx2.Response(200, content=body, headers={"content-type": "text/event-stream"})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: reply))
    client = anthropic.Anthropic(api_key="test", base_url=ORIGIN, http_client=http)
    with client.messages.stream(model=n.CLAUDE, max_tokens=9, messages=[]) as stream:
        return stream.get_final_message()


def test_each_claim_that_the_sdk_crashes_is_true():
    assert final_message(SOUND.response_body).content[0].text == TEXT
    exchanges = map(streaming, BROKEN_STREAMS.values())
    claimed = [one for one in exchanges if PYTHON_CRASHES in findings(one)[0].message]
    assert len(claimed) == 3
    for body in (*(one.response_body for one in claimed), UNNAMED):
        with pytest.raises((RuntimeError, IndexError, AssertionError)):
            final_message(body)


HEALTHY = [
    loop(n.thinking(), CALL)[1],
    on_messages("Hi", CALLING, thinking={"type": "disabled"}, system="Be brief.", stop_sequences=["a"], **NO_PARALLEL),
    streaming(n.message_events(n.message(n.thinking(), TEXT, CALL))),
    gemini_loop(SIGNED)[1],
    on_gemini("Hi", n.generated({"text": "Hm.", "thought": True}, SIGNED), tools=FUNCTIONS, **AS_JSON),
    on_gemini("Hi", n.gemini_chunks(n.generated(TEXT, SIGNED)), toolConfig={"functionCallingConfig": {"mode": "ANY"}}),
]


@st.composite
def damaged_exchanges(draw):
    healthy = draw(st.sampled_from(HEALTHY))
    if frames := re.findall(rb"data: (.*)", healthy.response_body):
        events = draw(damaged(draw(disordered(map(json.loads, frames)))))
        body = (
            n.as_array(events)
            if draw(st.booleans())
            else "".join(f"data: {json.dumps(e)}\n\n" for e in events).encode()
        )
    else:
        body = json.dumps(draw(damaged(json.loads(healthy.response_body)))).encode()
    return t.exchange(
        "",
        draw(damaged(json.loads(healthy.request_body))),
        draw(torn(body)) if draw(st.integers(0, 3)) == 3 else body,
        url=healthy.url,
        status=draw(st.sampled_from([200] * 8 + [None, 400, 404, 429, 529])),
        ending=draw(st.sampled_from(["complete", "client-closed", "upstream-closed", "timeout"])),
    )


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.lists(damaged_exchanges(), min_size=1, max_size=3))
def test_damaged_calls_are_judged_in_their_own_protocols_words(exchanges):
    # Damage can make such a word a model's name, which a finding rightly quotes.
    captured = b"".join(exchange.request_body + exchange.response_body for exchange in exchanges)
    for finding in all_findings(*exchanges):
        words = " ".join([finding.message, finding.hint, *(evidence.path for evidence in finding.evidence)])
        assert all(word[0].encode() in captured for word in OPENAI_WORDS.finditer(words)), (finding.rule, words)


def growing(marks_cache, most_tokens=1_000_000, asks=lambda turn: [], **request):
    """Twelve turns of a thousand tokens each. The server counts no more than `most_tokens`."""
    history, calls = [], []
    for turn in range(12):
        text = n.text_block(f"Page {turn}. " + "The shop opens at ten. " * 180)
        marked = text | {"cache_control": {"type": "ephemeral"}} if marks_cache else text
        answer = n.message(
            f"Noted {turn}.", usage={"input_tokens": min(1000 * (turn + 1), most_tokens), "output_tokens": 5}
        )
        calls.append(on_messages([*history, t.user([*asks(turn), marked])], answer, **request))
        history += [t.user([*asks(turn), text]), n.assistant(*answer["content"])]
    return calls


@pytest.mark.parametrize("marks_cache", [False, True])
def test_a_history_that_outgrows_what_the_server_reads_is_found(marks_cache):
    assert verdicts(*growing(marks_cache)) == []
    assert verdicts(*growing(marks_cache, 2048)) == ["warning input-not-counted"]
    assert verdicts(*growing(marks_cache, 2048, context_management={"edits": [{"type": "compact_20260112"}]})) == []


def test_a_moving_cache_mark_does_not_bring_an_old_fault_up_on_every_turn():
    [finding] = findings(*growing(True, asks=lambda turn: [n.tool_result({"id": "toolu_lost"})] * (turn == 3)))
    assert (finding.rule, [call.number for call in finding.calls]) == ("tool-result-without-call", [4, 5])
