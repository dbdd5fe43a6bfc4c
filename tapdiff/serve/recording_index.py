"""A capture's turns, indexed by their prompts."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from rapidfuzz import fuzz, process

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.serve.matching import EDITED_SYSTEM_PROMPT, MatchScore, PromptMatcher
from tapdiff.serve.prompt import CanonicalPrompt, external_id, recorded_prompt
from tapdiff.tap.model import Call, Protocol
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


class RecordingIndex:
    def __init__(self, traffic: Traffic, volatile: Sequence[str] = (), *, exact: bool = False) -> None:
        self.traffic = traffic
        self.recordings = {turn: RecordedTurn(turn) for turn in traffic.turns if turn.call.request is not None}
        self.external_ids = {name for turn in self.recordings if (name := external_id(turn))}
        self._exact = exact
        self._matcher = PromptMatcher(volatile)
        self._prompt = lru_cache(maxsize=1024)(recorded_prompt)
        self._by_key: dict[int, list[RecordedTurn]] = defaultdict(list)
        self._cursors: dict[int, int] = {}
        self._follow_ups: deque[RecordedTurn] = deque(maxlen=_WINDOW)  # of the turns that were played last
        for turn, recording in self.recordings.items():
            for key in self._keys(recorded_prompt(turn)):
                self._by_key[key].append(recording)

    def find(self, live: CanonicalPrompt, *, stream: bool = False) -> PromptMatch:
        """Return the best match. If none fits, return the nearest recording, with the mismatch in its score."""
        recording, score = best = self._best(live, stream)
        if not score.mismatch:
            for name in sorted({name for name, _ in self._prompt(recording.turn).contract ^ live.contract}):
                score.add("it offers other tools" if name == "tools" else f"its {name.replace('_', ' ')} differs")
            if self._exact and score.differences:
                score.mismatch = " and ".join(score.differences)
        return best

    def mark_played(self, recording: RecordedTurn) -> None:
        recording.plays += 1
        recording.attempt = 0
        children = recording.turn.children[:_WINDOW]
        self._follow_ups.extend(self.recordings[turn] for turn in children if turn in self.recordings)

    def _best(self, live: CanonicalPrompt, stream: bool) -> PromptMatch:
        keys = self._keys(live)
        for key in islice(keys, _EXACT_KEYS):
            if equal := [each for each in self._window(key) if self._prompt(each.turn).content == live.content]:
                matches = [PromptMatch(each, MatchScore()) for each in equal]
                break
        else:
            candidates = [recording for key in keys for recording in self._window(key)] or [self._nearest(live)]
            matches = [self._score(live, recording) for recording in dict.fromkeys([*candidates, *self._follow_ups])]
            self._refuse_edits_among_variants(matches)
        for recording, score in matches:
            if score.mismatch:
                _log.debug("Recorded call #%d does not fit: %s.", recording.turn.call.number, score.mismatch)
        fitting = [match for match in matches if not match.score.mismatch]
        return min(fitting, key=lambda match: self._rank(match, live, stream)) if fitting else matches[0]

    def _keys(self, prompt: CanonicalPrompt) -> Iterator[int]:
        """Yield the prompt's hashes, from the most specific to the loosest."""
        yield hash(prompt)
        yield hash(prompt.content)
        masked, step = self._matcher.masked, prompt.tool_step
        system = masked(prompt.system)
        outline = [item for item in prompt.items if item.role in ("user", "call")]
        exact_outline = hash(tuple(outline))
        yield hash((system, exact_outline, step))
        yield hash((exact_outline, step))
        yield hash((system, step, *(masked(item.text) for item in outline)))
        yield hash((masked(prompt.last_user_item.text), step))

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
                score.mismatch = "its system prompt is none of those that were recorded with these messages"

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

    def _nearest(self, live: CanonicalPrompt) -> RecordedTurn:
        found = process.extractOne(_message_end(live), self._by_message_end.keys(), scorer=fuzz.ratio)
        return self._by_message_end[found[0]] if found else next(iter(self.recordings.values()))

    @cached_property
    def _by_message_end(self) -> dict[str, RecordedTurn]:
        """Built late, since only a request that matches nothing needs it."""
        return {_message_end(recorded_prompt(turn)): recording for turn, recording in reversed(self.recordings.items())}


def is_playable(call: Call) -> bool:
    """Return whether the capture has an answer or an error for this call."""
    has_error = (call.status or 0) >= 400 or call.response.error is not None
    return has_error or (call.answered and call.response.finish != "pending")


def _is_played_on(attempt: Call, protocol: Protocol) -> bool:
    """Return whether a request on `protocol` gets this failed attempt. A refusal holds only for its own protocol."""
    if (attempt.status or 0) < 400:
        return is_playable(attempt) and attempt.ending not in ("client-closed", "timeout", "interrupted")
    return attempt.protocol == protocol or (is_retried_status(attempt.status) and attempt.status != 501)


def _message_end(prompt: CanonicalPrompt) -> str:
    return prompt.last_user_item.text[-_NEAREST_CHARACTERS:]
