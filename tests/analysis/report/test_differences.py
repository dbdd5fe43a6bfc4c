"""The page, `show --diff`, `compare` and `gateway` agree on what is the same."""

import pytest

from tapdiff.analysis.report.differences import answers_differ, diff_calls
from tapdiff.analysis.report.html import render_html
from tapdiff.show.difference import difference
from tests.support import traffic as t
from tests.support.pages import PageData, compared, through_gateway
from tests.support.views import diff_side, text_of

CITY = {"type": "string", "description": "A city"}
QUESTION = t.user("Is it raining in Leeds?")
REQUEST_SECTIONS = ("system", "history", "input", "settings", "tools")


def tools(properties, **more):
    return {"tools": [t.tool("run", {"type": "object", "properties": properties, **more}, strict=False)]}


def parts(*texts):
    return {"input": [t.user([{"type": "input_text", "text": text} for text in texts])]}


def image(detail):
    part = {"type": "input_image", "image_url": "https://images.example.test/a.png", "detail": detail}
    return {"input": [t.user([part]), QUESTION]}


SAME = {
    "a $ref written out": (tools({"a": {"$ref": "#/$defs/City"}}, **{"$defs": {"City": CITY}}), tools({"a": CITY})),
    "anyOf as a list of types": (
        tools({"a": {"anyOf": [{"type": "string"}, {"type": "null"}]}}),
        tools({"a": {"type": ["string", "null"]}}),
    ),
    "a temperature as float32": ({"temperature": 0.7}, {"temperature": 0.699999988079071}),
    "a default written out": ({}, {"truncation": "disabled"}),
    "user as safety_identifier": ({"user": "u-17"}, {"safety_identifier": "u-17"}),
    "instructions as a system message": ({"instructions": "Be brief."}, {"input": [t.system("Be brief."), QUESTION]}),
    "two texts joined": (
        parts("It is March.", "Is it raining in Leeds?"),
        parts("It is March.\nIs it raining in Leeds?"),
    ),
}
DIFFERENT = {
    "another temperature": ({"temperature": 0.7}, {"temperature": 0.2}),
    "a dropped limit": ({"max_output_tokens": 50}, {}),
    "a dropped field that tapdiff does not know": ({"vendor_option": {"depth": 2}}, {}),
    "properties in another order": (tools({"a": CITY, "b": CITY}), tools({"b": CITY, "a": CITY})),
    "a property that is no longer required": (tools({"a": CITY}, required=["a"]), tools({"a": CITY})),
    "a dropped tool": (tools({"a": CITY}), {}),
    "a dropped system prompt": ({"instructions": "Be brief."}, {}),
    "an image in less detail": (image("high"), image("low")),
}


def exchange_with(fields):
    reply = t.response("No.", id="resp_1")
    return t.exchange("/responses", {"model": "test-model", "input": [QUESTION]} | fields, reply)


def objects(result):
    return any(one.at_least("warning") and one.status in (None, "new") for one in result.findings)


def page_marks_a_difference(result):
    return any(row.get("differs") for row in PageData(render_html(result)).rows(0, *REQUEST_SECTIONS))


@pytest.mark.parametrize("name", [*SAME, *DIFFERENT])
def test_both_commands_and_both_viewers_agree(name, tmp_path):
    before, after = map(exchange_with, (SAME | DIFFERENT)[name])
    comparison, forwarding = compared(tmp_path, [before], [after]), through_gateway(tmp_path, [before], [after])
    shown = text_of(difference(diff_side(before), diff_side(after), full=False))
    headings = [line for line in shown.splitlines() if line.startswith("──")]
    assert len(comparison.pairs) == len(forwarding.pairs) == 1
    found = {
        "compare": objects(comparison),
        "gateway": objects(forwarding),
        "the page of compare": page_marks_a_difference(comparison),
        "the page of gateway": page_marks_a_difference(forwarding),
        "show --diff": not all(heading.endswith("──  the same") for heading in headings),
    }
    assert found == dict.fromkeys(found, name in DIFFERENT)


def test_the_page_accepts_what_compare_masks(tmp_path):
    sides = [[exchange_with({"instructions": f"The time is 2026-03-0{day}T10:15:0{day}Z."})] for day in (1, 2)]
    assert not page_marks_a_difference(compared(tmp_path, *sides))
    assert page_marks_a_difference(through_gateway(tmp_path, *sides))


@pytest.mark.parametrize(
    ("texts", "differs"),
    [(["It is one."], False), (["It is one.\n"], False), (["It is", " one."], False), (["It is 1."], True), ([], True)],
)
def test_the_list_and_the_rows_agree_on_whether_answers_differ(texts, differs):
    exchanges = t.on_chat("One?", t.completion("It is one.")), t.on_responses("One?", t.response(*texts))
    source, target = (diff_side(exchange).shown for exchange in exchanges)
    assert answers_differ(source.call, target.call) == differs
    assert any(row.changes for row in diff_calls(source, target).answer) == differs
