import random

import pytest

from tapdiff.analysis.report.differences import diff_calls
from tapdiff.analysis.report.html import alignment, render_html, sections
from tests.support import traffic as t
from tests.support.pages import PIXEL, SYSTEM, PageData, checked, compared, migration


def data_of(result):
    return PageData(render_html(result))


def test_a_chained_turn_lines_up_with_a_replayed_one(tmp_path):
    data = data_of(migration(tmp_path))
    assert data.texts(1, "system") == [[SYSTEM, None]]
    assert data.texts(1, "history", folded=True) == [["Where is order 7?"] * 2, ['{"id": "7"}'] * 2]
    assert [row["blocks"][1]["tags"] for row in data.rows(1, "history", folded=True)] == [["rebuilt"]] * 2
    assert data.texts(1, "input") == [["In Leeds"] * 2]


def test_history_that_one_side_lost_is_not_folded(tmp_path):
    history = [t.user("One?"), t.assistant("1."), t.user("Two?")]
    first = t.response("1.")
    before = [t.on_chat("One?", t.completion("1.")), t.on_chat(history, t.completion("2."))]
    after = [t.on_responses("One?", first), t.on_responses(history[1:], t.response("2."))]
    assert ["One?", None] in data_of(compared(tmp_path, before, after)).texts(1, "input")


def test_answers_that_differed_are_folded_once_shown(tmp_path):
    def run(text):
        follow_up = [t.user("One?"), t.assistant(text), t.user("Two?")]
        return [t.on_chat("One?", t.completion(text)), t.on_chat(follow_up, t.completion("2."))]

    data = data_of(compared(tmp_path, run("It is one."), run("It is 1.")))
    assert data.rows(0, "answer")[0]["diff"] == [["same", 6], ["removed", 3], ["added", 1], ["same", 1]]
    assert data.texts(1, "input") == [["Two?", "Two?"]]


def test_an_answer_that_the_app_rewrote_is_not_folded(tmp_path):
    rewritten = [t.user("Sum?"), t.assistant("Action: add\nObservation: 50")]
    result = checked(tmp_path, t.on_chat("Sum?", t.completion("Action: add")), t.on_chat(rewritten, t.completion("50")))
    assert data_of(result).texts(1, "input") == [["Action: add\nObservation: 50"]]


def test_each_result_stands_under_its_call(tmp_path):
    one, two = t.chat_call("find", '{"id":"1"}'), t.chat_call("track", '{"id":"2"}')
    calls = t.assistant(None) | {"tool_calls": [one, two]}
    messages = [t.user("Both?"), calls, t.chat_output(two, "second"), t.chat_output(one, "first")]
    data = data_of(checked(tmp_path, t.on_chat(messages, t.completion("Done."))))
    assert [text for (text,) in data.texts(0, "input")] == ["Both?", '{"id": "1"}', "first", '{"id": "2"}', "second"]


def test_an_image_that_a_hosted_tool_made_is_an_attachment(tmp_path):
    image = PIXEL.rstrip("=") + "A" * 2000
    made = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": image}
    data = data_of(checked(tmp_path, t.on_responses("Draw.", t.response(made))))
    (block,) = data.rows(0, "answer")[0]["blocks"]
    assert "1.6 kB in base64" in block["text"]
    assert data.text(block["attachments"][0]["data"]) == f"data:image/png;base64,{image}"


def test_a_renamed_setting_is_no_difference(tmp_path):
    data = data_of(migration(tmp_path))
    rows = data.rows(0, "settings", "tools")
    assert ["max_tokens", "max_output_tokens"] in [[block["path"] for block in row["blocks"]] for row in rows]
    differing = [row for row in (*rows, *data.rows(1, "settings")) if row.get("differs")]
    assert [(row["blocks"][0]["label"], row["notes"]) for row in differing] == [
        ("store", ["the defaults differ"]),
        ("function", ["strict: the defaults differ"]),
        ("store", ["the defaults differ"]),
    ]


def test_the_output_text_field_is_held_against_the_items(tmp_path):
    result = checked(tmp_path, t.on_responses("Hi", t.response("Hello", " there", output_text="Hello")))
    (streamed,) = data_of(result).call(0)["texts"]
    assert [(one["source"], one.get("differs_at")) for one in streamed["versions"]] == [
        ("final items", None),
        ("output_text", 5),
    ]


def agent_run(turns, *, chained, seed=0, reminders=False):
    """A scripted run with parallel tool calls, and now and then a new question. Its texts depend on the seed."""
    chance, exchanges, history, previous = random.Random(seed), [], [], {}
    new = [t.system(SYSTEM), t.user("Question 0?")]
    for n in range(turns):
        calls = [t.function_call("find", f'{{"id": {n}{k}}}', call_id=f"call_{n}_{k}") for k in range(n % 3)]
        reply = t.response(f"Answer {n}{chance.choice('.!')}", *calls)
        exchanges.append(t.on_responses(new if chained else [*history, *new], reply, **previous))
        history += [*new, *reply["output"]]
        previous = {"previous_response_id": reply["id"]} if chained else {}
        new = [t.function_output(call, f"Result of {call['call_id']}") for call in calls] or [t.user(f"Question {n}.")]
        new = [*new, t.system(f"Reminder {n}.")] if reminders else new
    return exchanges


def context_rows(data):
    turns = [turn["detail"]["alignments"][0]["sections"] for turn in data.turns]
    return [[(one["kind"], one.get("folded"), data.rows_of(one)) for one in turn] for turn in turns]


@pytest.mark.parametrize("reminders", [False, True])
@pytest.mark.parametrize("chained", [(False, False), (False, True), (True, True)])
def test_history_that_is_written_once_gives_the_rows_of_the_whole_context(tmp_path, monkeypatch, chained, reminders):
    runs = [agent_run(12, chained=one, seed=seed, reminders=reminders) for seed, one in enumerate(chained)]
    result = compared(tmp_path, *runs)
    linked = data_of(result)
    assert sum("earlier" in link for link in linked.data["histories"]) >= 8
    monkeypatch.setattr(sections, "continued", lambda *_: None)
    assert context_rows(linked) == context_rows(data_of(result))


@pytest.mark.parametrize("reminders", [False, True])
def test_twice_the_chain_aligns_twice_the_items(tmp_path, monkeypatch, reminders):
    def aligned_items(turns):
        run, counts = agent_run(turns, chained=True, reminders=reminders), []

        def counting(source, target, equivalence, contexts):
            counts.append(len(contexts[0]))
            return diff_calls(source, target, equivalence, contexts)

        monkeypatch.setattr(alignment, "diff_calls", counting)
        render_html(compared(tmp_path / str(turns), run, run))
        return sum(counts)

    assert aligned_items(60) < 2.2 * aligned_items(30)


def test_an_old_message_that_is_sent_again_is_held_against_the_whole_history(tmp_path):
    history = [one for n in range(4) for one in (t.user(f"Question {n}?"), t.assistant(f"Answer {n}."))]

    def run(*last):
        earlier = [t.on_chat(history[: 2 * n + 1], t.completion(f"Answer {n}.")) for n in range(4)]
        return [*earlier, t.on_chat([*history, *last], t.completion("Done."))]

    data = data_of(compared(tmp_path, run(t.user("Last?")), run(history[0], t.user("Last?"))))
    assert [row.get("notes") for row in data.rows(4, "input")] == [["duplicated"], None]
