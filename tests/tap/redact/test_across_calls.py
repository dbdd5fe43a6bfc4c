"""What one call shows is used for the others: the passwords that it gives away, and the history that it held."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.redact import Redactor, compile_patterns, redact, strings
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.redact.scrub import scrub_capture
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter, read_log
from tests.support import traffic as t
from tests.support.cli import tapdiff
from tests.support.origin import Origin
from tests.support.recording import recording, stored

KEY = "ghp_" + "aB3" * 12
PROMPTS = ["Log in with {0}.", "DB_PASSWORD={0}", "Was {0} refused?"]


def prompts(password):
    return [prompt.format(password) for prompt in PROMPTS]


def stored_prompts(capture):
    assert all(isinstance(record, Exchange) for record in read_log(capture))
    return [json.loads(exchange.request_body)["input"] for exchange in stored(capture)]


def request(body):
    return Exchange(id="a", order=0, method="POST", url="", request_body=json.dumps(body).encode())


def test_a_recording_loses_a_password_before_and_after_the_call_that_names_it(tmp_path):
    with Origin() as origin, recording(tmp_path / "c", "--upstream", origin.base_url) as run, run.client() as client:
        for prompt in prompts("hunter2"):
            client.post("/responses", json={"model": "m", "input": prompt})
    assert stored_prompts(run.capture) == prompts(digest_mark("hunter2"))


def test_an_import_loses_it_in_every_file(tmp_path):
    for number, prompt in enumerate(prompts("hunter2")):
        entry = {"request": {"model": "m", "input": prompt}, "response": t.response("Done")}
        (tmp_path / f"{number}.json").write_text(json.dumps(entry) + " " * (5 << 20))  # each in a process of its own
    done = tapdiff("import", *sorted(tmp_path.glob("*.json")), "-o", tmp_path / "c")
    assert done.returncode == 0, done.stderr
    assert stored_prompts(tmp_path / "c") == prompts(digest_mark("hunter2"))


def test_scrub_loses_it_and_counts_each_changed_call_once(tmp_path):
    create_capture(tmp_path / "old")
    with LogWriter(tmp_path / "old") as log:
        texts = [*prompts("hunter2"), "Hi"]
        log.write([replace(request({"input": text}), id=str(n), order=n) for n, text in enumerate(texts)])
    assert scrub_capture(tmp_path / "old", tmp_path / "new").changed == 3
    assert stored_prompts(tmp_path / "new") == [*prompts(digest_mark("hunter2")), "Hi"]


@pytest.mark.parametrize(("password", "text"), [("postgres", "Restart postgres."), ("hunter2", "See hunter2000.")])
def test_a_password_that_is_a_word_or_part_of_one_stays_in_other_text(password, text):
    redactor = Redactor()
    assert redactor.redact(request({"input": f"DB_PASSWORD={password}"})).redacted
    assert not redactor.redact(request({"input": text})).redacted


def test_many_passwords_are_all_remembered():
    redactor, passwords = Redactor(), [f"w{number}nter-2026" for number in range(200)]
    for password in passwords:
        redactor.redact(request({"input": f"DB_PASSWORD={password}"}))
    assert json.loads(redactor.redact(request(passwords)).request_body) == list(map(digest_mark, passwords))


def test_a_stream_in_flight_keeps_no_start_of_a_known_password_and_teaches_none():
    def in_flight(*deltas):
        body = b"".join(t.frame({"delta": delta}) for delta in deltas)
        return replace(request({"input": "DB_PASSWORD=Winter2026"}), response_body=body, in_flight=True)

    redactor = Redactor()
    assert b"Wint" not in redactor.redact(in_flight("It is Wint", "er20")).response_body
    assert b"Summer20" not in redactor.redact(in_flight("NEW_PASSWORD=", "Summer20")).response_body
    assert redactor.passwords == {"Winter2026"}


TEXTS = ["Hi", KEY, "ACME-12", 'a "type": "b"', f'x\\"role": {KEY}', "é\n" * 900, "word " * 900]
ITEMS = st.one_of(
    st.builds(lambda text: {"role": "user", "content": text}, st.sampled_from(TEXTS)),
    st.sampled_from([{"type": "mcp", "headers": {"name": "pin"}}, {"name": "DB_PASSWORD", "value": "letmein"}]),
)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 8), st.lists(ITEMS, max_size=3)), min_size=2, max_size=6), st.lists(ITEMS))
def test_a_request_is_redacted_alike_whatever_came_before_it(edits, tools):
    patterns, history = compile_patterns([r"ACME-\d+"]), []
    redactor = Redactor(patterns)
    for kept, added in edits:
        history = history[:kept] + added
        exchange = request({"instructions": "Be brief. " * 500, "input": history, "tools": tools[:4]})
        assert redactor.redact(exchange) == redact(exchange, patterns)


def test_history_that_is_sent_again_is_not_searched_again(monkeypatch):
    searched, hinted_members = [], strings._hinted_members
    monkeypatch.setattr(
        strings, "_hinted_members", lambda part, hint: searched.append(part) or hinted_members(part, hint)
    )
    redactor, history, tools = Redactor(), [], [{"type": "function", "description": "word " * 200}] * 50
    for turn in range(100):
        history.append({"role": "user", "content": f"{turn} {KEY} " + "word " * 200})
        last = redactor.redact(request({"input": history, "tools": tools})).request_body
    assert last.count(digest_mark(KEY).encode()) == 100
    assert sum(map(len, searched)) < 4 * len(last)


def test_history_that_is_edited_is_redacted_as_if_it_were_new():
    chance, redactor = random.Random(0), Redactor()

    def message():
        texts = [chance.randbytes(chance.choice([0, 10, 900])).hex(" ", 3) for _ in range(3)]
        return t.user(chance.choice([" ", '"role":', f" ghp_{chance.randbytes(18).hex()} "]).join(texts))

    history = [message() for _ in range(30)]
    for _ in range(100):
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(history))
            history[at : at + chance.randrange(2)] = [message()] * chance.randrange(3)
        sent = request({"input": history})
        assert redactor.redact(sent).request_body == redact(sent).request_body != sent.request_body
