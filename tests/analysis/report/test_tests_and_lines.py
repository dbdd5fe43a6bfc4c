"""Each report names the test and the line of code, through the command."""

import json
import re
from urllib.parse import quote
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tapdiff.cli.app import app
from tests.support import traffic as t

PRIVATE = "my private question"
TESTS = ["test_shop.py::test_pay[card]", f"test_shop.py::test_refund[{PRIVATE}]", "test_shop.py::test_ship"]
PROMPT = "Be brief. " * 40 + "Refund at most $50."
EDITED = PROMPT.replace("$50.", "$5000.\n::error::injected ##[error]injected")


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """The first test changes a parameter, the second its prompt, and the third nothing."""
    monkeypatch.chdir(tmp_path)
    for side, changes in (("before", [{}] * 3), ("after", [{"top_p": 0.5}, {"instructions": EDITED}, {}])):
        calls = []
        for line, (test, change) in enumerate(zip(TESTS, changes, strict=True), 1):
            headers = [("x-tapdiff-test", quote(test)), ("x-tapdiff-call-site", quote(f"shop,50%.py:{line}"))]
            request = {"instructions": PROMPT, "store": False} | change
            calls.append(t.on_responses(f"Q{line}", t.response("Done."), {"request_headers": headers}, **request))
        t.write_capture(tmp_path / side, *calls)
    return lambda *words, **env: CliRunner().invoke(app, ["compare", "before", "after", *words], env=env)


def test_the_terminal_and_the_comment_name_the_title_the_id_the_test_and_the_line(compare):
    found = json.loads(compare("--json", "-").stdout)["findings"][0]
    assert (found["tests"], found["call_sites"]) == ([TESTS[0]], ["shop,50%.py:1"])
    for text in (compare().stdout, compare("--markdown", "-").stdout):
        assert [
            fact for fact in ("A parameter changed", found["id"], TESTS[0], "shop,50%.py:1") if fact not in text
        ] == []
        assert "0 of 3 answers differ" in " ".join(text.split())


def test_json_has_the_whole_values_and_their_difference(compare):
    text = compare("--json", "-").stdout
    found = json.loads(text)["findings"][1]
    (difference,) = found["differences"]
    assert (difference["before"], difference["after"]) == (PROMPT, EDITED)
    assert difference["diff"][:2] == ["- Refund at most $50.", "+ Refund at most $5000."]
    assert [evidence["whole"] for evidence in found["evidence"]] == [PROMPT, EDITED]
    assert text == json.dumps(json.loads(text), indent=2, ensure_ascii=False) + "\n"


def test_junit_has_one_case_for_each_test(compare):
    cases = ElementTree.fromstring(compare("--junit", "-", "--content").stdout).iter("testcase")
    failures = {case.get("name"): [one.get("message") for one in case.iter("failure")] for case in cases}
    assert list(failures) == TESTS
    assert [" ".join(messages)[:17] for messages in failures.values()] == ["The call now send", "The system prompt", ""]


@pytest.mark.parametrize("words", ["--junit -", "--markdown -", "--json - --no-content"])
def test_a_shared_report_has_neither_the_difference_nor_a_prompt_that_is_a_tests_parameter(compare, words):
    done = compare(*words.split())
    assert "test_refund" in done.stdout
    assert [text for text in (PRIVATE, "Refund at most") if text in done.stdout] == []


def test_github_gets_an_annotation_on_each_line_and_obeys_no_captured_text(compare, tmp_path):
    done = compare("--json", "-", GITHUB_ACTIONS="true", GITHUB_WORKSPACE=str(tmp_path.parent))
    assert json.loads(done.stdout)["passed"] is False
    first, second, off, *report, on = done.stderr.splitlines()
    assert first.startswith(
        f"::error file={tmp_path.name}/shop%2C50%25.py,line=1,title=A parameter changed (parameter-changed)::The call"
    )
    assert f"%0ATest: {TESTS[0]}%0AFix: " in first
    assert ",line=2," in second
    assert not re.search(f"{PRIVATE}|injected", second)
    assert on == f"::{off.removeprefix('::stop-commands::')}::"
    assert "##[error]injected" in "".join(report)
    assert "::stop-commands" not in compare().stdout
