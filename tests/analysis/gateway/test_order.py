import pytest

from tests.analysis.gateway.sides import HELLO, chat, only, responses, serious, through
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    completion,
    function_call,
    function_output,
    message,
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


def test_system_text_must_stay_behind_the_messages_that_it_followed():
    sent = [system("Be brief."), user("Bikes?"), assistant("Yes."), system("No more bikes."), user("Still?")]
    for start in ([sent[0], sent[3]], [system("Be brief.\n\nNo more bikes.")]):
        result = through(chat(sent), responses([*start, *sent[1:3], sent[4]]))
        assert "moved the system text at messages[3]" in only(result, "gateway-changed-input", "warning")


@pytest.mark.parametrize(("role", "severity"), [(user, "error"), (system, "warning")])
def test_joined_texts_must_keep_their_order(role, severity):
    def joined(text):
        return through(
            chat([role("Say no."), role("no"), role("Then stop."), user("Go.")]), responses([role(text), user("Go.")])
        )

    assert serious(joined("Say no.\nno\nThen stop.")) == []
    assert "out of order" in only(joined("Then stop.\nSay no.\nno"), "gateway-changed-input", severity)


@pytest.mark.parametrize("commentary", ["Let me look.", "It is late."])
def test_commentary_may_be_dropped_but_not_joined_to_the_answer(commentary):
    items = message(commentary) | {"phase": "commentary"}, message("It is late.") | {"phase": "final_answer"}
    upstream = responses(reply=response(*items))
    assert serious(through(chat(reply=completion("It is late.")), upstream)) == []
    result = through(chat(reply=completion(f"{commentary}It is late.")), upstream)
    assert "commentary" in only(result, "gateway-changed-output")
