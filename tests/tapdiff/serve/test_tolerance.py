"""Which recording a request gets when it names its test, and how far it may differ."""

import json

import pytest

from tapdiff.serve import recording_index
from tapdiff.serve.recording_index import Tolerance
from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.playback import ask, player_of
from tests.support.snapshots import PROTOCOLS, in_test, read_back, snapshot_of, tool_round

RECORDED = [
    *in_test("one", t.on_chat("Hi", t.completion("First"))),
    *in_test("two", t.on_chat("Hi", t.completion("Second"))),
]


def test_each_test_gets_its_own_answer_in_any_order():
    player = player_of(*RECORDED)
    assert [ask(player, "chat", "Hi", test).response.output_text for test in ("two", "one")] == ["Second", "First"]


def test_a_rewritten_request_gets_its_tests_answer_once_and_a_new_test_gets_none():
    player = player_of(*RECORDED, tolerance=Tolerance.ANY)
    calls = [ask(player, "chat", "Quite another question", test) for test in ("two", "two", "new")]
    assert [call.response.output_text or call.status for call in calls] == ["Second", 400, 400]


@pytest.mark.parametrize(
    ("change", "status"), [({}, 200), ({"user": "u7"}, 200), ({"temperature": 0.1}, 400), ({"model": "new"}, 400)]
)
def test_an_update_keeps_an_answer_only_if_the_model_was_asked_the_same(change, status):
    assert ask(player_of(*RECORDED, tolerance=Tolerance.UP_TO_DATE), "chat", "Hi", "one", **change).status == status


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_snapshot_answers_the_requests_of_its_capture(protocol, streamed):
    run = tool_round(protocol, "Where?", streamed=streamed)
    player, link = player_of(*read_back(snapshot_of(*run))), {}
    for exchange in run:
        body = json.loads(exchange.request_body) | link
        response = player.respond("POST", exchange.url, json.dumps(body).encode())
        served = t.exchange("", body, b"".join(response.chunks), url=exchange.url)
        served.response_headers = list(response.headers.items())
        got, recorded = (call.response for call in t.capture_of(served, exchange).calls)
        assert response.kind == "exact"
        assert [(item.text, item.arguments) for item in got.items] == [(i.text, i.arguments) for i in recorded.items]
        if protocol == "responses":
            link = {"previous_response_id": got.id, "input": [t.function_output({"call_id": got.items[0].call_id})]}


def test_an_uploaded_file_is_found_under_the_id_that_the_snapshot_gave_it():
    def question(file_id):
        return n.on_messages([t.user([{"type": "container_upload", "file_id": file_id}])], n.message("A table."))

    upload = t.exchange("/files", {"name": "a.csv"}, {"id": "file_011CaXq7sT2uVwXyA3bC4dEf", "type": "file"})
    player = player_of(*read_back(snapshot_of(upload, question("file_011CaXq7sT2uVwXyA3bC4dEf"))))
    asked = question(json.loads(player.respond("POST", upload.url, upload.request_body).chunks[0])["id"])
    assert player.respond("POST", asked.url, asked.request_body).kind == "exact"


def test_no_history_is_walked_at_the_start(monkeypatch):
    replies = [t.response(f"Answer {number}") for number in range(20)]
    links = [{}, *({"previous_response_id": reply["id"]} for reply in replies)]
    chain = [t.on_responses(f"Question {at}", reply, **links[at]) for at, reply in enumerate(replies)]
    walked, walk = [], recording_index.recorded_prompt
    monkeypatch.setattr(recording_index, "recorded_prompt", lambda turn: walked.append(turn) or walk(turn))
    assert ask(player_of(*chain), "responses", "Question 0").response.output_text == "Answer 0"
    assert len(walked) == 1


def test_a_match_that_cannot_be_translated_says_so():
    asked = n.on_messages("Hi", n.message("Hello."))
    response = player_of(*RECORDED).respond("POST", asked.url, asked.request_body)
    assert (response.kind, "cannot translate" in response.remark) == ("unmatched", True)
