"""Whatever is broken on either side, `gateway` comes to a verdict."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.gateway.sides import PDF, through
from tests.support import traffic
from tests.support.damage import damaged, disordered
from tests.support.traffic import assistant, system, user

CALL, CHAT_CALL = traffic.function_call("get", call_id="call_1"), traffic.chat_call("get", call_id="call_1")
THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "gAAAA"}
SEARCH = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "rota"}}
FORMAT = {"name": "reply", "schema": traffic.schema("a", "b")}
FILE = {"filename": "a.pdf", "file_data": PDF}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [user([{"type": "input_file", **FILE}]), THOUGHT, SEARCH, CALL, traffic.function_output(CALL), user("Go")],
    "tools": [traffic.tool("get")],
    "tool_choice": {"type": "function", "name": "get"},
    "text": {"format": {"type": "json_schema", **FORMAT}},
    "max_output_tokens": 16,
    "previous_response_id": "resp_4711",
}
CHAT = {
    "messages": [
        system("Be brief."),
        user([{"type": "file", "file": FILE}]),
        assistant("Checking.") | {"tool_calls": [CHAT_CALL], "reasoning_content": "Hm."},
        traffic.chat_output(CHAT_CALL),
        user("Go"),
    ],
    "tools": [traffic.chat_tool("get")],
    "response_format": {"type": "json_schema", "json_schema": FORMAT},
    "max_tokens": 5,
}
PROTOCOLS = [
    ("/responses", RESPONSES, traffic.response(THOUGHT, SEARCH, "Done.", CALL), traffic.response_events),
    ("/chat/completions", CHAT, traffic.completion("Done.", CHAT_CALL), traffic.chat_chunks),
]


@st.composite
def side(draw):
    path, request, answer, stream = draw(st.sampled_from(PROTOCOLS))
    history = "input" if "input" in request else "messages"
    request = draw(damaged(request | {history: draw(disordered(request[history]))}))
    error = traffic.api_error(param=f"{history}[1].id", code="unknown_parameter")
    reply = draw(st.one_of(damaged(answer), damaged(error), disordered(stream(answer)), damaged(stream(answer))))
    status = draw(st.sampled_from([200, 200, 400, 503]))
    if isinstance(reply, list):
        reply = [event if isinstance(event, dict) else str(event) for event in reply]
    return traffic.exchange(path, request, reply, status=status, request_headers=[("x-request-id", "req_4711")])


@settings(max_examples=60)
@given(side(), side())
def test_damaged_sides_are_still_compared(client, upstream):
    assert len(through(client, upstream).pairs) == 1
