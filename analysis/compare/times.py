"""Whether a date or time that differs between two runs comes from the app's clock, or is fixed text that was edited."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import MARK, Mask, TimeSlot
from tapdiff.analysis.findings.message import Message

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_ZONES = range(-12 * _HOUR, 14 * _HOUR + 1, 15 * _MINUTE)
_CLOCK_SLACK = 2 * _MINUTE  # a prompt drops the seconds, and is written a little before it is sent
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%b %d %Y", "%d %b %Y")
_DATE_PART = re.compile(r"\d+|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec")
_CLOCK = re.compile(r"(\d\d?):(\d\d)[\d:.,]* ?([AaPp][Mm])?(?:[+-]\d\d:?\d\d)?")
_TO_THE_SECOND = re.compile(r"\d:\d\d:(?!00|59)|T\d{6}|\d{10}")  # people write :00 and :59
# A frozen test clock agrees with no call, so only the words before the value tell it from fixed text.
_NAMES_THE_PRESENT = re.compile(
    rf"(?:\b(?:today|now|it|currently)(?:.s| is)?|(?:current|today.s|local)[ _]?(?:\w+ )?(?:date|time|day)[\w ]*"
    rf"|(?:^|[^\w ] ?)(?:the )?(?:date|time)(?: is)?)\W*(?:{MARK} (?:at|on))?$",
    re.IGNORECASE,
)


class Times:
    """The dates and times that two runs sent."""

    def __init__(self, mask: Mask, *sides: Traffic) -> None:
        self._mask, self._sides = mask, sides

    def excuse(self, slot: TimeSlot, was: str, now: str, turns: tuple[Turn, Turn]) -> Message | None:
        """Return why a value may differ by itself, or None where it is fixed text."""
        if reads_as_timestamp(slot, was) or reads_as_timestamp(slot, now):
            return Message("it reads as a timestamp")
        runs = [side.whole(_first_values, self._mask).get(slot, set()) for side in self._sides]
        if any(len({sent.value for sent in run}) > 1 for run in runs):
            return Message("it varies within a run")
        start, end = (
            min(run).time if run and min(run).value == value else turn.call.start_time
            for run, value, turn in zip(runs, (was, now), turns, strict=True)
        )
        if not end:
            return Message("the calls have no times to check it against")
        if start:
            follows = _follows_clock(was, now, start.timestamp(), end.timestamp())
        else:  # as in a snapshot
            follows = _is_present(was, now, end.timestamp()) or not self._days_passed.isdisjoint(_shifts(was, now))
        return Message("it follows the clock") if follows else None

    @cached_property
    def _days_passed(self) -> set[float]:
        """How many days lie between the runs, going by the places where AFTER sends its own date."""
        before, after = (side.whole(_first_values, self._mask) for side in self._sides)
        firsts = [(min(before[slot]), min(after[slot])) for slot in before.keys() & after.keys()]
        dated = [(old, new) for old, new in firsts if new.time and _is_today(new.value, new.time.timestamp())]
        return {shift for old, new in dated for shift in _shifts(old.value, new.value)} - {0}


class _Sent(NamedTuple):
    number: int  # of the call
    value: str
    time: datetime | None


def _first_values(traffic: Traffic, mask: Mask) -> dict[TimeSlot, set[_Sent]]:
    """Return for each slot when its first two values were first sent. An app may read its clock only once."""
    found: dict[TimeSlot, dict[str, _Sent]] = defaultdict(dict)
    for turn in traffic.turns:
        for text in (text_of(turn.system), *(item.text for item in turn.new_items if item.role == "user")):
            for slot, value in mask.times(text).items():
                if len(found[slot]) < 2:
                    found[slot].setdefault(value, _Sent(turn.call.number, value, turn.call.start_time))
    return {slot: set(values.values()) for slot, values in found.items()}


def reads_as_timestamp(slot: TimeSlot, value: str) -> bool:
    return bool(_NAMES_THE_PRESENT.search(slot.lead) or _TO_THE_SECOND.search(value))


def _follows_clock(was: str, now: str, start: float, end: float) -> bool:
    """Return whether a value is the date of its call, or moved as far as the time between the two calls."""
    old_days, new_days = _days(was), _days(now)
    if old_days != new_days:
        todays = [((start + zone) // _DAY, (end + zone) // _DAY) for zone in _ZONES]
        shifts = _shifts(was, now)
        return any(old in old_days or new in new_days or new - old in shifts for old, new in todays)
    return _shows_time(was, now, (_time_of_day(was) or 0) + end - start)


def _is_present(was: str, now: str, at: float) -> bool:
    """Return whether the part of a value that differs is the date or the time of its call."""
    return _is_today(now, at) if _days(was) != _days(now) else _shows_time(was, now, at)


def _is_today(value: str, at: float) -> bool:
    return not _days(value).isdisjoint((at + zone) // _DAY for zone in _ZONES)


def _shifts(was: str, now: str) -> set[float]:
    return {new - old for old in _days(was) for new in _days(now)}


def _shows_time(was: str, now: str, expected: float) -> bool:
    """Return whether the new value has the expected time of day, which is given in seconds."""
    old_time, new_time = _time_of_day(was), _time_of_day(now)
    if old_time is None or new_time is None:
        return False
    # The runs may be in different time zones, but that would explain any edit from one round time to another.
    period = 30 * _MINUTE if old_time % (15 * _MINUTE) or new_time % (15 * _MINUTE) else _DAY
    return (new_time - expected + _CLOCK_SLACK) % period <= 2 * _CLOCK_SLACK


def _days(value: str) -> set[float]:
    """Return the days since the epoch that a value can mean: 03/04/2026 has two."""
    parts, days = " ".join(_DATE_PART.findall(_CLOCK.sub("", value))), set()
    for form in _DATE_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(parts, form).replace(tzinfo=UTC).timestamp() // _DAY)
    return days


def _time_of_day(value: str) -> int | None:
    if not (clock := _CLOCK.search(value)):
        return None
    hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "pm") if clock[3] else int(clock[1])
    return hour * _HOUR + int(clock[2]) * _MINUTE
