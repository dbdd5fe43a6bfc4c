import pytest

from tapdiff.tap.exchange import Notice
from tests.support.judging import all_findings
from tests.support.traffic import on_responses, response


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        ("calls-lost", "error calls-lost"),
        ("damaged-log", "error log-damaged"),
        ("unreadable-file", "error file-unreadable"),
        ("unreadable-entry", "warning entry-unreadable"),
        ("unfinished-log", "note log-not-closed"),
    ],
)
def test_what_a_capture_lacks_is_counted_named_and_blamed_on_the_recording(kind, verdict):
    call = on_responses("Hi", response("Hello."), store=False)
    [finding] = all_findings(call, notices=[Notice(kind, "first cause", 2), Notice(kind, "second cause")])
    assert (f"{finding.severity} {finding.rule}", finding.party) == (verdict, "recording")
    assert all(part in finding.message for part in ("3 ", "first cause and second cause"))
    assert all_findings(call) == []
