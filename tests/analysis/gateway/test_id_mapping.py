import pytest

from tests.analysis.gateway.sides import HELLO, only, responses, serious, through, treatments
from tests.support.traffic import function_call, function_output, response, response_events, tool, user

ENCRYPTED = "gAAAAABpQk1-c2VhbGVkIHRob3VnaHRzIG9mIGEgbW9kZWw="
WRAPPED = f"gw:cm91dGUx;{ENCRYPTED}"
SPOILT = [ENCRYPTED[:20], ENCRYPTED.replace("-", "+"), f"{ENCRYPTED}AAAA"]


def thought(encrypted=ENCRYPTED, **fields):
    return {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted} | fields


def asking(item):
    return responses([user("Go."), item, user("And?")])


def answering(item):
    return responses(reply=response(item, HELLO))


def loop(item, call_id="call_1", replayed=None):
    call, tools = function_call("get", call_id=call_id), [tool("get")]
    history = [user("Go."), replayed or item, call, function_output(call)]
    return [responses([user("Go.")], response(item, call), tools=tools), responses(history, tools=tools)]


@pytest.mark.parametrize("spoilt", SPOILT)
@pytest.mark.parametrize("kind", ["reasoning", "compaction"])
def test_altered_encrypted_content_either_way(spoilt, kind):
    whole, altered = thought(type=kind), thought(spoilt, type=kind)
    assert "encrypted_content" in only(through(asking(whole), asking(altered)), "gateway-changed-input")
    assert "encrypted_content" in only(through(answering(altered), answering(whole)), "gateway-changed-output")
    assert serious(through(asking(whole), asking(whole))) == []


def test_an_altered_value_that_is_replayed_is_one_finding():
    only(through(loop(thought(SPOILT[0])), loop(thought(), replayed=thought(SPOILT[0]))), "gateway-changed-output")


def test_what_a_gateway_replaces_and_restores_is_translated():
    result = through(loop(thought(WRAPPED, id="gw_1"), "gw_2"), loop(thought()))
    assert serious(result) == []
    assert (
        treatments(result)["input[].encrypted_content"] == treatments(result)["response tool call id"] == {"translated"}
    )


def test_a_prefix_that_is_never_seen_taken_off():
    assert "prefix" in only(
        through(*map(answering, (thought(WRAPPED), thought()))), "gateway-changed-output", "warning"
    )


def test_another_id_for_reasoning_or_a_reference():
    assert "rs_2" in only(
        through(*map(answering, (thought(id="rs_2"), thought()))), "gateway-changed-output", "warning"
    )
    references = (asking({"type": "item_reference", "id": name}) for name in ("msg_1", "msg_2"))
    assert "msg_2" in only(through(*references), "gateway-changed-input", "warning")


def streaming(done, final):
    *events, _ = response_events(answer := response(thought(done), HELLO))
    return responses(reply=[*events, response_events(answer | {"output": [thought(final), answer["output"][1]]})[-1]])


def test_a_stream_may_encrypt_the_same_reasoning_twice():
    upstream = streaming(ENCRYPTED, ENCRYPTED[::-1])
    assert serious(through(streaming(ENCRYPTED, ENCRYPTED), upstream)) == []
    only(through(streaming(SPOILT[0], ENCRYPTED[::-1]), upstream), "gateway-changed-output")
    assert "output_item.done" in only(through(streaming(None, ENCRYPTED[::-1]), upstream), "gateway-dropped-output")
