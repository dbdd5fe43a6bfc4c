"""The page's data follows a log as it grows. The traffic is scripted."""

import shutil
import time
import weakref

import pytest
from msgspec.structs import replace

from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.log import LogWriter
from tapdiff.view import following
from tests.support import traffic as t
from tests.support.recording import eventually
from tests.support.viewing import live_page


def asked(question, answer="Yes."):
    return t.on_chat(question, t.completion(answer))


class Reader:
    """Takes in updates as the page's script does."""

    def __init__(self, capture, after=None):
        self.page, self.version, self.turns = live_page(capture, after), 0, {}

    def read(self):
        self.page.refresh()
        self.update = update = self.page.update(self.version)
        self.version = update.version
        self.turns = {key: turn for key, turn in self.turns.items() if key not in update.removed}
        self.turns |= {str(turn.calls[0][0]): turn for turn in update.turns}
        return [turn for _, turn in sorted(self.turns.items())]

    def checked(self):
        eventually(lambda: not any(turn.unchecked for turn in self.read()) and "checking" not in self.update.status)
        return self.read()

    def rules(self, turn):
        return [self.update.findings[number].rule for number in turn.findings]


@pytest.fixture
def growing(tmp_path):
    create_capture(tmp_path / "run")
    with LogWriter(tmp_path / "run") as log:
        yield log, Reader(tmp_path / "run")


def test_one_refresh_lists_a_new_call_with_its_finding(growing):
    log, reader = growing
    assert (reader.read(), reader.update.status) == ([], "Waiting for the first call")
    log.write([t.on_chat("Hello?", t.api_error("Busy."), {"status": 503})])
    (turn,) = reader.read()
    assert (turn.title, turn.failed) == ("Hello?", True)
    assert reader.rules(turn)
    assert reader.checked() and reader.page.turns.summary.view.verdict == "FAIL"


def test_an_open_stream_is_no_fault_and_is_replaced_by_its_end(growing):
    log, reader = growing
    events = t.response_events(t.response("Hello from the script."))
    whole = t.on_responses("Hello?", events)
    for count in (5, 7):
        start = t.on_responses("Hello?", events[:count], {"id": whole.id, "order": whole.order})
        log.write([replace(start, in_flight=True, ending="interrupted", started_at=4e9)])
        (turn,) = reader.read()
        assert (turn.in_progress, turn.findings) == (True, [])
        assert sum(len(run.times) for run in reader.page.turn("1").detail.calls[0][0].runs) == count
    log.write([whole])
    (turn,) = reader.checked()
    assert (turn.in_progress, turn.outcome, reader.page.turns.summary.view.verdict) == (False, "stop", "PASS")


def test_a_call_that_stays_silent_is_judged_in_the_end(tmp_path, monkeypatch):
    start = t.on_responses("Hello?", t.response_events(t.response("Hello."))[:5], {"started_at": time.time()})
    reader = Reader(t.write_capture(tmp_path / "run", asked("One?"), replace(start, in_flight=True, order=10**9)))
    eventually(lambda: reader.read() and reader.page.turns.summary.view.verdict)
    assert [turn.in_progress for turn in reader.read()] == [False, True]
    monkeypatch.setattr(following, "SILENT_SECONDS", -60)
    assert [turn.in_progress for turn in reader.checked()] == [False, False]


def test_a_retry_joins_the_turn_of_its_first_attempt(growing):
    log, reader = growing
    log.write([t.on_chat("Hello?", t.api_error("Busy."), {"status": 503})])
    reader.checked()
    log.write([asked("Hello?")])
    assert [turn.calls for turn in reader.checked()] == [[[2, 1]]]


def test_a_call_that_is_written_late_gets_the_number_that_check_gives_it(growing):
    log, reader = growing
    first, second = asked("First?"), asked("Second?")
    for exchange in (second, first):
        log.write([exchange])
        reader.checked()
    assert [(turn.calls, turn.title) for turn in reader.read()] == [([[1]], "First?"), ([[2]], "Second?")]


def test_a_new_recording_in_the_same_folder_takes_the_place_of_the_old(tmp_path):
    reader = Reader(t.write_capture(tmp_path / "run", asked("One?"), asked("Two?")))
    reader.checked()
    shutil.rmtree(tmp_path / "run")
    t.write_capture(tmp_path / "run", asked("Three?"))
    assert [turn.title for turn in reader.checked()] == ["Three?"]


@pytest.mark.parametrize(
    ("phrase", "keys"),
    [("NO SUCH route", ["2"]), ("only in delt", ["3"]), ("x-team: blue", ["3"]), ("top_p", ["2"]), ("absent", [])],
)
def test_search_covers_every_attempt_delta_header_and_setting(tmp_path, phrase, keys):
    cut = t.response_events(t.response("This is only in deltas."))[:-4]
    capture = t.write_capture(
        tmp_path / "run",
        t.on_responses("Hello?", t.api_error("No such route."), {"status": 404}),
        t.on_chat("Hello?", t.completion("Hi."), top_p=0.75),
        t.on_responses("When?", cut, {"request_headers": [("X-Team", "blue")]}),
    )
    reader = Reader(capture)
    reader.checked()
    assert reader.page.search(phrase) == keys


def test_the_status_says_so_while_the_verdict_lacks_a_call(tmp_path, monkeypatch):
    monkeypatch.setattr("tapdiff.view.live_page._REST_PER_SECOND_OF_CHECK", 10**9)
    reader = Reader(t.write_capture(tmp_path / "run", asked("One?")))
    reader.checked()
    with LogWriter(tmp_path / "run") as log:
        log.write([t.on_chat("Two?", t.api_error("Busy."), {"status": 503})])
    assert [turn.unchecked for turn in reader.read()] == [False, True]
    assert reader.update.status == "2 calls, checking"


def test_an_earlier_check_is_freed_without_a_pass_over_all_objects(growing):
    log, reader = growing
    with no_collections():
        log.write([asked("One?")])
        reader.checked()
        (first,) = reader.page.turns.by_key().values()
        traffic = weakref.ref(first.result.sides[0].traffic)
        del first
        log.write([asked("Two?")])
        reader.checked()
        assert traffic() is None
