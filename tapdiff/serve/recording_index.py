"""A capture's turns, indexed by their prompts."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Reversible, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from rapidfuzz import fuzz, process

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.serve.matching import EDITED_SYSTEM_PROMPT, MatchScore, PromptMatcher
from tapdiff.serve.prompt import CanonicalPrompt, PromptEnding, external_id, recorded_endings, recorded_prompt
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.redact.keyed_digests import changed_marks
from tapdiff.tap.retries import is_retried_status

_log = logging.getLogger(__name__)

_WINDOW = 32  # turns with one key that are scored for a request, so that a lookup does not slow down with the capture
_EXACT_KEYS = 2  # how many of `_keys` hold the whole prompt
_NEAREST_CHARACTERS = 200  # the end of a user's message is enough to name the nearest call, and keeps that search quick


@dataclass(eq=False, slots=True)
class RecordedTurn:
    turn: Turn
    plays: int = 0
    attempt: int = 0  # how many of its failed attempts this play has gone through

    @property
    def test(self) -> str | None:
        return self.turn.call.test

    def next_call(self, protocol: Protocol) -> Call:
        """Return each failure that was recorded before the answer in turn, and then the answer."""
        while self.attempt < len(self.turn.attempts):
            call = self.turn.attempts[self.attempt]
            self.attempt += 1
            if _is_played_on(call, protocol):
                return call
        return self.turn.final


class PromptMatch(NamedTuple):
    recording: RecordedTurn
    score: MatchScore


class Tolerance(Enum):
    """How far a request may differ from a recording, and still get its answer."""

    EXACT = auto()
    UP_TO_DATE = auto()  # only in times and ids: the real model was asked the same, with the same settings
    NEAR = auto()
    ANY = auto()  # in any way from the same test's recording, since `compare` then reports the difference


class RecordingIndex:
    """Finds the recording for a request.

    At the start it indexes only each prompt's ending. The whole prompts with one ending are hashed when a request
    first has that ending, since that takes a walk through each one's history.
    """

    def __init__(self, traffic: Traffic, volatile: Sequence[str] = (), tolerance: Tolerance = Tolerance.NEAR) -> None:
        self.traffic = traffic
        self.recordings = {turn: RecordedTurn(turn) for turn in traffic.turns if turn.call.request is not None}
        self.external_ids = {name for turn in self.recordings if (name := external_id(turn))}
        self.tolerance = tolerance
        self._matcher = PromptMatcher(volatile)
        self._prompt = lru_cache(maxsize=1024)(recorded_prompt)
        self._endings = recorded_endings(self.recordings)
        self._not_hashed: dict[int, list[RecordedTurn]] = defaultdict(list)  # by the key of their ending
        self._by_key: dict[int, list[RecordedTurn]] = defaultdict(list)
        self._by_test: dict[str | None, list[RecordedTurn]] = defaultdict(list)
        self._cursors: dict[int, int] = {}
        self._follow_ups: deque[RecordedTurn] = deque(maxlen=_WINDOW)  # of the turns that were played last
        for turn, recording in self.recordings.items():
            self._not_hashed[self._ending_key(self._endings[turn])].append(recording)
            self._by_test[turn.call.test].append(recording)

    def find(
        self, live: CanonicalPrompt, *, stream: bool = False, test: str | None = None, secrets: Sequence[str] = ()
    ) -> PromptMatch:
        """Return the best match. If none fits, return the nearest recording, with the mismatch in its score."""
        self._hash_prompts(live.ending)
        recording, score = match = self._best(live, stream, test, secrets)
        if self.tolerance is Tolerance.ANY and (score.mismatch or (score.differences and recording.test != test)):
            recording, score = match = self._changed_call(live, test) or match
        if score.mismatch:
            return match
        recorded = self._prompt(recording.turn)
        for name in sorted({name for name, _ in recorded.contract ^ live.contract}):
            score.add("it offers other tools" if name == "tools" else f"its {name.replace('_', ' ')} differs")
        if self.tolerance is Tolerance.UP_TO_DATE and score.is_cosmetic and recorded.settings != live.settings:
            score.add("its settings differ")
        is_outdated = self.tolerance is Tolerance.UP_TO_DATE and not score.is_cosmetic
        if is_outdated or (self.tolerance is Tolerance.EXACT and score.differences):
            score.mismatch = " and ".join(score.differences)
        return match

    def mark_played(self, recording: RecordedTurn) -> None:
        recording.plays += 1
        recording.attempt = 0
        children = recording.turn.children[:_WINDOW]
        self._follow_ups.extend(self.recordings[turn] for turn in children if turn in self.recordings)

    def _hash_prompts(self, ending: PromptEnding) -> None:
        for recording in self._not_hashed.pop(self._ending_key(ending), ()):
            keys = list(self._keys(self._prompt(recording.turn)))
            for key in (*keys, *_within(recording.test, keys)):
                self._by_key[key].append(recording)

    def _best(self, live: CanonicalPrompt, stream: bool, test: str | None, secrets: Sequence[str]) -> PromptMatch:
        """Return an equal prompt before a near one, and of each kind the same test's before another's."""
        hashes = self._keys(live)
        exact_keys = list(islice(hashes, _EXACT_KEYS))
        for key in (*_within(test, exact_keys), *exact_keys):
            if equal := [each for each in self._window(key) if self._prompt(each.turn).content == live.content]:
                matches = [PromptMatch(each, MatchScore()) for each in equal]
                break
        else:
            keys = list(hashes)
            matches = self._near_matches(live, _within(test, keys), ())
            if all(match.score.mismatch for match in matches):
                matches += self._near_matches(live, keys, self._follow_ups)
        for recording, score in matches:
            if self._asks_about_another_secret(live, changed_marks(secrets, recording.turn.call.secret_digests)):
                score.mismatch = "a redacted value in it differs"
            if score.mismatch:
                _log.debug("Recorded call #%d does not fit: %s.", recording.turn.call.number, score.mismatch)
        if fitting := [match for match in matches if not match.score.mismatch]:
            return min(fitting, key=lambda match: self._rank(match, live, stream))
        has_same_ending = bool(self._window(self._ending_key(live.ending)))
        return matches[0] if has_same_ending else self._score(live, self._nearest(live, test))

    def _asks_about_another_secret(self, live: CanonicalPrompt, marks: list[str]) -> bool:
        texts = (item.text for item in live.items if item.role == "user")
        return bool(marks) and any(
            mark in self._matcher.masked(text) for text in (live.system, *texts) for mark in marks
        )

    def _near_matches(self, live: CanonicalPrompt, keys: list[int], more: Iterable[RecordedTurn]) -> list[PromptMatch]:
        candidates = dict.fromkeys([*(recording for key in keys for recording in self._window(key)), *more])
        matches = [self._score(live, recording) for recording in candidates]
        self._refuse_edits_among_variants(matches)
        return matches

    def _changed_call(self, live: CanonicalPrompt, test: str | None) -> PromptMatch | None:
        """Return the recording that a changed request takes the place of: one of its test's that is still due.

        Without a test, only a recording with the same ending is known to be of the same call.
        """
        ending = live.ending
        candidates = self._by_test.get(test, ()) if test else self._window(self._ending_key(ending))
        due = (
            one
            for one in candidates
            if self._is_due(one) and self._endings[one.turn].tool_step[0] == ending.tool_step[0]
        )
        matches = [self._score(live, recording) for recording in islice(due, _WINDOW)]
        if not matches:
            return None

        def closeness(match: PromptMatch) -> tuple[bool, bool, float]:
            recorded = self._endings[match.recording.turn]
            shared = fuzz.ratio(_end_of(ending.message), _end_of(recorded.message))
            return not match.score.mismatch, recorded.tool_step == ending.tool_step, shared

        _, score = match = max(matches, key=closeness)
        if score.mismatch:
            score.add(score.mismatch)
            score.mismatch = None
        return match

    def _is_due(self, recording: RecordedTurn) -> bool:
        parent = self.recordings.get(recording.turn.parent) if recording.turn.parent else None
        return not recording.plays and (parent is None or parent.plays > 0)

    def _keys(self, prompt: CanonicalPrompt) -> Iterator[int]:
        """Yield the prompt's hashes, from the most specific to the loosest."""
        yield hash(prompt)
        yield hash(prompt.content)
        masked, ending = self._matcher.masked, prompt.ending
        system, step = masked(prompt.system), ending.tool_step
        outline = [item for item in prompt.items if item.role in ("user", "call")]
        exact_outline = hash(tuple(outline))
        yield hash((system, exact_outline, step))
        yield hash((exact_outline, step))
        yield hash((system, step, *(masked(item.text) for item in outline)))
        yield self._ending_key(ending)

    def _ending_key(self, ending: PromptEnding) -> int:
        return hash((self._matcher.masked(ending.message), ending.tool_step))

    def _window(self, key: int) -> list[RecordedTurn]:
        """Return the turns with this key that are to be played next. Once all were played, they start again."""
        recordings = self._by_key.get(key, [])
        size = len(recordings)
        if size <= _WINDOW:
            return recordings
        cursor = self._cursors.get(key, 0)
        while recordings[cursor % size].plays > cursor // size:
            cursor += 1
        self._cursors[key] = cursor
        return [recordings[(cursor + offset) % size] for offset in range(_WINDOW)]

    def _score(self, live: CanonicalPrompt, recording: RecordedTurn) -> PromptMatch:
        turn = recording.turn
        answer = " ".join([item.arguments or item.text for item in turn.response.items])
        return PromptMatch(recording, self._matcher.score(live, self._prompt(turn), answer))

    def _refuse_edits_among_variants(self, matches: list[PromptMatch]) -> None:
        """Refuse an edited system prompt where the same messages were recorded under several: it decides the answer."""
        systems: dict[int, set[str]] = defaultdict(set)
        for recording, _ in matches:
            recorded = self._prompt(recording.turn)
            systems[hash(recorded.items)].add(self._matcher.masked(recorded.system))
        for recording, score in matches:
            if EDITED_SYSTEM_PROMPT in score.differences and len(systems[hash(self._prompt(recording.turn).items)]) > 1:
                score.mismatch = "these messages were recorded only with other system prompts"

    def _rank(self, match: PromptMatch, live: CanonicalPrompt, stream: bool) -> tuple[float, ...]:
        """Return a sort key: the closest prompt first, and among equals the one that is due in recorded order."""
        recording, turn = match.recording, match.recording.turn
        parent = self.recordings.get(turn.parent) if turn.parent else None
        return (
            round(match.score.distance, 3),
            len(self._prompt(turn).contract ^ live.contract),
            len(self._prompt(turn).settings ^ live.settings),
            not is_playable(turn.final),
            recording.plays,
            parent is not None and parent.plays <= recording.plays,
            bool(turn.call.value("stream")) != stream,
            turn.call.number,
        )

    def _nearest(self, live: CanonicalPrompt, test: str | None) -> RecordedTurn:
        own = self._by_test.get(test) if test else None
        candidates = self._by_message_end(own) if own else self._all_by_message_end
        found = process.extractOne(_end_of(live.last_user_item.text), candidates.keys(), scorer=fuzz.ratio)
        return candidates[found[0]] if found else next(iter(candidates.values()))

    def _by_message_end(self, recordings: Reversible[RecordedTurn]) -> dict[str, RecordedTurn]:
        return {_end_of(self._endings[recording.turn].message): recording for recording in reversed(recordings)}

    @cached_property
    def _all_by_message_end(self) -> dict[str, RecordedTurn]:
        return self._by_message_end(self.recordings.values())


def _within(test: str | None, keys: list[int]) -> list[int]:
    """Return the keys under which only one test's recordings are found."""
    return [hash((test, key)) for key in keys] if test else []


def is_playable(call: Call) -> bool:
    """Return whether the capture has an answer or an error for this call."""
    has_error = (call.status or 0) >= 400 or call.response.error is not None
    return has_error or (call.answered and call.response.finish != "pending")


def _is_played_on(attempt: Call, protocol: Protocol) -> bool:
    """Return whether a request on `protocol` gets this failed attempt. A refusal holds only for its own protocol."""
    if (attempt.status or 0) < 400:
        return is_playable(attempt) and attempt.ending not in ("client-closed", "timeout", "interrupted")
    return attempt.protocol == protocol or (is_retried_status(attempt.status) and attempt.status != 501)


def _end_of(message: str) -> str:
    return message[-_NEAREST_CHARACTERS:]
