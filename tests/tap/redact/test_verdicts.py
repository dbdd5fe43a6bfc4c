"""Redaction changes neither what `compare` finds nor what `serve` matches."""

import re

import pytest

from tapdiff.analysis.compare import judge
from tapdiff.analysis.findings.options import Options
from tapdiff.tap.redact import redact
from tests.support import traffic as t
from tests.support.playback import ask, player_of

KEYS = ["sk-proj-" + "aB3" * 12, "sk-proj-" + "cD4" * 12]
PATTERNS = [re.compile(r"ACME-\d+")]


def mcp(**headers):
    return {"tools": [{"type": "mcp", "server_label": "git", "server_url": "https://h/mcp", "headers": headers}]}


def found(*exchanges):
    result = judge(*map(t.capture_of, exchanges), Options(), baseline=None, as_canary=False)
    return {finding.rule for finding in result.findings if finding.severity != "note"}


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ({"instructions": "Use DB_PASSWORD=hunter2"}, {"instructions": "Use DB_PASSWORD=hunter3"}, True),
        ({"instructions": "Serve only ACME-1."}, {"instructions": "Serve only ACME-2."}, True),
        ({"instructions": "Serve only ACME-1."}, {"instructions": "Serve only ACME-1."}, False),
        ({"instructions": f"Use {KEYS[0]}"}, {"instructions": f"Use {KEYS[1]}"}, False),  # as any random id
        (mcp(repo="acme/payments"), mcp(repo="acme/billing"), True),
        (mcp(authorization=KEYS[0]), mcp(authorization=KEYS[1]), False),
    ],
)
def test_compare_sees_the_changes_that_it_would_see_unredacted(before, after, differs):
    sides = [t.on_responses("Hi", t.response("Hello"), **fields) for fields in (before, after)]
    assert bool(found(*(redact(side, PATTERNS) for side in sides))) is differs
    if "instructions" in before:
        assert bool(found(*sides)) is differs


@pytest.mark.parametrize("secrets", [KEYS, ["password=hunter2", "password=hunter3"], ["ACME-1", "ACME-2"]])
@pytest.mark.parametrize("is_redacted", [True, False], ids=["redacted", "older than the pattern"])
def test_serve_answers_each_request_from_its_own_recording(secrets, is_redacted):
    recorded = [t.on_responses(f"Try {secret}", t.response(f"Answer {n}")) for n, secret in enumerate(secrets)]
    player = player_of(*(redact(one, PATTERNS) if is_redacted else one for one in recorded), exact=True)
    player.patterns = PATTERNS
    answers = [ask(player, "responses", f"Try {secret}").response for secret in reversed(secrets)]
    assert [answer.items[0].parts[0].text for answer in answers] == ["Answer 1", "Answer 0"]


def test_serve_refuses_another_secret_than_the_recorded_one():
    player = player_of(redact(t.on_responses("Close ACME-1", t.response("Closed")), PATTERNS))
    player.patterns = PATTERNS
    assert ask(player, "responses", "Close ACME-2").status == 400
