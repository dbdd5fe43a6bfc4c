"""Whether a request is still the question that was recorded, and how it differs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache

from tapdiff.analysis.diff.text import similarity, words
from tapdiff.analysis.diff.volatile import MARK, Mask, is_id
from tapdiff.serve.question import Line, Question

# The least share of words that two texts must have in common. A tool's result is no question, and may differ more.
SIMILAR_PROMPT = 0.75
SIMILAR_RESULT = 0.5

EDITED_SYSTEM = "its system prompt was edited"

_TO_THE_SECOND = re.compile(r"\d:\d\d:\d\d|T\d{6}|\d{10}")
_YEAR = re.compile(r"\d{4}")
_NUMBER = re.compile(r"(?<!\d)\d{1,4}(?!\d)")


@dataclass
class MatchScore:
    differences: list[str] = field(default_factory=list)
    distance: float = 0
    obstacle: str | None = None  # why the recorded answer is no answer to this request

    def differs(self, how: str, distance: float = 1) -> None:
        if how not in self.differences:
            self.differences.append(how)
            self.distance += distance


class Judge:
    def __init__(self, volatile: Sequence[str] = ()) -> None:
        self._mask = Mask(volatile)
        self._own_patterns = [re.compile(pattern) for pattern in volatile]
        self.blurred = lru_cache(maxsize=1 << 16)(self._blurred)

    def _blurred(self, text: str) -> str:
        return " ".join(self._mask(text).split())

    def nearness(self, live: Question, recorded: Question, answer: str) -> MatchScore:
        """A request may have lost something, or hold it twice. It may not hold anything that the model never saw."""
        found = MatchScore()
        if live.lines != recorded.lines:
            found.obstacle = self._compare_lines(live, recorded, answer, found)
        if live.system != recorded.system and not found.obstacle:
            found.obstacle = self._compare_system(live.system, recorded.system, found)
        return found

    def _compare_system(self, live: str, recorded: str, found: MatchScore) -> str | None:
        ours, theirs = words(self.blurred(live)), words(self.blurred(recorded))
        if self.blurred(live) == self.blurred(recorded):
            found.differs("its system prompt differs in spacing, times or ids", 0.1)
        elif _is_part_of(ours, theirs):
            found.differs("it lacks part of the system prompt" if ours else "it has no system prompt")
        elif not theirs:
            return "it has a system prompt, and the recording has none"
        elif not self.blurred(live).replace(self.blurred(recorded), "").strip():
            found.differs("it repeats the system prompt")
        elif similarity(self.blurred(live), self.blurred(recorded)) >= SIMILAR_PROMPT:
            found.differs(EDITED_SYSTEM, 1.5)
        else:
            return "its system prompt is another one"
        return None

    def _compare_lines(self, live: Question, recorded: Question, answer: str, found: MatchScore) -> str | None:
        if self.blurred(live.asked) != self.blurred(recorded.asked):
            return "the user's last message differs"
        if live.step != recorded.step:
            return "it is at another step of the tool calls"
        if obstacle := self._compare_line(_last_words(live), _last_words(recorded), answer, found):
            return obstacle
        unchanged = set(live.lines) & set(recorded.lines)
        counterparts: dict[tuple[str, str], list[Line]] = defaultdict(list)
        for line in recorded.lines:
            counterparts[self._place(line)].append(line)
        for line in dict.fromkeys(live.lines):
            if line in unchanged:
                continue
            if recorded.system and line == Line("user", recorded.system):
                found.differs("it sends the system prompt as a user's message")
                continue
            candidates = counterparts[self._place(line)]
            changed = [other for other in candidates if other not in unchanged] or candidates
            if not changed:
                return "its history holds something that the recording does not"
            closest = max(changed[-20:], key=lambda other: self._similarity(line, other))
            if obstacle := self._compare_line(line, closest, answer, found):
                return obstacle
        if obstacle := self._compare_latest_results(live, recorded, answer, found):
            return obstacle
        if len(live.lines) != len(recorded.lines):
            found.differs(f"it {'lacks' if len(live.lines) < len(recorded.lines) else 'repeats'} part of the history")
        elif not found.differences:
            found.differs("its history is in another order", 0.1)
        return None

    def _compare_latest_results(self, live: Question, recorded: Question, answer: str, found: MatchScore) -> str | None:
        """What the model is about to answer must be the same, even if an earlier poll once gave that result."""
        expected = _latest_results(recorded)
        for call, line in _latest_results(live).items():
            if call in expected and (obstacle := self._compare_line(line, expected[call], answer, found)):
                return obstacle
        return None

    def _place(self, line: Line) -> tuple[str, str]:
        """Lines can stand for each other only where this is equal."""
        if line.speaker in ("assistant", "result"):
            return line.speaker, line.answers
        return line.speaker, self.blurred(line.text) if line.speaker == "user" else line.text

    def _similarity(self, one: Line, another: Line) -> float:
        return similarity(self.blurred(one.text), self.blurred(another.text))

    def _compare_line(self, live: Line, recorded: Line, answer: str, found: MatchScore) -> str | None:
        if live.attachments != recorded.attachments:
            if not set(live.attachments) <= set(recorded.attachments):
                return "an attachment differs"
            found.differs("it lacks an attachment")
        if live.text == recorded.text:
            return None
        if live.speaker == "user":
            found.differs("a message differs in spacing, times or ids", 0.1)
            return self._meaningful_change(live.text, recorded.text, answer)
        what = "a tool's result" if live.speaker == "result" else "an earlier answer"
        shared = self._similarity(live, recorded)
        if shared < (SIMILAR_RESULT if live.speaker == "result" else SIMILAR_PROMPT):
            return f"{what} differs too much"
        found.differs(f"{what} differs a little", 0.1)
        found.distance += 1 - shared
        return None

    def _meaningful_change(self, live: str, recorded: str, answer: str) -> str | None:
        """A date or an id in a user's words can be the very thing that is asked about."""
        for pattern in self._own_patterns:
            live, recorded = pattern.sub(MARK, live), pattern.sub(MARK, recorded)
        values = self._mask.found(live)
        is_dated_today = any(map(_names_today, values))
        for new, old in zip(values, self._mask.found(recorded), strict=False):
            if new == old:
                continue
            if old in answer:
                return "a time or id differs that the recorded answer quotes"
            if is_id(new) or _names_today(new) or (is_dated_today and not _YEAR.search(new)):
                continue
            if not _TO_THE_SECOND.search(new) or not all(map(is_id, self._mask.found(answer))):
                return "a date or time differs, and is not the present one"
        return None


def _last_words(question: Question) -> Line:
    return next(line for line in reversed(question.lines) if line.speaker == "user")


def _latest_results(question: Question) -> dict[str, Line]:
    results: dict[str, Line] = {}
    for line in reversed(question.lines):
        if line.speaker != "result":
            break
        results[line.answers] = max(line, results.get(line.answers, line))  # of twin calls, one in any order
    return results


def _is_part_of(ours: list[str], theirs: list[str]) -> bool:
    rest = iter(theirs)
    return len(ours) < len(theirs) and all(word in rest for word in ours)


def _names_today(text: str) -> bool:
    """In any order of its parts, and in any time zone."""
    numbers = set(map(int, _NUMBER.findall(text)))
    days = [date.today() + timedelta(offset) for offset in (-1, 0, 1)]
    return any({day.year, day.day} <= numbers and (day.month in numbers or f"{day:%b}" in text) for day in days)
