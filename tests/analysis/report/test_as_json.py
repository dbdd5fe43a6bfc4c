import json
from pathlib import Path

from tapdiff.analysis.findings.result import Cell, Table
from tests.support.results import AFTER, BEFORE, PROMPT, finding, render, result_of

DOCS = Path(__file__).parents[3] / "docs" / "reports.md"
BEFORE_ID, AFTER_ID = BEFORE.capture.calls[0].id, AFTER.capture.calls[0].id


def report(*findings, content=None, **details):
    return json.loads(render("json", result_of(*findings, **details), content=content))


def test_a_finding_names_its_calls_and_its_evidence():
    whole = report(finding(status="new"))
    (found,) = whole["findings"]
    assert whole["passed"] is False
    assert (found["rule"], found["severity"], found["status"]) == ("lost-field", "error", "new")
    assert (found["message"], found["hint"], found["exchanges"]) == ("It is lost.", "Send it.", [AFTER_ID])
    place = {"place": "request", "event": None, "path": "input", "value": PROMPT, "whole": PROMPT}
    assert found["evidence"] == [{"side": "after", "exchange": AFTER_ID, "seq": 1} | place]


def test_pairs_carry_their_figures_and_the_unknown_is_null():
    whole = report()
    (pair,) = whole["pairs"]
    assert (pair["before"], pair["after"]) == (BEFORE_ID, AFTER_ID)
    assert (pair["before_input_tokens"], pair["after_input_tokens"], pair["after_cost"]) == (20, 50, None)
    assert whole["measures"]["cost"]["values"] == [None, None]
    assert [(call["side"], call["seq"]) for call in whole["unpaired"]] == [("before", 2), ("after", 2)]


def test_ignored_findings_are_listed_apart():
    whole = report(finding(), ignore=("lost-field",))
    assert (whole["passed"], whole["findings"], len(whole["ignored"])) == (True, [], 1)


def test_a_cell_gives_its_number_where_it_has_one():
    table = Table("rates", "Rates", ("name", "rate"), [(Cell("errors"), Cell("25%", value=0.25))])
    assert report(tables=[table])["tables"] == {"rates": [{"name": "errors", "rate": 0.25}]}


def test_content_can_be_left_out():
    assert PROMPT not in json.dumps(report(finding(), content=False))


def test_every_key_is_documented():
    whole = report(finding())
    (found,), (pair,) = whole["findings"], whole["pairs"]
    keys = {*whole, *found, *found["evidence"][0], *whole["sides"][0], *whole["measures"]["cost"]}
    keys |= {key.replace("after_", "before_") for key in pair}
    assert [key for key in keys if f"`{key}`" not in DOCS.read_text(encoding="utf-8")] == []
