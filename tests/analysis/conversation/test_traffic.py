import json
import logging

import yaml

from tapdiff.analysis.check import evaluate_traffic
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.tap.importers import import_files
from tapdiff.tap.store.capture import open_capture
from tests.support import traffic as t


def linked(*exchanges):
    return Traffic(t.capture_of(*exchanges).calls)


def texts(items):
    return [item.text for item in items]


def parents(traffic):
    return [turn.parent and turn.parent.call.number for turn in traffic.turns]


def retry(count, **wire):
    return {"request_headers": [("x-stainless-retry-count", str(count))]} | wire


def test_a_chain_carries_input_and_answers_over_but_not_instructions():
    first = t.response("A1")
    _, turn = linked(
        t.on_responses([t.system("Kept."), t.user("Q1")], first, instructions="Once."),
        t.on_responses("Q2", t.response("A2"), previous_response_id=first["id"]),
    ).turns
    assert texts(turn.context()) == ["Kept.", "Q1", "A1", "Q2"]
    assert (texts(turn.system), texts(turn.new_items), turn.past_known) == (["Kept."], ["Q2"], True)


def test_a_chain_that_starts_outside_the_capture_has_an_unknown_past_throughout():
    first = t.response("A1")
    traffic = linked(
        t.on_responses("Q1", first, previous_response_id="resp_elsewhere"),
        t.on_responses("Q2", t.response("A2"), previous_response_id=first["id"]),
    )
    assert [turn.past_known for turn in traffic.turns] == [False, False]
    assert parents(traffic) == [None, 1]


def test_files_that_share_ids_link_within_their_own():
    def call(source, text, **request):
        return t.on_responses(text, t.response("A", id=f"resp_{text}"), {"source": source}, **request)

    follow = {"previous_response_id": "resp_Q1"}
    traffic = linked(call("a", "Q1"), call("b", "Q1"), call("a", "Q2", **follow), call("b", "Q2", **follow))
    assert parents(traffic) == [None, None, 1, 2]


def test_a_stored_conversation_holds_its_seed_its_turns_and_what_was_added():
    traffic = linked(
        t.exchange("/conversations", {"items": [t.user("Seed")]}, {"id": "conv_1", "object": "conversation"}),
        t.on_responses("Q1", t.response("A1"), conversation="conv_1"),
        t.exchange("/conversations/conv_1/items", {"items": [t.user("Aside")]}, {"object": "list"}),
        t.on_responses("Q2", t.response("A2"), conversation={"id": "conv_1"}),
        t.on_responses("Q3", t.response("A3"), conversation="conv_unseen"),
    )
    assert texts(traffic.turns[1].context()) == ["Seed", "Q1", "A1", "Aside", "Q2"]
    assert [turn.past_known for turn in traffic.turns] == [True, True, False]


def test_interleaved_conversations_link_by_their_replayed_history():
    traffic = linked(
        t.on_chat("Hi", t.completion("Red")),
        t.on_chat("Hi", t.completion("Blue")),
        t.on_chat([t.user("Hi"), t.assistant("Blue"), t.user("Why?")], t.completion("Sky")),
        t.on_responses([t.user("Hi"), t.assistant("Red"), t.user("Why?")], t.response("Rose")),
    )
    assert parents(traffic) == [None, None, 2, 1]
    assert [[turn.call.number for turn in tree] for tree in traffic.conversations()] == [[1, 4], [2, 3]]
    assert texts(traffic.turns[2].new_items) == ["Why?"]


def test_history_that_is_trimmed_still_links_but_does_not_extend_its_parent():
    messages = [t.user("Q1"), t.assistant("A1"), t.user("Q2"), t.assistant("A2"), t.user("Q3")]
    traffic = linked(
        *(
            t.on_chat(history, t.completion(f"A{n}"))
            for n, history in enumerate([messages[:1], messages[:3], messages[2:]], 1)
        )
    )
    assert parents(traffic) == [None, 1, 2]
    assert [turn.extends_parent for turn in traffic.turns] == [False, True, False]


def test_retries_link_to_their_first_attempt_and_a_repeated_question_does_not():
    traffic = linked(
        t.on_chat("Hi", t.api_error(), retry(0, status=429)),
        t.on_chat("Hi", t.api_error(), retry(1, status=500)),
        t.on_chat("Hi", t.completion("A"), retry(2)),
        t.on_chat("Hi", t.completion("B"), retry(0)),
    )
    assert [([call.number for call in turn.attempts], turn.call.number) for turn in traffic.turns] == [
        ([1, 2], 3),
        ([], 4),
    ]


def test_a_fall_back_to_chat_is_one_turn():
    (turn,) = linked(t.on_responses("Hi", b"Not Found", {"status": 404}), t.on_chat("Hi", t.completion("A"))).turns
    assert (turn.attempts[0].protocol, turn.call.protocol, turn.succeeded) == ("responses", "chat", True)


def test_a_fall_back_from_a_chain_has_its_history_once():
    first, history = t.response("A1"), [t.user("Q1"), t.assistant("A1"), t.user("Q2")]
    failed = t.on_responses("Q2", t.api_error(), {"status": 503}, previous_response_id=first["id"])
    _, turn = linked(t.on_responses("Q1", first), failed, t.on_chat(history, t.completion("A2"))).turns
    assert [item.text for item in turn.context()] == ["Q1", "A1", "Q2"]
    assert ([item.path for item in turn.new_items], turn.link) == (["messages[2]"], "replay")


def test_a_background_response_is_answered_by_its_poll_and_billed_once():
    done = t.response("Ready")
    queued = done | {"status": "queued", "output": [], "usage": None}
    polls = [t.exchange(f"/responses/{done['id']}", None, body, method="GET") for body in (queued, done, done)]
    traffic = linked(t.on_responses("Hi", queued, background=True), *polls)
    assert traffic.turns[0].response.output_text == "Ready"
    assert [call.number for call in traffic.billed()] == [3]


def test_compacted_history_is_an_unknown_past():
    compacted = {"type": "compaction", "encrypted_content": "x"}
    (turn,) = linked(t.on_responses([compacted, t.user("Go on")], t.response("A"))).turns
    assert not turn.past_known


def cassetter_file(path, *exchanges):
    """Written as Cassetter does: sorted by method and URL, each entry with the time at which it was recorded."""

    def body(data):
        return {"type": "json", "content": json.loads(data)} if data else {"type": "none"}

    entries = [
        {
            "request": {"method": one.method, "uri": one.url, "body": body(one.request_body)},
            "response": {"status": one.status, "body": body(one.response_body)},
            "recorded_at": f"2026-09-01T10:00:00.{number:03}Z",
        }
        for number, one in enumerate(exchanges)
    ]
    entries.sort(key=lambda entry: (entry["request"]["method"], entry["request"]["uri"]))
    path.write_text(yaml.safe_dump({"version": 1, "interactions": entries}))
    import_files([str(path)], path.with_name("capture"))
    return Traffic(open_capture(path.with_name("capture"), tables=False).calls)


def test_a_file_that_is_out_of_time_order_links_by_time_and_keeps_its_numbers(tmp_path):
    done = t.response("Ready")
    traffic = cassetter_file(
        tmp_path / "cassette.yaml",
        t.on_responses("Hi", done | {"status": "queued", "output": [], "usage": None}, background=True),
        t.exchange(f"/responses/{done['id']}", None, done, method="GET"),
        t.on_chat([t.user("Hi"), t.assistant("Ready"), t.user("Why?")], t.completion("So.")),
    )
    assert [call.operation for call in traffic.calls] == ["retrieve", "create", "create"]
    assert [(turn.call.number, turn.final.number) for turn in traffic.turns] == [(3, 1), (2, 2)]
    assert parents(traffic) == [None, 3]
    assert [call.number for call in traffic.billed()] == [1, 2]


def test_a_fall_back_that_its_file_lists_first_is_still_a_recovery(tmp_path):
    tries = t.on_responses("Hi", t.api_error(), {"status": 404}), t.on_chat("Hi", t.completion("A"))
    [(rule, hit)] = evaluate_traffic(cassetter_file(tmp_path / "cassette.yaml", *tries), [])
    assert (rule.name, hit.severity) == ("route-missing", "warning")


def test_a_file_in_which_a_time_is_missing_keeps_its_order():
    first = t.response("A1")
    traffic = linked(
        t.on_responses("Q1", first, {"source": "a", "started_at": 9.0}),
        t.on_responses("Q2", t.response("A2"), {"source": "a"}, previous_response_id=first["id"]),
    )
    assert parents(traffic) == [None, 1]


def test_the_same_request_is_a_retry_only_after_an_answer_that_broke():
    chunks = t.chat_chunks(t.completion("Hello there"))

    def turns_after(first):
        return len(linked(t.on_chat("Hi", first, stream=True), t.on_chat("Hi", chunks)).turns)

    assert turns_after(chunks[:2]) == 1
    assert turns_after([*chunks[:2], t.api_error()]) == 1
    assert turns_after([*chunks[:2], "[DONE]"]) == 2
    assert turns_after(t.api_error()) == 2


def test_linking_logs_its_decisions_without_content(caplog):
    first = t.response("Private answer")
    with caplog.at_level(logging.DEBUG, "tapdiff.analysis.conversation"):
        linked(
            t.on_responses("Private question", t.api_error(), {"status": 500}),
            t.on_responses("Private question", first),
            t.on_responses("More", t.response("A"), previous_response_id=first["id"]),
            t.on_responses("More", t.response("A"), previous_response_id="resp_elsewhere"),
        )
    assert caplog.messages == [
        "Call #2 is a retry of #1.",
        "Call #3 continues #2, linked by previous_response_id.",
        "Call #4 has a previous_response_id, but no earlier turn in the capture has that id.",
    ]
