import io

import pytest
from rich.console import Console

from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.analysis.report.terminal import print_result
from tests.support.results import PROMPT, finding, result_of
from tests.support.screen import squeezed, unstyled


def shown(result, width=200, **options):
    console = Console(file=io.StringIO(), width=width, force_terminal=True)
    print_result(result, console, **options)
    return unstyled(console.file.getvalue())


def test_findings_come_worst_first_and_the_verdict_last():
    lines = squeezed(shown(result_of(finding("minor", "note"), finding())))
    assert lines[:8] == [
        "error A field is lost",
        "It is lost.",
        f"after #1 input {PROMPT}",
        "Fix (app): Send it.",
        "lost-field · 1 call: after #1",
        "note A field is lost",
        "It is lost.",
        "minor · 1 call: after #1",
    ]
    assert "Input tokens 20 50 +150%" in lines
    assert lines[-1] == "FAIL 1 error, 1 note. Compared 1 pair."


def test_only_details_show_unchanged_totals_times_of_few_calls_and_the_checklist():
    checklist = Table("checklist", "Checklist", ("Scenario",), [(Cell("A refusal"),)], brief="1 passed.")
    rows = ["Output tokens 5 5 same", "Cost unknown unknown", "Total time, p95 120 ms 120 ms same", "A refusal"]
    for details in (False, True):
        lines = squeezed(shown(result_of(tables=[checklist], details=details)))
        assert [row in lines for row in rows] == [details] * len(rows)


def test_a_table_with_a_brief_form_is_one_line():
    table = Table("delay", "Delay", ("Until",), [(Cell("First token"),)], brief="5 ms")
    assert squeezed(shown(result_of(tables=[table])))[0] == "Delay: 5 ms"


def test_only_details_show_the_fields_that_crossed_a_gateway_intact():
    kept, lost = (Cell("model"), Cell("1", "good", value=1)), (Cell("seed"), Cell("1", value=1))

    def lines(*rows, **options):
        return squeezed(shown(result_of(tables=[Table("fates", "Fields", ("Field", "Calls"), rows)], **options)))

    assert ["seed 1" in lines(kept, lost), "model 1" in lines(kept, lost)] == [True, False]
    assert "model 1" in lines(kept, lost, details=True)
    assert lines(kept)[0] == "Fields: nothing was changed. --details also lists the 1 field that arrived intact."


def test_what_does_not_count_is_still_named():
    findings = finding(status="existing"), finding("noise")
    lines = squeezed(shown(result_of(*findings, ignore=("noise",), not_checked=["The end of 1 call."])))
    assert lines[0] == "already there A field is lost"
    assert lines[-3:] == [
        "Not checked: the end of 1 call.",
        "Ignored: noise (1 call).",
        "PASS 1 already there, 1 ignored. Compared 1 pair.",
    ]


def test_content_can_be_left_out():
    assert "after #1 input (left out)" in squeezed(shown(result_of(finding()), content=False))


def test_escape_codes_and_markup_stay_text():
    text = "\x1b[2J[red]:tada:[/x]\nPASS"
    table = Table("t", text, (text,), [(Cell(text),)], note=text)
    screen = shown(result_of(finding(message=text, hint=text, path=text, value=text), scope=text, tables=[table]))
    assert "\x1b" not in screen
    assert screen.count("\\x1b[2J[red]:tada:[/x]\\nPASS") == 9


def test_a_table_too_wide_for_the_terminal_becomes_a_list():
    columns = ("Field", "Kept", "Translated", "Changed", "Added", "Dropped", "Echoed")
    row = tuple(map(Cell, ("temperature", "1,234", "", "", "", "5", "")))
    result = result_of(tables=[Table("t", "Fates", columns, [row])])
    assert "temperature 1,234 5" in squeezed(shown(result, 80))
    assert squeezed(shown(result, 26))[:3] == ["Fates", "temperature Kept: 1,234", "· Dropped: 5"]


@pytest.mark.parametrize("width", [60, 80, 100, 120])
def test_no_name_in_a_table_is_broken(width):
    columns = ("Field", "Kept", "Translated", "Changed", "Added", "Dropped", "Echoed", "Remark")
    row = ("response usage.prompt_tokens_details.cached_tokens", "", "1", "", "", "", "", "as max_completion_tokens")
    screen = shown(result_of(tables=[Table("t", "Fields", columns, [tuple(map(Cell, row))])]), width)
    assert {"usage.prompt_tokens_details.cached_tokens", "max_completion_tokens"} <= set(screen.split())
    assert "Echoed" not in screen


def test_a_narrow_table_wraps_its_headings_and_breaks_no_number():
    columns = ("Model", "Cost", *["Time to p95"] * 8)
    table = Table("t", "By model", columns, [(Cell("small"), Cell("$0.000695"), *[Cell("7")] * 8)])
    for width in range(60, 130, 5):
        assert "$0.000695" in shown(result_of(tables=[table]), width)
