"""Parts of a text that may differ from run to run by themselves: timestamps, and ids."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tapdiff.tap.redact.marks import MarkedPlaces
from tapdiff.tap.redact.values import MARK as REDACTED

MARK = "\u2026"

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[AaPp][Mm])?(?:Z| ?[+-]\d\d:?\d\d| ?UTC| ?GMT)?"
_TIMES = [
    rf"{_WEEKDAY}\d{{4}}[-/]\d\d?[-/]\d\d?(?:[T ]{_CLOCK})?",
    rf"{_WEEKDAY}(?:{_MONTH} \d\d?(?:st|nd|rd|th)?,?|\d\d? {_MONTH},?) (?:{_CLOCK} )?\d{{4}}",
    r"\d\d?[./]\d\d?[./]\d{4}",
    r"\d{4}年\d\d?月\d\d?日(?: ?星期.)?",
    r"\d{8}T\d{6}Z?",
    _CLOCK,
    r"1[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d{1,9})?",  # seconds to nanoseconds since the epoch
]
_IDS = [
    r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
    r"(?=[0-9]{0,127}[a-f])(?=[a-f]{0,127}[0-9])[0-9a-f]{8,128}",
    r"0x[0-9a-f]{8,16}",
    rf"{REDACTED}(?:_[0-9a-f]{{8}})?(?!_)",  # it stands for a long random value, which would count as an id
    r"(?=[0-9]{0,127}[A-Za-z])(?=[A-Za-z]{0,127}[0-9])[0-9A-Za-z]{20,128}",
]
_USUAL = re.compile(rf"(?<![0-9A-Za-z])(?=[0-9A-Za-z])(?:{'|'.join(_TIMES + _IDS)})(?![0-9A-Za-z])")
_ID = re.compile("|".join(_IDS))
_DIGIT = re.compile("[0-9]")
_LEAD_WORDS = 7  # enough for "current date and time is", a date and "at"


class TimeSlot(NamedTuple):
    """Where a text has a date or time."""

    lead: str  # the words before it, masked
    occurrence: int  # among those with the same lead


class Mask:
    """Replaces the usual forms, and the team's own patterns, by one mark."""

    def __init__(self, patterns: Sequence[str] = (), redacted: MarkedPlaces | None = None) -> None:
        self._redacted = redacted or MarkedPlaces()  # a password may be redacted in one run only
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._masked = lru_cache(maxsize=1 << 16)(self._mask)
        self.times = lru_cache(maxsize=1 << 12)(self._times)

    def __reduce__(self) -> tuple[type["Mask"], tuple[list[str]]]:
        """Another process gets the patterns alone."""
        return Mask, ([pattern.pattern for pattern in self._patterns],)

    def __call__(self, text: str) -> str:
        return self._masked(text)

    def found(self, text: str) -> list[str]:
        """What it would replace."""
        if self(text) == text:
            return []
        return [match[0] for pattern in (*self._patterns, _USUAL) for match in pattern.finditer(text)]

    def ids(self, text: str) -> list[str]:
        """Return the ids that none of the team's patterns covers."""
        return [found for found in _USUAL.findall(self._without_patterns(text)) if is_id(found)]

    def _times(self, text: str) -> dict[TimeSlot, str]:
        """Return the dates and times that none of the team's patterns covers."""
        text, lead, position = self._without_patterns(text), "", 0
        times, counts = {}, Counter[str]()
        for match in _USUAL.finditer(text):
            lead = " ".join((lead + text[position : match.start()]).split()[-_LEAD_WORDS:])
            if not is_id(match[0]):
                times[TimeSlot(lead, counts[lead])] = match[0]
                counts[lead] += 1
            lead, position = f"{lead} {MARK}", match.end()
        return times

    def _without_patterns(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(MARK, text)
        return text

    def _mask(self, text: str) -> str:
        text = self._without_patterns(self._redacted.in_text(text))
        return _USUAL.sub(MARK, text) if _DIGIT.search(text) or REDACTED in text else text


def is_id(found: str) -> bool:
    return bool(_ID.fullmatch(found))
