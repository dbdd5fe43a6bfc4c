"""docs/tables.md is current, and its recipes give the right answers."""

import json
import re

import pytest

from scripts.write_table_docs import PAGE, page
from tapdiff.tap.store.derive import refresh
from tests.support.screen import printed
from tests.support.traffic import (
    api_error,
    chat_call,
    completion,
    exchange,
    on_chat,
    on_responses,
    response,
    response_events,
    usage,
    write_capture,
)

BEFORE, AFTER = "captures/before", "captures/after"
RECIPES = {
    heading: (language, code)
    for heading, language, code in re.findall(
        r"^### ([^\n]+)\n[^#]*?^```(sql|python)\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
}
ANSWERS = {
    "Tokens by model": [[AFTER, "test-model", 2, 200, 50, 10], [BEFORE, "test-model", 1, 20, 0, 5]],
    "Latency by protocol": [["chat", None, 120], ["responses", 180, 320]],
    "Failed calls, with their request ids": [[BEFORE, 2, 429, "rate_limit_exceeded", "req_7"]],
    "The tools that the model called": [["get_order", '{"id":"7"}', 1]],
    "Settings that only some captures send": [["seed", [BEFORE]], ["stream", [AFTER]]],
    "The longest silence in each stream": [[AFTER, 1, 20]],
    "The cache's hit rate by model": ("hit_rate", {"test-model": 0.25}),
    "Each stream's text, from its deltas": ("texts", {"streamed": "It shipped."}),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    limited = {"status": 429, "response_headers": [("x-request-id", "req_7")]}
    write_capture(
        folder / BEFORE,
        on_chat("Where?", completion(None, chat_call("get_order")), seed=1),
        on_chat("Again?", api_error(code="rate_limit_exceeded"), limited),
    )
    stored = response("Stored.", usage=usage(100, 5, cached=25))
    write_capture(
        folder / AFTER,
        on_responses("Where?", response_events(response("It shipped.", usage=stored["usage"])), {"id": "streamed"}),
        on_responses("Later?", stored),
        exchange(f"/responses/{stored['id']}", None, stored, method="GET"),
    )
    refresh(folder / AFTER)
    return folder


def test_the_columns_are_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python scripts/write_table_docs.py"


def test_every_recipe_has_an_answer():
    assert RECIPES.keys() == ANSWERS.keys()


@pytest.mark.parametrize("heading", RECIPES)
def test_recipe(project, monkeypatch, heading):
    monkeypatch.chdir(project)
    language, code = RECIPES[heading]
    if language == "sql":
        rows = json.loads(printed("sql", BEFORE, AFTER, code, "--format", "json"))
        assert [list(row.values()) for row in rows] == ANSWERS[heading]
    else:
        exec(code, names := {})
        name, expected = ANSWERS[heading]
        assert names[name].to_dict() == expected
