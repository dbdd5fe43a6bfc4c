from tapdiff.show.conversation import conversation
from tests.support.screen import squeezed
from tests.support.traffic import (
    api_error,
    assistant,
    completion,
    exchange,
    function_call,
    function_output,
    on_chat,
    on_responses,
    response,
    usage,
    user,
)
from tests.support.views import text_of, traffic_of


def shown(*exchanges, number=0, full=False):
    traffic = traffic_of(*exchanges)
    lines = conversation(traffic.calls[number - 1], exchanges[number - 1], traffic, (), {}, full=full)
    return squeezed(text_of(lines))


def test_chained_history_is_rebuilt_and_marked():
    lookup = function_call("get_order", call_id="call_a")
    first = on_responses("Where is it?", response(lookup, id="resp_a"), instructions="Old.")
    answer = response("Shipped.", usage=usage(1200, 9, cached=1024))
    second = on_responses([function_output(lookup, "sent")], answer, previous_response_id="resp_a", instructions="New.")
    lines = shown(first, second)
    assert "turn 2, follows #1 by previous_response_id" in lines
    assert "tokens 1,200 in (1,024 cached), 9 out, cost unknown" in lines
    assert lines[lines.index("system instructions") :] == [
        *("system instructions", "│ New."),
        *("user rebuilt: held by the server", "│ Where is it?"),
        *("tool call get_order call_a rebuilt: held by the server", '│ {"id":"7"}'),
        *("tool result get_order call_a input[0]", "│ sent"),
        *("── answer ── stop", "assistant output[0]", "│ Shipped."),
    ]


def test_history_that_the_capture_lacks_is_owned_up_to():
    lines = shown(on_responses("And?", response("So.", usage=None), previous_response_id="resp_elsewhere"))
    assert "The server added earlier context that is not in the capture." in lines
    assert "tokens not reported, cost unknown" in lines


def test_long_histories_and_texts_fold_but_the_answer_does_not():
    history = [message for n in range(20) for message in (user(f"Question {n}"), assistant(f"Answer {n}"))]
    call = on_chat([*history, user("x" * 5_000)], completion("y" * 5_000))
    folded, full = shown(call), shown(call, full=True)
    assert {"… 26 more items; --full shows them", "│ … 1,000 more characters with --full", "│ " + "y" * 5_000} <= set(
        folded
    )
    assert "│ Question 10" not in folded
    assert {"│ Question 10", "│ " + "x" * 5_000} <= set(full)


def test_attachments_reasoning_and_hosted_tools_are_legible():
    pdf = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64," + "QUJD" * 500}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}], "encrypted_content": "abc"}
    search = {"type": "web_search_call", "action": {"query": "rain"}}
    text = "\n".join(shown(on_responses([user([pdf])], response(thought, search, "Done."))))
    assert "[file: a.pdf, application/pdf, 1,500 bytes inline, sha256:" in text
    assert "QUJD" not in text
    assert 'reasoning encrypted output[0]\n│ Hmm.\nhosted tool web_search_call output[1]\n│ {"query":"rain"}' in text


def test_a_failed_attempt_shows_its_own_error():
    refused = on_chat("Hello", api_error("Slow down.", code="rate_limit_exceeded"), {"status": 429})
    lines = shown(refused, on_chat("Hello", completion("Hi.")), number=1)
    assert "turn 1, attempts: #1 and #2" in lines
    assert lines[-1] == "│ HTTP 429 (rate_limit_exceeded): Slow down."


def test_a_background_call_shows_the_answer_that_a_poll_brought():
    started = on_responses("Hello", response(id="resp_b", status="queued"), background=True)
    poll = exchange("/responses/resp_b", None, response("Hi.", id="resp_b"), method="GET")
    assert shown(started, poll, number=1)[-3:] == ["── answer, from #2 ── stop", "assistant output[0]", "│ Hi."]


def test_other_traffic_shows_its_bodies():
    lines = shown(exchange("/embeddings", {"input": "a"}, b"<html>"))
    assert {'│ {"input": "a"}', "│ <html>"} <= set(lines)


def test_a_body_that_is_not_utf8_is_shown_with_escapes():
    assert shown(on_chat("Hello", b"Passerelle ferm\xe9e", {"status": 502}))[-1] == "│ Passerelle ferm\\xe9e"
