import json
import subprocess

import pytest

from tapdiff.tap.errors import TapdiffError
from tests.support.cli import TAPDIFF, tapdiff
from tests.support.screen import on_terminal, printed, squeezed, unstyled
from tests.support.traffic import (
    api_error,
    chat_chunks,
    completion,
    exchange,
    function_call,
    function_output,
    on_chat,
    on_responses,
    response,
    response_events,
    tool,
    user,
    write_capture,
)

ODD_BYTES = b"\xff\x00\x1b[2J\r\nend"
TRICK = "\x1b]0;title\x07[bold red]:tada:[/x]\x9b2J\r\nerror  made-up"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    lookup = function_call("get_order")
    first = response(lookup, id="resp_first")
    settings = {"instructions": "Be brief.", "tools": [tool("get_order")]}
    return write_capture(
        tmp_path_factory.mktemp("show") / "capture",
        on_responses("Where is order 7?", first, {"id": "the-first"}, **settings),
        on_responses([function_output(lookup)], response("Shipped."), previous_response_id="resp_first", **settings),
        on_chat("Weather in 杭州?", chat_chunks(completion("Rain.")), {"total_ms": 3_000.0}, model="other-model"),
        on_responses("Cut short", response_events(response("Half an answer"))[:-4]),
        on_chat("Refuse this", api_error("No such thing."), {"status": 400}),
        exchange("/files", None, ODD_BYTES, method="GET"),
        on_responses("Lost", b"", {"gaps": ["request-body", "response-body"], "request_body": b""}),
    )


def numbers(*arguments):
    rows = printed("show", *arguments).partition("\n\n")[0].splitlines()[1:]
    return [int(row.split()[0]) for row in rows]


def test_the_list_has_a_line_for_each_call(capture):
    lines = squeezed(printed("show", capture))
    assert lines[0] == "# follows api model status in out took request response finding"
    assert lines[1].startswith('1 Responses test-model 200 20 5 120 ms Where is order 7? get_order({"id":"7"})')
    assert lines[2].startswith("2 #1 Responses test-model 200 20 5 120 ms [result] done Shipped.")
    assert "stream-never-finished" in lines[4]
    assert "Refuse this No such thing." in lines[5]
    assert lines[6] == "6 other 200 120 ms GET /v1/files"
    assert lines[-1].startswith("7 calls.")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("--protocol chat", [3, 5]),
        ("--model other-*", [3]),
        ("--status 4XX", [5]),
        ("--status 200 --protocol chat", [3]),
        ("--failed", [4, 5]),
        ("--tool get_order", [1]),
        ("--search 杭州", [3]),
        ("--search SHIPPED", [2]),
        ("--slower-than 2.5", [3]),
        ("--rule stream-never-finished", [4]),
        ("--flagged --protocol chat", [5]),
        ("--conversation 2", [1, 2]),
        ("--conversation 6", [6]),
        ("--protocol responses --last 2", [4, 7]),
        ("--status 503", []),
    ],
)
def test_filters(capture, filters, expected):
    assert numbers(capture, *filters.split()) == expected


def test_rules_that_the_configuration_ignores_are_not_shown(capture, tmp_path, monkeypatch):
    assert "error  stream-never-finished" in printed("show", capture, 4)
    (tmp_path / "tapdiff.toml").write_text('ignore = ["stream-never-finished"]')
    monkeypatch.chdir(tmp_path)
    assert "stream-never-finished" not in printed("show", capture, 4)


@pytest.mark.parametrize("name", ["1", "#1", "the-first", "resp_first"])
def test_a_call_goes_by_its_number_or_an_id(capture, name):
    assert printed("show", capture, name).startswith("#1  POST https://api.example.test/v1/responses  200\n")


def test_bodies_are_exact_in_a_pipe_and_spelt_out_on_a_terminal(capture):
    done = subprocess.run([TAPDIFF, "show", capture, "6", "--response-body"], capture_output=True, check=True)
    assert done.stdout == ODD_BYTES
    assert on_terminal("show", capture, 6, "--response-body") == "\\xff\\x00\\x1b[2J\nend\n"
    assert json.loads(printed("show", capture, 1, "--request-body"))["input"] == "Where is order 7?"


def test_raw_has_both_heads_and_both_bodies(capture):
    head, body, answer_head, answer = printed("show", capture, 5, "--raw").split("\n\n")
    assert head == "POST https://api.example.test/v1/chat/completions HTTP/1.1\ncontent-type: application/json"
    assert json.loads(body)["messages"] == [user("Refuse this")]
    assert answer_head.startswith("HTTP/1.1 400\n")
    assert json.loads(answer) == api_error("No such thing.")


def test_curl_holds_the_request(capture):
    command = printed("show", capture, 1, "--curl")
    assert command.startswith("curl ")
    assert printed("show", capture, 1, "--request-body") in command


def test_a_call_is_held_against_one_of_another_capture(capture, tmp_path):
    other = write_capture(tmp_path / "a:b", on_chat("Where is order 8?", completion("Lost.")))
    assert "│ Where is order [-7-]{+8+}?" in printed("show", capture, 1, "--diff", f"{other}:1")
    assert printed("show", capture, 1, "--diff", other) == printed("show", capture, 1, "--diff", f"{other}:1")
    assert "+ #3  POST" in printed("show", capture, 1, "--diff", 3)


def test_the_page_is_written_whatever_the_verdict(capture, tmp_path):
    page = tmp_path / "page.html"
    assert printed("show", capture, 4, "--html", page) == f"Wrote {page}\n"
    assert "stream-never-finished" in page.read_text()
    assert printed("show", capture, "--html", "-", "--no-content").lower().startswith("<!doctype html>")


@pytest.mark.parametrize("view", ["", "1", "1 --full", "1 --events", "1 --events --full", "1 --raw", "1 --diff 2"])
def test_captured_text_is_inert_on_a_terminal(tmp_path, view):
    events = response_events(response(TRICK, function_call(TRICK, TRICK), model=TRICK))
    wire = {"request_headers": [(TRICK, TRICK)], "url": f"https://{TRICK}/v1/responses"}
    tricky = on_responses(TRICK, [*events, {"type": TRICK}], wire, model=TRICK, tools=[tool(TRICK)], **{TRICK: TRICK})
    capture = write_capture(tmp_path / "capture", tricky, on_chat("Plain", api_error(TRICK), {"status": 400}))
    screen = unstyled(on_terminal("show", capture, *view.split(), width=400))
    assert "[bold red]:tada:[/x]" in screen
    assert screen.replace("\n", "").isprintable()
    assert "--raw" in view or "\nerror  made-up" not in screen


def test_the_list_fits_a_narrow_terminal_and_keeps_a_rule_whole(capture):
    lines = unstyled(on_terminal("show", capture, width=80)).splitlines()
    assert [line[0] for line in lines[:8]] == list("#1234567")
    assert "stream-never-finished" in lines[4]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("8", "has no call 8: it holds 7 calls"),
        ("0", "has no call 0"),
        ("1 --diff 9", "has no call 9"),
        ("--events", "--events needs a call"),
        ("1 --events", "#1 was not streamed"),
        ("1 --raw --curl", "cannot be used together"),
        ("1 --failed", "apply to the list"),
        ("--status bad", "such as 429"),
        ("--rule stream-never-finishd", "did you mean stream-never-finished"),
        ("--no-content", "add --html"),
        ("7 --response-body", "the response body of #7 was not recorded"),
        ("7 --curl", "cannot be sent again"),
        ("6 --prompt", "no prompt"),
    ],
)
def test_refusals(capture, arguments, complaint):
    with pytest.raises(TapdiffError, match=complaint):
        printed("show", capture, *arguments.split())


def test_a_damaged_log_is_shown_as_far_as_it_goes_and_says_so(tmp_path):
    capture = write_capture(tmp_path / "capture", on_chat("Hello", completion("Hi.")))
    (capture / "log" / "z.seg").write_bytes(b"not a segment")
    done = tapdiff("show", capture)
    assert (done.returncode, done.stderr) == (0, "tapdiff: z.seg is not a log segment\n")
    assert "Hello" in done.stdout
