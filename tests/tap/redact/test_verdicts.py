"""Redaction changes neither what `compare` finds nor what `serve` matches."""

import re

import pytest

from tapdiff.analysis.compare import compare_captures
from tapdiff.analysis.findings.options import Options
from tapdiff.tap.redact import Redactor, redact
from tapdiff.tap.redact.marks import SECRET_VARIABLE, digest_mark
from tests.support import traffic as t
from tests.support.playback import ask, player_of

KEYS = ["sk-proj-" + "aB3" * 12, "sk-proj-" + "cD4" * 12]
PATTERNS = [re.compile(r"ACME-\d+")]


def mcp(**headers):
    return {"tools": [{"type": "mcp", "server_label": "git", "server_url": "https://h/mcp", "headers": headers}]}


def found(*exchanges):
    result = compare_captures(*map(t.capture_of, exchanges), Options(), baseline=None, as_canary=False)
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
    player = player_of(
        *(redact(one, PATTERNS) if is_redacted else one for one in recorded), exact=True, patterns=PATTERNS
    )
    answers = [ask(player, "responses", f"Try {secret}").response for secret in reversed(secrets)]
    assert [answer.items[0].parts[0].text for answer in answers] == ["Answer 1", "Answer 0"]


def test_serve_refuses_another_secret_than_the_recorded_one():
    player = player_of(redact(t.on_responses("Close ACME-1", t.response("Closed")), PATTERNS), patterns=PATTERNS)
    assert ask(player, "responses", "Close ACME-2").status == 400


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_serve_gives_the_app_its_own_secret_back_where_the_model_repeated_it(protocol, stream):
    prompt, answer = f"Use DB_PASSWORD=hunter2 and {KEYS[0]}", f"I logged in with hunter2, then {KEYS[0]}."
    recorded = redact(t.on_responses(prompt, t.response(answer)))
    assert b"hunter2" not in recorded.response_body
    assert ask(player_of(recorded), protocol, prompt, stream=stream).response.output_text == answer


@pytest.mark.parametrize(
    ("prompt", "password"), [("Sign in as bob with %.", "Winter2026"), ("Sign in with the password %.", "sunshine")]
)
def test_serve_gives_back_a_password_that_only_the_answer_named(prompt, password):
    prompt, answer = prompt.replace("%", password), f'{{"password": "{password}"}}'
    redactor = Redactor()
    recorded = redactor.redact(redactor.redact(t.on_responses(prompt, t.response(answer))))  # twice, as a capture is
    assert password.encode() not in recorded.response_body
    assert ask(player_of(recorded), "responses", prompt).response.output_text == answer


def test_a_checksum_sees_every_change_of_one_character_and_tells_neighbouring_numbers_apart():
    assert len({digest_mark(f"hun{chr(code)}er2") for code in range(32, 127)}) == 95
    assert len({digest_mark(f"ACME-{number}") for number in range(1900, 2151)}) == 251


def test_a_checksum_confirms_no_guess():
    guesses = [f"winter{number}" for number in range(10_000)]
    assert sum(digest_mark(guess) == digest_mark("hunter2") for guess in guesses) >= 35


TWINS = [each for number in range(1000) if digest_mark(each := f"winter{number}") == digest_mark("winter0")][:3]


def asking_with(password):
    return redact(t.on_responses(f"Try DB_PASSWORD={password}", t.response(f"Answer {TWINS.index(password)}")))


def test_serve_tells_apart_two_secrets_with_one_mark():
    player = player_of(*map(asking_with, TWINS[:2]))
    answers = [ask(player, "responses", f"Try DB_PASSWORD={password}") for password in reversed(TWINS)]
    assert [answer.response.output_text for answer in answers] == ["", "Answer 1", "Answer 0"]


def test_with_the_teams_secret_marks_never_collide_and_cannot_be_computed_without_it(monkeypatch):
    passwords = [f"winter{number}" for number in range(10_000)]
    one, other = next((passwords[0], each) for each in passwords[1:] if digest_mark(each) == digest_mark(passwords[0]))
    monkeypatch.setenv(SECRET_VARIABLE, "one team")
    marks = set(map(digest_mark, passwords))
    assert len(marks) == len(passwords)
    sides = [redact(t.on_responses("Hi", t.response("Hello"), instructions=f"DB_PASS={each}")) for each in (one, other)]
    assert found(*sides)
    assert redact(sides[0], [re.compile("[g-v]{12}")]) == redact(sides[0], [re.compile("no match")])
    monkeypatch.setenv(SECRET_VARIABLE, "another team")
    assert marks.isdisjoint(map(digest_mark, passwords))


def recorded_after_its_password_was_recognised(exchange):
    redactor = Redactor()
    redactor.redact(t.on_responses("DB_PASSWORD=hunter2", t.response("Noted")))
    clean = redactor.redact(exchange)
    assert b"hunter2" not in clean.request_body
    return clean


BARE = ["Log in with %, please.", "%", 'Use\n"%"', '{"note": "%"}']


@pytest.mark.parametrize("template", BARE)
@pytest.mark.parametrize(("password", "matches"), [("hunter2", True), ("hunter3", False)])
def test_serve_matches_a_password_that_only_another_call_gave_away(template, password, matches):
    recorded = t.on_responses(template.replace("%", "hunter2"), t.response("Done"))
    player = player_of(recorded_after_its_password_was_recognised(recorded), exact=True)
    assert (ask(player, "chat", template.replace("%", password)).status == 200) is matches


@pytest.mark.parametrize("template", BARE)
@pytest.mark.parametrize(("password", "differs"), [("hunter2", False), ("hunter3", True)])
def test_compare_matches_a_password_that_only_one_run_recognised(template, password, differs):
    def call(secret):
        text = template.replace("%", secret)
        return t.on_responses(text, t.response("Done"), instructions=text)

    sides = recorded_after_its_password_was_recognised(call("hunter2")), redact(call(password))
    assert bool(found(*sides)) is bool(found(*reversed(sides))) is differs
