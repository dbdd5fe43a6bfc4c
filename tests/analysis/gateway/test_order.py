import pytest

from tests.analysis.gateway.sides import HELLO, chat, only, responses, serious, through
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    function_call,
    function_output,
    response,
    system,
    user,
)

ASK, MORE, CHECKING = user("Look it up."), user("And now?"), assistant("Checking.")
CALL, CHAT_CALL = function_call("get", call_id="call_1"), chat_call("get", call_id="call_1")
RESULT = function_output(CALL)
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
IMAGE = {"type": "input_image", "image_url": "https://files.example.test/door.png"}


def test_text_after_a_call_may_join_its_message():
    upstream = chat([ASK, CHECKING | {"tool_calls": [CHAT_CALL]}, chat_output(CHAT_CALL)])
    assert serious(through(responses([ASK, CALL, CHECKING, RESULT]), upstream)) == []


@pytest.mark.parametrize(
    ("sent", "forwarded", "late", "severity"),
    [
        ([ASK, CALL, RESULT, CHECKING, MORE], [ASK, CHECKING, MORE, CALL, RESULT], "the tool call get", "error"),
        ([user([IMAGE]), CHECKING, MORE], [CHECKING, MORE, user([IMAGE])], "door.png", "error"),
        ([ASK, MORE], [MORE, ASK], "the user text", "error"),
        ([ASK, THOUGHT, CALL, RESULT], [ASK, CALL, RESULT, THOUGHT], "the reasoning", "warning"),
        ([system("Be brief."), ASK], [ASK, system("Be brief.")], "the system text", "warning"),
    ],
)
def test_a_move_that_matters_is_one_finding(sent, forwarded, late, severity):
    assert late in only(through(responses(sent), responses(forwarded)), "gateway-changed-input", severity)


def test_reasoning_that_comes_back_after_the_text():
    result = through(responses(reply=response(HELLO, THOUGHT)), responses(reply=response(THOUGHT, HELLO)))
    assert "out of order" in only(result, "gateway-changed-output", "warning")
