import pytest

from tapdiff.analysis.check.api_errors import error_is, matches
from tapdiff.analysis.check.error_signatures import SIGNATURES, ErrorKind
from tests.support.judging import refused, verdicts
from tests.support.traffic import call_of

ROWS = [(kind, signature) for kind, signatures in SIGNATURES.items() for signature in signatures]
# The kinds that are enough for a finding, whatever the request was.
RULE_OF = {
    ErrorKind.KEY_REFUSED: "authentication-failed",
    ErrorKind.QUOTA_USED_UP: "quota-exhausted",
    ErrorKind.RATE_LIMIT: "rate-limited",
    ErrorKind.PROMPT_BLOCKED: "prompt-blocked",
    ErrorKind.CONTEXT_TOO_LONG: "context-window-exceeded",
    ErrorKind.NO_ROUTE: "route-missing",
    ErrorKind.UNKNOWN_MODEL: "model-not-found",
    ErrorKind.MODEL_NOT_FOUND: "model-not-found",
    ErrorKind.MODEL_ON_OTHER_API: "model-on-wrong-api",
    ErrorKind.REASONING_MISSING: "reasoning-not-replayed",
    ErrorKind.SIGNATURE_MISSING: "reasoning-not-replayed",
    ErrorKind.FOLLOWING_ITEM_MISSING: "reasoning-without-its-item",
    ErrorKind.ENCRYPTED_CONTENT_INVALID: "encrypted-reasoning-refused",
    ErrorKind.TOOL_RESULT_MISSING: "tool-call-unanswered",
}


def each_row(rows):
    return pytest.mark.parametrize(("kind", "row"), rows, ids=[f"{kind.name}-{row.provider}" for kind, row in rows])


def sample_of(row, status=None):
    status = status or (row.statuses[0] if row.statuses else 400)
    return refused(status=status, text=row.sample or "It failed.", error={"code": row.code or None})


def test_every_kind_has_a_signature():
    assert all(SIGNATURES.get(kind) for kind in ErrorKind)


@each_row(ROWS)
def test_a_sample_matches_its_row_and_a_bare_error_does_not(kind, row):
    assert bool(row.sample) == bool(row.pattern)
    assert matches(call_of(sample_of(row)), row)
    assert not error_is(call_of(refused()), kind)


@each_row([(kind, row) for kind, row in ROWS if row.statuses])
def test_a_row_with_statuses_matches_no_other_status(kind, row):
    other = next(status for status in (418, 201) if status not in row.statuses)
    assert not matches(call_of(sample_of(row, other)), row), kind


@each_row([(kind, row) for kind, row in ROWS if kind in RULE_OF])
def test_a_sample_gives_its_finding_and_no_other(kind, row):
    assert verdicts(sample_of(row)) == [f"error {RULE_OF[kind]}"]
