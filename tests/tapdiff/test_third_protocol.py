"""One more package under tap/protocols is all that a protocol needs: every command then works on it."""

import json

import pytest

from tests.support import traffic as t
from tests.support.cli import with_toy_protocol

SYSTEM = "You are an order assistant. Be brief."
QUESTION = "Where is order 7?"
ANSWER = "Order 7 was sent, and is in Leeds."
USE = {"use": "find", "tag": "call_1", "with": {"id": "7"}}
FIND = t.chat_tool("find")


def tapdiff(*arguments):
    done = with_toy_protocol(*arguments)
    assert done.returncode in (0, 1), done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def findings(*arguments):
    report = json.loads(tapdiff(*arguments, "--json", "-"))
    return {finding["rule"]: json.dumps(finding) for finding in report["findings"] if finding["severity"] != "note"}


def toy_answer(block, **fields):
    meter = {"fresh": 40, "reused": 20, "made": 12}
    return {"ref": t.fresh("ref"), "engine": t.MODEL, "blocks": [block], "why": "DONE", "meter": meter} | fields


def toy_events(answer):
    text = answer["blocks"][0]["say"]
    return [*({"ref": answer["ref"], "piece": text[n : n + 4]} for n in range(0, len(text), 4)), answer]


def toy_run(last=None, start=100.0, **changes):
    """A tool call, and the answer that follows its result."""
    skill = {"name": "find", "about": FIND["function"].get("description"), "takes": FIND["function"]["parameters"]}
    body = {"brief": SYSTEM, "skills": [skill], "cap": 200, "heat": 0.2} | changes
    body = {key: value for key, value in body.items() if value is not None}
    first = [{"from": "person", "blocks": [{"say": QUESTION}]}]
    result = {"from": "person", "blocks": [{"got": "done", "tag": "call_1"}]}
    second = [*first, {"from": "model", "blocks": [USE]}, result]
    last = last or toy_answer({"say": ANSWER})
    stream = {"stream": True} if isinstance(last, list) else {}
    path = f"/models/{t.MODEL}:talk"
    return [
        t.exchange(path, body | {"turns": first}, toy_answer(USE), started_at=start),
        t.exchange(path, body | {"turns": second} | stream, last, started_at=start + 5),
    ]


def chat_run(start=100.0, reasoning=0):
    call = t.chat_call("find", call_id="call_1")
    fields = {"tools": [FIND], "max_completion_tokens": 200, "temperature": 0.2}
    first = [t.system(SYSTEM), t.user(QUESTION)]
    second = [*first, t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call)]
    usage = t.chat_usage(60, 12, 20, reasoning)
    return [
        t.on_chat(first, t.completion(None, call, usage=usage), {"started_at": start}, **fields),
        t.on_chat(second, t.completion(ANSWER, usage=usage), {"started_at": start + 5}, **fields),
    ]


@pytest.fixture
def capture(tmp_path):
    return lambda exchanges: t.write_capture(tmp_path / t.fresh("capture"), *exchanges)


@pytest.mark.parametrize("streamed", [False, True])
def test_check_passes_healthy_calls(capture, streamed):
    last = toy_events(toy_answer({"say": ANSWER})) if streamed else None
    path = capture(toy_run(last))
    assert findings("check", path) == {}
    assert "Toy" in tapdiff("check", path)


def test_check_finds_a_truncated_stream(capture):
    found = findings("check", capture(toy_run(toy_events(toy_answer({"say": ANSWER}))[:-1])))
    assert list(found) == ["stream-never-finished"]
    assert "response.completed" not in found["stream-never-finished"]


def test_check_names_the_protocols_own_fields(capture):
    found = findings("check", capture(toy_run(toy_answer({"say": "Order 7 was"}, why="CAP"), cap=12)))
    (finding,) = found.values()
    assert '"why"' in finding
    assert '"cap"' in finding


def test_compare_finds_a_faithful_migration_equal(capture):
    assert findings("compare", capture(chat_run()), capture(toy_run())) == {}
    assert findings("compare", capture(toy_run()), capture(chat_run())) == {}


def test_compare_finds_what_a_migration_changed(capture):
    found = " ".join(findings("compare", capture(chat_run()), capture(toy_run(brief=None, heat=0.9))).values())
    assert '"brief"' in found
    assert '"heat"' in found


def test_compare_knows_a_field_that_only_this_protocol_has(capture):
    (finding,) = findings("compare", capture(toy_run(variety=5)), capture(toy_run(variety=9))).values()
    assert '"variety"' in finding


def test_gateway_passes_a_faithful_translation_in_either_direction(capture):
    assert findings("gateway", capture(chat_run()), capture(toy_run(start=100.001))) == {}
    assert findings("gateway", capture(toy_run()), capture(chat_run(start=100.001, reasoning=4))) == {}


def test_gateway_finds_a_dropped_field(capture):
    (finding,) = findings("gateway", capture(chat_run()), capture(toy_run(start=100.001, cap=None))).values()
    assert "max_completion_tokens" in finding


def test_show_lists_and_prints_calls(capture):
    path = capture(toy_run(toy_events(toy_answer({"say": ANSWER}))))
    assert "Toy" in tapdiff("show", path)
    assert ANSWER in tapdiff("show", path, 2)
    assert "piece" in tapdiff("show", path, 2, "--events")


def test_the_tables_hold_normalised_usage_and_wire_paths(capture):
    path = capture(toy_run())

    def rows(query):
        return [list(row.values()) for row in json.loads(tapdiff("sql", path, query, "--format", "json"))]

    assert rows("SELECT DISTINCT protocol, input_tokens, cached_tokens FROM exchanges") == [["toy", 60, 20]]
    assert rows("SELECT DISTINCT path FROM fields WHERE name = 'output_limit'") == [["cap"]]
    assert ["turns[1].blocks[0]"] in rows("SELECT path FROM items WHERE kind = 'tool_call'")


@pytest.mark.parametrize("command", ["check", "compare", "gateway"])
def test_the_page_shows_the_calls(capture, tmp_path, command):
    before = [] if command == "check" else [capture(chat_run())]
    tapdiff(command, *before, capture(toy_run(start=100.001, heat=0.9)), "--html", tmp_path / "report.html")
    assert "turns[1].blocks[0]" in (tmp_path / "report.html").read_text()


def test_every_command_handles_failed_calls(capture, tmp_path):
    healthy = toy_run()[0]
    failures = [
        *((status, json.dumps(t.api_error()).encode()) for status in (200, 400, 401, 404, 429, 529)),
        (404, json.dumps(t.api_error("The model was not found.", code="model_not_found")).encode()),
        (200, b"<html>Sign in</html>"),
        (200, json.dumps(t.completion(ANSWER)).encode()),
        (None, b""),
    ]
    upstream, client = [], []
    for n, (status, body) in enumerate(failures):
        request = json.loads(healthy.request_body) | {"turns": [{"from": "person", "blocks": [{"say": f"Order {n}?"}]}]}
        upstream.append(t.exchange(f"/models/{t.MODEL}:talk", request, body, status=status, started_at=10.0 * n + 1))
        client.append(t.on_chat([t.system(SYSTEM), t.user(f"Order {n}?")], t.completion("A"), {"started_at": 10.0 * n}))
    failed, page = capture(upstream), ("--html", tmp_path / "report.html")
    assert findings("check", failed, *page)
    assert findings("compare", capture(client), failed, *page)
    assert findings("gateway", capture(client), failed, *page)
    assert "529" in tapdiff("show", failed)
