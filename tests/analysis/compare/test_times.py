"""A fixed date or time that was edited fails the run. One that comes from the app's clock is listed as ignored."""

from datetime import datetime

import pytest

from tests.support import traffic as t
from tests.support.comparing import compared, finding, serious, shown, verdict

MORNING, SOON, MONTHS_LATER = "2026-03-10 09:00:20", "2026-03-10 09:01:05", "2026-08-20 21:05:10"
CHANGED = {"system-prompt-changed": "error"}


def call(text="Be kind.", at=MORNING, question="Hello", answer="A", **fields):
    wire = {"started_at": at and datetime.fromisoformat(f"{at}Z").timestamp()}
    return t.on_responses(question, t.response(answer), wire, instructions=text, store=False, **fields)


def excuses(result):
    assert serious(result) == {}
    return [one.ignored_by.removeprefix("a date or time differs, but ") for one in result.ignored]


@pytest.mark.parametrize("later", [MORNING, SOON, MONTHS_LATER])
@pytest.mark.parametrize(
    ("text", "was", "now"),
    [
        ("We close at {}.", "17:00", "09:00"),
        ("We close at {}.", "5:30 PM", "5:30 AM"),
        ("We close today at {}.", "17:00:00", "18:00:00"),
        ("The train leaves at {}.", "17:42", "09:03"),
        ("Returns until {}.", "2025-03-01", "2026-09-01"),
        ("Returns until {}.", "2025-03-01", "2025-03-02"),
        ("Returns until {}.", "2025-03-01T23:59:59Z", "2026-09-01T23:59:59Z"),
        ("Due date: {}", "March 1st, 2025", "April 9th, 2025"),
        ("Rückgabe bis {}.", "01.03.2025", "01.09.2026"),
    ],
)
def test_an_edited_date_or_time_is_a_change(text, was, now, later):
    assert verdict(call(text.format(was)), call(text.format(now), later)) == CHANGED


def test_an_edit_beside_the_current_date_is_shown_alone():
    before = call("Today is 2026-03-10. Be kind. We close at 17:00.")
    result = compared(before, call("Today is 2026-08-20. Be kind. We close at 09:00.", MONTHS_LATER))
    found = finding(result, "system-prompt-changed")
    assert "changed" in found.message
    (_, was), (_, now) = shown(found)
    assert "17:00" in was and "09:00" in now and "2026" not in was + now


@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        ("message-changed", lambda text: {"question": text}),
        ("message-changed", lambda text: {"question": [t.user("When?"), t.assistant(text), t.user("Sure?")]}),
        ("tool-changed", lambda text: {"tools": [t.tool("book", description=text)]}),
        ("tool-changed", lambda text: {"tools": [t.tool("book", t.schema("id") | {"description": text})]}),
        ("parameter-changed", lambda text: {"prompt": {"id": "pmpt_a", "variables": {"hours": text}}}),
    ],
)
def test_every_text_that_the_app_wrote_is_checked(rule, fields):
    def sending(text, at):
        return call(at=at, **fields(text))

    before = sending("Wir haben 09:00.", MORNING)
    assert verdict(before, sending("Wir haben 17:00.", MONTHS_LATER)) == {rule: "error"}
    assert excuses(compared(before, sending("Wir haben 21:05.", MONTHS_LATER))) == ["it follows the clock"]


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("10.03.2026", "20.08.2026"),
        ("Tuesday, March 10, 2026", "Friday, August 21, 2026"),  # east of UTC
        ("2026年3月9日", "2026年8月21日"),  # in two zones
        ("2026-02-08", "2026-07-21"),  # thirty days ago
        ("2020-01-01", "2026-08-20"),  # a frozen clock before
        ("9:00 AM", "9:05 PM"),
        ("14:45", "02:50"),  # Nepal
        ("04:00", "17:05"),  # summer time began
    ],
)
def test_a_value_that_follows_the_clock_needs_no_english(was, now):
    result = compared(call(f"Stand: {was}"), call(f"Stand: {now}", MONTHS_LATER))
    assert excuses(result) == ["it follows the clock"]


@pytest.mark.parametrize(
    ("text", "was", "now"),
    [
        ("Today is {}.", "2020-01-01", "2024-06-01"),
        ("Be kind. It is {}.", "9:05 PM", "8:00 AM"),
        ("The current date and time is {}.", "May 1, 2020 at 10:00", "June 2, 2021 at 12:00"),
        ("Be kind.\nDate: {}", "2020-01-01", "2024-06-01"),
        ("<current_date>{}</current_date>", "2020-01-01", "2024-06-01"),
        ("Stand: {}", "2020-01-01 00:00:03", "2020-01-01 00:10:07"),
        ("Stand: {}", "1700000000", "1700000500"),
    ],
)
def test_a_frozen_clock_is_listed(text, was, now):
    assert excuses(compared(call(text.format(was)), call(text.format(now)))) == ["it reads as a timestamp"]


def test_calls_without_times_are_listed():
    result = compared(call("We close at 17:00.", None), call("We close at 09:00.", None))
    assert excuses(result) == ["the calls have no times to check it against"]


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ("We close at 17:00.", "We close at 09:00.", CHANGED),
        ("Returns until 2026-03-01.", "Returns until 2026-08-25.", CHANGED),
        ("Stand: 2026-03-10. Returns until 2026-04-09.", "Stand: 2026-08-20. Returns until 2026-04-10.", CHANGED),
        ("Stand: 2026-08-20. Open 2026-09-01 17:00.", "Stand: 2026-08-20. Open 2026-09-01 09:00.", CHANGED),
        ("Stand: 2026-03-10. Returns until 2026-04-09.", "Stand: 2026-08-20. Returns until 2026-09-19.", {}),
        ("Stand: 10.03.2026", "Stand: 21.08.2026", {}),
        ("Stand: 09:00", "Stand: 23:05", {}),
    ],
)
def test_against_a_snapshot_which_has_no_times_the_clock_of_after_decides(was, now, expected):
    assert verdict(call(was, None), call(now, MONTHS_LATER)) == expected


def test_a_clock_that_is_read_once_is_held_against_the_first_call():
    before = [call("Stand: 09:00"), call("Stand: 09:00", "2026-03-10 09:10:00", "Bye")]
    after = [call("Stand: 21:05", MONTHS_LATER), call("Stand: 21:05", "2026-08-20 21:25:00", "Bye")]
    assert excuses(compared(before, after)) == ["it follows the clock"]


def test_a_value_that_varies_within_a_run_is_listed():
    before = [call("Slot: 10:00"), call("Slot: 11:00", question="Bye")]
    after = [call("Slot: 15:00"), call("Slot: 16:00", question="Bye")]
    assert excuses(compared(before, after)) == ["it varies within a run"]


def test_a_baseline_excuses_only_the_value_that_varies_in_it():
    text = "Your slot is at {}. We close at {}."
    before, baseline = call(text.format("10:00", "17:00")), call(text.format("11:00", "17:00"))
    assert verdict(before, call(text.format("12:00", "17:00")), baseline) == {}
    assert verdict(before, call(text.format("12:00", "19:00")), baseline) == CHANGED


def test_a_volatile_pattern_covers_a_time():
    assert verdict(call("Slot: 10:00"), call("Slot: 15:00"), volatile=(r"Slot: \S+",)) == {}


@pytest.mark.parametrize("answer", ["{}", "The best slot is {}, I think."])
def test_a_time_that_the_model_wrote_is_no_change(answer):
    def run(time):
        return [call(answer=answer.format(time)), call(question=f"Translate this: {answer.format(time)}")]

    assert excuses(compared(run("10:00"), run("15:00"))) == []


def test_an_edit_is_found_where_the_white_space_before_it_differs():
    assert verdict(call("Be kind.We close at 17:00."), call("Be kind.\nWe close at 09:00.")) == CHANGED


def test_a_seed_that_looks_like_a_timestamp_is_compared():
    def seeded(seed):
        return t.on_chat("Hello", t.completion("A"), seed=seed)

    assert verdict(seeded(1600000001), seeded(1600000002)) == {"parameter-changed": "error"}
    assert verdict(call(extra={"sent": 1600000001}), call(extra={"sent": 1600000002})) == {}


def test_another_id_in_a_tool_is_listed_as_ignored():
    def searching(store):
        return call(tools=[{"type": "file_search", "vector_store_ids": [f"vs_{store * 6}"]}])

    reason = "an id differs in tools[].vector_store_ids, but each run may have its own"
    assert excuses(compared(searching("68a1"), searching("77b2"))) == [reason]
    assert excuses(compared(searching("68a1"), searching("68a1"))) == []
