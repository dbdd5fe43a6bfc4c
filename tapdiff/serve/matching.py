"""Whether a recorded answer still fits a request whose prompt differs, and how the prompt differs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache

from tapdiff.analysis.diff.text import similarity, words
from tapdiff.analysis.diff.volatile import MARK, Mask, is_id
from tapdiff.serve.prompt import CanonicalPrompt, PromptItem

# The least share of words that two texts must have in common.
_SIMILAR_TEXT = 0.75  # allows an edited sentence in a short prompt, and not a prompt for another task
_SIMILAR_RESULT = 0.5  # a tool result with new values keeps its keys, which are about half of its words
_MOST_CANDIDATES = 20  # recorded items that one changed item is compared with, which keeps a long history linear

# What a difference adds to the distance. Only their order matters: it ranks the recordings that fit.
_COSMETIC = 0.1
_MISSING_OR_REPEATED = 1.0
_EDITED = 1.5  # new words can ask for another answer, which missing ones cannot

EDITED_SYSTEM_PROMPT = "its system prompt was edited"

_TO_THE_SECOND = re.compile(r"\d:\d\d:\d\d|T\d{6}|\d{10}")
_YEAR = re.compile(r"\d{4}")
_NUMBER = re.compile(r"(?<!\d)\d{1,4}(?!\d)")


@dataclass
class MatchScore:
    differences: list[str] = field(default_factory=list)
    distance: float = 0
    is_cosmetic: bool = True  # the prompts differ at most in spacing, times, ids and order
    mismatch: str | None = None  # why the recorded answer does not fit the request

    def add(self, difference: str, distance: float = _MISSING_OR_REPEATED) -> None:
        if difference not in self.differences:
            self.differences.append(difference)
            self.distance += distance
            self.is_cosmetic = self.is_cosmetic and distance == _COSMETIC


class _MismatchError(Exception):
    """Ends a comparison. Its message is the reason."""


class PromptMatcher:
    """A request may lack part of the recorded prompt, or repeat it. It may hold nothing that the model never saw."""

    def __init__(self, volatile: Sequence[str] = ()) -> None:
        self._mask = Mask(volatile)
        self._user_patterns = [re.compile(pattern) for pattern in volatile]
        self.masked = lru_cache(maxsize=1 << 16)(self._masked)

    def score(self, live: CanonicalPrompt, recorded: CanonicalPrompt, answer: str) -> MatchScore:
        score = MatchScore()
        try:
            if live.items != recorded.items:
                self._compare_items(live, recorded, answer, score)
            if live.system != recorded.system:
                self._compare_system(self.masked(live.system), self.masked(recorded.system), score)
        except _MismatchError as mismatch:
            score.mismatch, score.is_cosmetic = str(mismatch), False
        return score

    def _masked(self, text: str) -> str:
        """Return the text with single spaces, and a mark for each timestamp and id."""
        return " ".join(self._mask(text).split())

    def _compare_system(self, live: str, recorded: str, score: MatchScore) -> None:
        live_words, recorded_words = words(live), words(recorded)
        if live == recorded:
            score.add("its system prompt differs in spacing, times or ids", _COSMETIC)
        elif _is_part_of(live_words, recorded_words):
            score.add("it lacks part of the system prompt" if live_words else "it has no system prompt")
        elif not recorded_words:
            raise _MismatchError("it has a system prompt, and the recording has none")
        elif not live.replace(recorded, "").strip():
            score.add("it repeats the system prompt")
        elif similarity(live, recorded) >= _SIMILAR_TEXT:
            score.add(EDITED_SYSTEM_PROMPT, _EDITED)
        else:
            raise _MismatchError("its system prompt is a different one")

    def _compare_items(self, live: CanonicalPrompt, recorded: CanonicalPrompt, answer: str, score: MatchScore) -> None:
        if self.masked(live.last_user_item.text) != self.masked(recorded.last_user_item.text):
            raise _MismatchError("the user's last message differs")
        if live.tool_step != recorded.tool_step:
            raise _MismatchError("it follows different tool calls")
        self._compare_item(live.last_user_item, recorded.last_user_item, answer, score)
        unchanged = set(live.items) & set(recorded.items)
        counterparts: dict[tuple[str, str], list[PromptItem]] = defaultdict(list)
        for item in recorded.items:
            counterparts[self._slot(item)].append(item)
        for item in dict.fromkeys(live.items):
            if item in unchanged:
                continue
            if recorded.system and item == PromptItem("user", recorded.system):
                score.add("it sends the system prompt as a user's message")
                continue
            candidates = counterparts[self._slot(item)]
            changed = [other for other in candidates if other not in unchanged] or candidates
            if not changed:
                raise _MismatchError("its history holds something that the recording does not")
            closest = max(changed[-_MOST_CANDIDATES:], key=lambda other: self._similarity(item, other))
            self._compare_item(item, closest, answer, score)
        # The results that the model is about to read must match, even if an earlier poll once gave the same.
        expected = _latest_results(recorded)
        for call, item in _latest_results(live).items():
            self._compare_item(item, expected.get(call, item), answer, score)
        if len(live.items) != len(recorded.items):
            score.add(f"it {'lacks' if len(live.items) < len(recorded.items) else 'repeats'} part of the history")
        elif not score.differences:
            score.add("its history is in another order", _COSMETIC)

    def _slot(self, item: PromptItem) -> tuple[str, str]:
        """Return what two items must share for one to be a changed form of the other."""
        if item.role in ("assistant", "result"):
            return item.role, item.call
        return item.role, self.masked(item.text) if item.role == "user" else item.text

    def _similarity(self, one: PromptItem, another: PromptItem) -> float:
        return similarity(self.masked(one.text), self.masked(another.text))

    def _compare_item(self, live: PromptItem, recorded: PromptItem, answer: str, score: MatchScore) -> None:
        if live.attachments != recorded.attachments:
            if not set(live.attachments) <= set(recorded.attachments):
                raise _MismatchError("an attachment differs")
            score.add("it lacks an attachment")
        if live.text == recorded.text:
            return
        if live.role == "user":
            score.add("a message differs in spacing, times or ids", _COSMETIC)
            self._compare_masked_values(live.text, recorded.text, answer)
            return
        what = "a tool's result" if live.role == "result" else "an earlier answer"
        shared = self._similarity(live, recorded)
        if shared < (_SIMILAR_RESULT if live.role == "result" else _SIMILAR_TEXT):
            raise _MismatchError(f"{what} differs too much")
        score.add(f"{what} differs a little", _COSMETIC)
        score.distance += 1 - shared
        score.is_cosmetic = score.is_cosmetic and self.masked(live.text) == self.masked(recorded.text)

    def _compare_masked_values(self, live: str, recorded: str, answer: str) -> None:
        """Refuse another date or id in a user's message where it may be the very thing that is asked about."""
        for pattern in self._user_patterns:
            live, recorded = pattern.sub(MARK, live), pattern.sub(MARK, recorded)
        values = self._mask.found(live)
        is_dated_today = any(map(_is_today, values))
        for new, old in zip(values, self._mask.found(recorded), strict=False):
            if new == old:
                continue
            if old in answer:
                raise _MismatchError("the recorded answer quotes a time or id that is different now")
            if is_id(new) or _is_today(new) or (is_dated_today and not _YEAR.search(new)):
                continue
            if not _TO_THE_SECOND.search(new) or not all(map(is_id, self._mask.found(answer))):
                raise _MismatchError("a date or time differs, and is not the present one")


def _latest_results(prompt: CanonicalPrompt) -> dict[str, PromptItem]:
    results: dict[str, PromptItem] = {}
    for item in reversed(prompt.items):
        if item.role != "result":
            break
        results[item.call] = max(item, results.get(item.call, item))  # of equal calls, the same one in any order
    return results


def _is_part_of(part: list[str], whole: list[str]) -> bool:
    rest = iter(whole)
    return len(part) < len(whole) and all(word in rest for word in part)


def _is_today(text: str) -> bool:
    """Return whether a text holds today's date, with its parts in any order and in any time zone."""
    numbers = set(map(int, _NUMBER.findall(text)))
    days = [date.today() + timedelta(offset) for offset in (-1, 0, 1)]
    return any({day.year, day.day} <= numbers and (day.month in numbers or f"{day:%b}" in text) for day in days)
