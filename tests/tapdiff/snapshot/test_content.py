"""What a snapshot keeps, and what it leaves out."""

import difflib
import json

import pytest
from msgspec.structs import replace

from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.comparing import verdict
from tests.support.judging import repeated, verdicts, with_deltas, without
from tests.support.snapshots import ANSWER, PROMPT, PROTOCOLS, in_test, read_back, snapshot_of, tool_round

every_form = pytest.mark.parametrize(("protocol", "streamed"), [(p, s) for p in PROTOCOLS for s in (False, True)])


def suite(protocol, streamed, order=(1, 2, 3), **options):
    rounds = {number: tool_round(protocol, f"Where is {number}?", streamed=streamed, **options) for number in order}
    rounds[1] = in_test("tests/test_shop.py::test_one", *rounds[1])
    interleaved = [rounds[number][turn] for turn in (0, 1) for number in order]
    return [replace(one, order=at, started_at=1.79e9 + one.order) for at, one in enumerate(interleaved)]


@every_form
def test_other_ids_times_and_order_give_the_same_bytes(protocol, streamed):
    later = [
        replace(one, response_body=one.response_body.replace(b"1790000000", b"1790000555"))
        for one in suite(protocol, streamed, order=(3, 1, 2))
    ]
    files = snapshot_of(*suite(protocol, streamed))
    assert files == snapshot_of(*later) == snapshot_of(*read_back(files))
    assert [name[:-14] for name in files] == ["test_shop-test_one", "where-is-2", "where-is-3"]


@every_form
def test_it_compares_as_its_capture_does(protocol, streamed):
    run = suite(protocol, streamed)
    before = read_back(snapshot_of(*run))
    assert verdict(before, run) == {}
    assert verdicts(*before) == verdicts(*run)
    edited = suite(protocol, streamed, prompt=PROMPT.replace("Never", "Always"))
    assert verdict(before, edited) == {"system-prompt-changed": "error"}


@every_form
def test_a_one_word_edit_changes_one_line(protocol, streamed):
    old, new = (
        b"".join(snapshot_of(*tool_round(protocol, "Where?", streamed=streamed, prompt=prompt)).values()).decode()
        for prompt in (PROMPT, PROMPT.replace("brief", "thorough"))
    )
    changed = [line for line in difflib.ndiff(old.splitlines(), new.splitlines()) if line[0] in "+-"]
    assert [line[0] + line[1:].strip() for line in changed] == ["-Be brief 🙂\\n\\", "+Be thorough 🙂\\n\\"]


def test_how_a_text_was_cut_into_deltas_does_not_count():
    events = t.response_events(t.response(ANSWER))
    recut = with_deltas(events, [ANSWER[:30], ANSWER[30:41], ANSWER[41:]])
    assert snapshot_of(t.on_responses("Hi", events)) == snapshot_of(t.on_responses("Hi", recut))


def test_a_gemini_id_that_begins_like_a_prefix_is_named_as_any_other():
    one, two = (
        snapshot_of(n.on_gemini("Hi", n.generated("Hello.", responseId=name)))
        for name in ("abc-ZxQ1Lm9Pq7sT2uVwXyA", "Qk3xZxQ1Lm9Pq7sT2uVwXyA")
    )
    assert one == two


@pytest.mark.parametrize("call_id", ["call_Zx81Lm9Pq7sT2uVwXyA3bC4d", "call-2f5337c9-afae-4c50-96dc-0e898d7f16f8-0"])
def test_an_id_that_the_app_quotes_in_a_message_is_no_difference(call_id):
    call = t.chat_call("find", call_id=call_id)
    history = [t.user("Hi"), t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call), t.user(f"See {call_id}")]
    run = [t.on_chat(history[:1], t.completion(None, call)), t.on_chat(history, t.completion("Done."))]
    files = snapshot_of(*run)
    assert call_id.encode() not in b"".join(files.values())
    assert verdict(read_back(files), run) == {}


def test_requests_that_differ_only_in_a_tool_schema_pair_with_their_own():
    run = [t.on_responses("Hi", t.response("Hello."), tools=[t.tool("find", t.schema(name))]) for name in "bca"]
    assert verdict(read_back(snapshot_of(*run)), run) == {}


EVENTS = t.response_events(t.response(ANSWER))
FAULTY = {
    "truncated": t.on_responses("Hi", EVENTS[:8]),
    "stalled": t.on_responses("Hi", EVENTS[:8], wire={"ending": "client-closed", "total_ms": 30_400.0}),
    "timed out": t.on_chat("Hi", b"", wire={"status": None, "ending": "client-closed", "total_ms": 30_400.0}),
    "event missing": t.on_responses("Hi", without(EVENTS, "output_item.added")),
    "deltas twice": t.on_responses("Hi", repeated(EVENTS, "output_text.delta")),
    "delta lost": t.on_responses("Hi", EVENTS[:6] + EVENTS[7:]),
    "milliseconds": t.on_chat("Hi", t.chat_chunks(t.completion(ANSWER, created=1_790_000_000_000))),
    "web page": t.on_chat("Hi", b"<html>\xff</html>", wire={"response_headers": [("content-type", "text/html")]}),
    "refused": t.on_chat("Hi", t.api_error(), wire={"status": 401}),
    "no connection": t.on_chat("Hi", b"", wire={"status": None, "ending": "no-connection", "failure": "refused"}),
}


@pytest.mark.parametrize("faulty", FAULTY.values(), ids=FAULTY)
def test_a_fault_is_still_found(faulty):
    assert verdicts(*read_back(snapshot_of(faulty))) == verdicts(faulty) != []


def test_a_long_agent_run_grows_linearly():
    def size(turns):
        history, run = [t.user("Fix the build.")], []
        for number in range(turns):
            call = t.chat_call("run", json.dumps({"id": str(number)}))
            run.append(t.on_chat(list(history), t.completion(None, call), tools=[t.chat_tool("run")]))
            history += [t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call, f"Output {number}. " * 20)]
        [content] = (files := snapshot_of(*run)).values()
        assert [len(json.loads(one.request_body)["messages"]) for one in read_back(files)] == [*range(1, 2 * turns, 2)]
        return len(content)

    assert size(80) < 4.2 * size(20)


def test_names_are_safe_and_distinct_on_any_file_system():
    tests = ["t.py::test[A]", "t.py::test[a]", "a/t.py::test[a]", "CON", "../../x", "名前", "t.py::" + "x" * 500]
    names = list(snapshot_of(*(in_test(test, t.on_chat("Hi", t.completion("Hello.")))[0] for test in tests)))
    assert len({name.lower() for name in names}) == len(tests)
    assert all(len(name) < 100 and name.removesuffix(".yaml").replace("-", "_").isidentifier() for name in names)
