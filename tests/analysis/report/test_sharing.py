"""A shared report holds no captured text, and still names what a finding is about."""

from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from msgspec.structs import replace

from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.analysis.report.formats import render
from tapdiff.analysis.report.sharing import SharedText
from tapdiff.tap.protocols.registry import adapters
from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.comparing import compared as compared_in_memory
from tests.support.judging import Case
from tests.support.pages import checked, stored, through_gateway
from tests.support.planting import NAME, Planter, leaks, shared_reports
from tests.support.results import finding, result_of

PDF = "data:application/pdf;base64,JVBERi0="
PICTURE = "https://example.test/door.png"
SCHEMA = t.schema("id", note="string")
FORMAT = {"name": "reply", "schema": SCHEMA, "strict": True}
ANSWER = '{"id": "7"}'
SEEDS = {1: 0.3, 2: 1.0}  # with the share of places that get a marker


def on_chat(question, attach, streamed):
    call = t.chat_call("find", call_id="call_1")
    parts = [{"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}}]
    parts += [{"type": "image_url", "image_url": {"url": PICTURE}}]
    history = [t.system("Be brief."), t.user([{"type": "text", "text": question}, *parts * attach]) | {"name": "ada"}]
    history += [t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call, ANSWER)]
    answer = t.completion(ANSWER, t.chat_call("find", call_id="call_2"))
    return t.on_chat(
        history,
        t.chat_chunks(answer) if streamed else answer,
        tools=[t.chat_tool("find", SCHEMA, description="Finds it.")],
        response_format={"type": "json_schema", "json_schema": FORMAT},
        metadata={"team": "search"},
        logit_bias={"7": 1},
        stop=["END"],
        user="ada",
    )


def on_responses(question, attach, streamed):
    call = t.function_call("find", call_id="call_1")
    parts = [{"type": "input_file", "filename": "a.pdf", "file_data": PDF}]
    parts += [{"type": "input_image", "image_url": PICTURE}]
    history = [t.user([{"type": "input_text", "text": question}, *parts * attach])]
    history += [call, t.function_output(call, ANSWER)]
    answer = t.response(ANSWER, t.function_call("find", call_id="call_2"), tools=[t.tool("find", SCHEMA)])
    server = {"type": "mcp", "server_label": "git", "server_url": "https://example.test", "headers": {"a": "b"}}
    return t.on_responses(
        history,
        t.response_events(answer) if streamed else answer,
        instructions="Be brief.",
        tools=[t.tool("find", SCHEMA, description="Finds it."), server],
        text={"format": {"type": "json_schema", **FORMAT}},
        metadata={"team": "search"},
        prompt={"id": "pmpt_1", "variables": {"city": "Leeds"}},
    )


def on_messages(question, attach, streamed):
    call = n.tool_use() | {"id": "call_1"}
    parts = [{"type": "document", "title": "a.pdf", "source": {"type": "url", "url": PICTURE}}]
    history = [t.user([n.text_block(question), *parts * attach]), n.assistant(n.thinking(), call)]
    history += [t.user([n.tool_result(call, ANSWER)])]
    answer = n.message(n.thinking(), ANSWER, n.tool_use())
    return n.on_messages(
        history,
        n.message_events(answer) if streamed else answer,
        system="Be brief.",
        tools=[n.messages_tool()],
        metadata={"user_id": "ada"},
        stop_sequences=["END"],
    )


def on_gemini(question, attach, streamed):
    parts = [{"fileData": {"mimeType": "image/png", "fileUri": PICTURE, "displayName": "door.png"}}]
    history = [n.content("user", question, *parts * attach), n.content("model", n.function_call())]
    history += [n.content("user", n.function_response(text=ANSWER))]
    answer = n.generated(ANSWER, n.function_call())
    return n.on_gemini(
        history,
        n.gemini_chunks(answer) if streamed else answer,
        systemInstruction={"parts": [{"text": "Be brief."}]},
        tools=n.gemini_tools("find"),
        generationConfig={"responseMimeType": "application/json", "responseJsonSchema": SCHEMA},
    )


BUILDERS = {"chat": on_chat, "responses": on_responses, "anthropic": on_messages, "gemini": on_gemini}


def two_sides(seed):
    """One question on each pair of protocols. Some lose their attachments, and some are streamed."""
    first, second = [], []
    builders = [BUILDERS[adapter.name] for adapter in adapters()]
    for number, (one, another) in enumerate((one, another) for one in builders for another in builders):
        question, streamed = f"Where is order {number}?", (number + seed) % 2
        trace = {"request_headers": [("x-request-id", f"req_{number:08}")], "started_at": 100.0 * (number + 1)}
        for side, exchange in enumerate([one(question, 1, streamed), another(question, (number + seed) % 3, streamed)]):
            (first, second)[side].append(replace(Planter(seed, SEEDS[seed], side).exchange(exchange), **trace))
    return first, second


@cache
def faulty_exchanges():
    """The traffic with which the tests of `check` trip each rule."""
    exchanges = {}
    files = [file for file in sorted(Path(__file__).parents[1].glob("check/test_*.py")) if "@each(" in file.read_text()]
    for file in files:
        for test in vars(import_module(f"tests.analysis.check.{file.stem}")).values():
            marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
            for case in (case for mark in marks for case in mark.args[1] if isinstance(case, Case)):
                exchanges |= {one.id: one for one in (case.faulty if isinstance(case.faulty, list) else [case.faulty])}
    return list(exchanges.values())


def compared(folder, before, after):
    return compare(stored(folder / "old", before), stored(folder / "new", after), Options(pair_by="x-request-id"), None)


def assert_no_leak(result, least_rules):
    assert len({found.rule for found in result.findings}) >= least_rules
    assert leaks(render("json", result))
    assert {kind: found for kind, text in shared_reports(result).items() if (found := leaks(text))} == {}


@pytest.mark.parametrize("seed", SEEDS)
def test_no_marker_reaches_a_report_of_check(tmp_path, seed):
    planted = map(Planter(seed, SEEDS[seed]).exchange, [*faulty_exchanges(), *two_sides(seed)[0]])
    assert_no_leak(checked(tmp_path, *planted), 80)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("command", [compared, through_gateway])
def test_no_marker_reaches_a_report_about_two_sides(tmp_path, command, seed):
    assert_no_leak(command(tmp_path, *two_sides(seed)), 12)


def test_a_rule_that_quotes_carelessly_leaks_nothing():
    careless = finding(message=f"It is {NAME}.", hint=f"Send {NAME}.", path=f"input.{NAME}", value=NAME, public=True)
    table = Table("t", NAME, (NAME,), [(Cell(NAME),)], NAME, NAME)
    result = result_of(careless, scope=NAME, tables=[table], not_checked=[NAME])
    assert not any(map(leaks, shared_reports(result, ("markdown", "junit", "json")).values()))


def test_our_own_wording_is_never_left_out(tmp_path):
    result = checked(tmp_path, *faulty_exchanges())
    wording = [text for found in result.findings for text in (found.rule, found.hint)] + list(result.not_checked)
    assert list(map(SharedText(result).text, wording)) == wording


def test_a_key_with_a_space_is_named_with_content_and_can_be_ignored():
    runs = [t.on_chat("Hi", t.completion("Hello."), metadata={"first name": name}) for name in ("Ada", "Pat")]
    result = compared_in_memory(*runs)
    assert 'metadata."first name"' in render("markdown", result, content=True)
    assert "`metadata.…`" in render("markdown", result)
    assert "first name" not in render("markdown", result)
    assert not compared_in_memory(*runs, ignore_fields=("metadata.first name",)).findings


@pytest.fixture(scope="module")
def shared():
    call = t.function_call("look-up.v2", call_id="call_Zq81")
    fields = {"model": "acme/zq-7b@2031", "tools": [t.tool("look-up.v2"), t.tool("Call me on 555 1234")], "zq_top": 4}
    exchange = t.on_responses([t.user("Hi") | {"name": "zqada"}], t.response(call), service_tier="zqfast", **fields)
    return SharedText(compared_in_memory(exchange, exchange))


@pytest.mark.parametrize(
    "text",
    [
        "The model acme/zq-7b@2031 calls look-up.v2 (call_Zq81 at output[0].name) in 1,200 calls.",
        'The call sent zq_top = 4 and service_tier = "zqfast" to api.example.test.',
        "POST /v1/v1/responses → 404",
    ],
)
def test_identifiers_and_numbers_stay(shared, text):
    assert shared.text(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('The file "error.pdf" is lost.', "The file (left out) is lost."),
        ("The message is from zqada.", "The message is from (left out)."),
        ("It dropped metadata.name, and more.", "It dropped metadata.…, and more."),
        ('In output[0].arguments."first name".id it is new.', "In output[0].arguments.… it is new."),
        ("$[0].name is new.", "$[0].… is new."),
        ("The tool Call me on 555 1234 is lost.", "The tool (left out) is lost."),
        ("The tool 杭州 😀 is lost.", "The tool (left out) is lost."),
        ('It was ["zqada"], at /zqada/x.', "It was (left out), at (left out)."),
    ],
)
def test_all_else_is_left_out(shared, text, shown):
    assert shared.text(text) == shown
    assert shared.text(shown) == shown


def test_a_rules_name_shows_although_no_string_in_the_source_holds_its_words(monkeypatch):
    monkeypatch.setattr("tapdiff.analysis.report.allow_list._own_literals", set)
    assert SharedText(result_of()).text("request-rejected") == "request-rejected"
