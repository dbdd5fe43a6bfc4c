from tests.support.judging import Case, each, refused
from tests.support.traffic import assistant, function_call, function_output, message, on_responses, response, tool, user

BARE = {"type": "reasoning", "id": "rs_1", "summary": []}
SEALED = BARE | {"encrypted_content": "gAAAA"}
CALL = function_call("look_up")
REMARK = message("Let me look.") | {"phase": "commentary"}
TOOLS = [tool("look_up")]


def loop(output, replayed, refusal=None, **request):
    request |= {"store": False, "tools": TOOLS}
    history = [user("Hi"), *replayed, function_output(CALL)]
    first = on_responses([user("Hi")], response(*output, tools=TOOLS), **request)
    if refusal:
        return [first, refused(history, *refusal, **request)]
    return [first, on_responses(history, response("Done.", tools=TOOLS), **request)]


def whole():
    return loop([SEALED, CALL], [SEALED, CALL], include=["reasoning.encrypted_content"])


@each(
    Case("warning reasoning-not-replayed", "reasoning|encrypted_content", loop([SEALED, CALL], [CALL]), whole()),
    Case("note reasoning-not-replayed", "reasoning", loop([BARE, CALL], [CALL]), whole()),
    Case(
        "error reasoning-not-replayed",
        "refused",
        loop([SEALED, CALL], [CALL], (400, "Item 'fc_1' was provided without its required 'reasoning' item")),
        whole(),
    ),
    Case(
        "error unstored-item-sent-by-id",
        "store: false|encrypted_content",
        loop([BARE, CALL], [BARE, CALL], (404, "Item with id 'rs_1' not found.")),
        whole(),
    ),
    Case(
        "warning unstored-item-sent-by-id",
        "item_reference",
        loop([SEALED, CALL], [{"type": "item_reference", "id": "rs_1"}, CALL]),
        whole(),
    ),
    Case(
        "error reasoning-without-its-item",
        "input[1]|following",
        refused([user("Hi"), SEALED, user("Well?")], 400, "Bad item 'rs_1'."),
        whole(),
    ),
    Case(
        "error encrypted-reasoning-refused",
        "encrypted_content",
        refused(error={"code": "invalid_encrypted_content"}),
        whole(),
    ),
    Case(
        "warning encrypted-reasoning-missing",
        "include",
        on_responses("Hi", response(BARE, "Yes."), include=["reasoning.encrypted_content"]),
        whole(),
    ),
    Case(
        "warning phase-not-replayed",
        "phase",
        loop([REMARK, CALL], [assistant("Let me look."), CALL]),
        loop([REMARK, CALL], [REMARK, CALL]),
    ),
    Case(
        "error reasoning-not-replayed",
        "thought_signature",
        loop([CALL], [CALL], (400, "The call is missing a thought_signature.")),
        whole(),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()
