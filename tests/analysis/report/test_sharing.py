"""A shared report holds no captured text, and still names what a finding is about."""

import dataclasses
import json
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from msgspec.structs import replace

from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.analysis.report.sharing import LEFT_OUT, for_report
from tapdiff.tap.protocols.registry import adapters
from tests.support import native_traffic as n
from tests.support import pages
from tests.support import traffic as t
from tests.support.comparing import compared as compared_in_memory
from tests.support.judging import Case
from tests.support.pages import PageData, checked, stored, through_gateway
from tests.support.planting import NAME, Planter, leaks, shared_reports
from tests.support.probed_server import ProbedServer, RefusedError
from tests.support.probing import probe
from tests.support.results import finding, render, result_of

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


class PlantingServer(ProbedServer):
    """Plants markers in every answer and error."""

    planter = None

    def respond(self, seen):
        try:
            return self.planter.value(super().respond(seen))
        except RefusedError as refusal:
            refusal.body = self.planter.value(refusal.body)
            raise


@pytest.mark.parametrize("seed", SEEDS)
def test_no_marker_reaches_a_report_of_probe(tmp_path, seed):
    faults = ("ignores-schema", "ignores-limit", "ignores-tool-choice", "stores-all", "crashes-on-bad-value")
    with PlantingServer(*faults, "rejects-reasoning-items", prefix=f"/{NAME}/v1") as server:
        server.planter = Planter(seed, SEEDS[seed])
        result = probe(server.base_url, tmp_path)
    assert_no_leak(result, 3)


def test_a_rule_that_quotes_carelessly_leaks_nothing():
    careless = finding(path=f"input.{NAME}", value=NAME)
    careless.message, careless.hint = f"It is {NAME}.", f"Send {NAME}."
    table = Table("t", NAME, (NAME,), [(Cell(NAME),)], NAME, NAME)
    result = dataclasses.replace(result_of(careless, tables=[table]), scope=NAME, not_checked=[NAME])
    assert not any(map(leaks, shared_reports(result, ("markdown", "junit", "json")).values()))


def test_our_own_wording_is_never_left_out(tmp_path):
    result = for_report(checked(tmp_path, *faulty_exchanges()), content=False)
    wording = [text for found in result.findings for text in (found.message, found.hint)] + list(result.not_checked)
    assert LEFT_OUT not in wording


@pytest.mark.parametrize("command", [pages.compared, through_gateway])
def test_a_shared_page_names_everything_in_traffic_that_has_only_plain_identifiers(tmp_path, command):
    sides = [build(f"Order {n}?", 1, n % 2) for n, build in enumerate(BUILDERS.values())]
    page = PageData(render("html", command(tmp_path, sides, sides), content=False)).data
    assert page["rows"]
    assert LEFT_OUT not in json.dumps([page["rows"], [turn["detail"]["calls"] for turn in page["turns"]]])


def test_a_key_with_a_space_is_named_with_content_and_can_be_ignored():
    runs = [t.on_chat("Hi", t.completion("Hello."), metadata={"first name": name}) for name in ("Ada", "Pat")]
    result = compared_in_memory(*runs)
    assert 'metadata."first name"' in render("markdown", result, content=True)
    assert "`metadata.…`" in render("markdown", result)
    assert "first name" not in render("markdown", result)
    assert not compared_in_memory(*runs, ignore_fields=("metadata.first name",)).findings
