"""No damaged body or event order crashes a reader, the linking, the tables, a rule or a report."""

import json
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tapdiff.analysis.check import evaluate_traffic
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import gather
from tapdiff.tap.store.capture import open_capture
from tests.support import traffic as build
from tests.support.damage import damaged, disordered, torn

CALL, CHAT_CALL = build.function_call("look_up"), build.chat_call("look_up")
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]}
FORMAT = {"name": "order", "schema": build.schema("id"), "strict": True}
SETTINGS = {"model": "m", "store": False, "temperature": 0.2, "parallel_tool_calls": False, "stream": True}
ON_RESPONSES = SETTINGS | {
    "instructions": "Be brief.",
    "tools": [build.tool("look_up", strict=True)],
    "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "look_up"}]},
    "text": {"format": {"type": "json_schema", **FORMAT}},
    "max_output_tokens": 5,
    "metadata": {"team": "shop"},
}
RESPONSE = build.response(REASONING, "订单", CALL, **ON_RESPONSES)
COMPLETION = build.completion("Hello.", CHAT_CALL)
PDF = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
REQUESTS = [
    ("/responses", ON_RESPONSES | {"input": [build.user([PDF])]}),
    ("/responses", ON_RESPONSES | {"input": [build.user([PDF]), *RESPONSE["output"], build.function_output(CALL)]}),
    ("/responses", {"input": [build.function_output(CALL)], "previous_response_id": RESPONSE["id"], "max_tokens": 2}),
    (
        "/responses",
        {"input": "Hi", "conversation": {"id": "conv_1"}, "n": 2, "response_format": {"type": "json_object"}},
    ),
    (
        "/chat/completions",
        SETTINGS
        | {
            "messages": [build.user("Hi"), COMPLETION["choices"][0]["message"], build.chat_output(CHAT_CALL)],
            "tools": [build.chat_tool("look_up")],
            "tool_choice": {"type": "function", "function": {"name": "look_up"}},
            "response_format": {"type": "json_schema", "json_schema": FORMAT},
            "max_tokens": 5,
            "stop": ["l"],
            "n": 2,
        },
    ),
    (f"/responses/{RESPONSE['id']}", None),
]
BODIES = [RESPONSE, build.response("Prose."), COMPLETION, build.api_error("Item 'rs_1' not found.", param="input[1]")]
STREAMS = [build.response_events(RESPONSE), build.chat_chunks(COMPLETION)]
ENDINGS = ["complete", "unknown", "client-closed", "upstream-closed", "timeout", "interrupted", "no-connection"]


@st.composite
def exchanges(draw):
    path, request = draw(st.sampled_from(REQUESTS))
    if draw(st.booleans()):
        events = draw(damaged(draw(disordered(draw(st.sampled_from(STREAMS))))))
        body = b"".join(f"data: {e if e == '[DONE]' else json.dumps(e)}\n\n".encode() for e in events)
    else:
        body = json.dumps(draw(damaged(draw(st.sampled_from(BODIES))))).encode()
    return build.exchange(
        path,
        draw(damaged(request)),
        draw(torn(body)) if draw(st.integers(0, 3)) == 3 else body,
        url=draw(st.sampled_from([build.BASE + path] * 9 + [""])),
        method="POST" if request else "GET",
        status=draw(st.sampled_from([200] * 8 + [None, 301, 400, 400, 404, 429, 500])),
        ending=draw(st.sampled_from(ENDINGS)),
        total_ms=draw(st.sampled_from([None, 100.0, 60_000.0])),
    )


def judge(calls):
    for finding in gather(evaluate_traffic(Traffic(calls), ())):
        assert finding.message
        assert finding.calls
        for evidence in finding.evidence:
            assert isinstance(evidence.shown, str)
            assert evidence.event is None or 0 <= evidence.event <= evidence.call.stream.events


def examples(count):
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


@examples(300)
@given(st.lists(exchanges(), min_size=1, max_size=3))
def test_damaged_calls_are_read_linked_and_judged(calls):
    judge(build.capture_of(*calls).calls)


@examples(10)
@given(st.lists(exchanges(), min_size=10, max_size=10))
def test_damaged_calls_go_through_the_tables(calls):
    with tempfile.TemporaryDirectory() as folder:
        capture = open_capture(build.write_capture(Path(folder, "capture"), *calls))
        assert (capture.path / "tables" / "events").exists()
    assert len(capture.calls) == len(calls)
    judge(capture.calls)
