"""Whatever a request holds, passing it on is quiet, and losing any one part of it is not."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.gateway.sides import chat, responses, serious, through, treatments

quick = settings(max_examples=30)

KEYS = st.sampled_from(
    ["type", "role", "content", "text", "name", "call_id", "output", "image_url", "url", "function", "parameters", "x"]
)
WORDS = st.sampled_from(
    ["user", "assistant", "function", "function_call", "function_call_output", "reasoning", "input_image", "", "//["]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
FIELDS = st.dictionaries(st.sampled_from(["tools", "tool_choice", "text", "response_format", "model", "n", "x"]), JSON)
BODIES = st.tuples(st.sampled_from([chat, responses]), st.lists(JSON, max_size=3), FIELDS)
MESSAGES = st.lists(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["system", "user", "assistant"]), "content": st.text("ab", min_size=1)}
    ),
    min_size=2,
    max_size=8,
)
SAME_CALL = {"request_headers": [("x-request-id", "req_4711")]}


def sent(body):
    side, items, fields = body
    return side(items, wire=SAME_CALL, **fields)


@quick
@given(BODIES)
def test_any_request_that_is_passed_on_is_kept(body):
    result = through(sent(body), sent(body))
    assert set().union(*treatments(result).values()) == {"kept"}
    assert [finding.rule for finding in result.findings if finding.party == "gateway"] == []


@quick
@given(BODIES, BODIES)
def test_any_two_requests_can_be_compared(client, upstream):
    assert len(through(sent(client), sent(upstream)).pairs) == 1


@quick
@given(MESSAGES, st.data())
def test_the_loss_of_any_message_is_an_error(messages, data):
    lost = data.draw(st.integers(0, len(messages) - 1))
    assert serious(through(responses(messages), chat(messages))) == []
    rest = messages[:lost] + messages[lost + 1 :]
    assert serious(through(responses(messages), chat(rest))) == [("gateway-dropped-input", "error")]
