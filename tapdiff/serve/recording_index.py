"""A capture's turns, indexed by what they ask."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz, process

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.serve.matching import EDITED_SYSTEM, Judge, MatchScore
from tapdiff.serve.question import Question, outside_id, recorded_question
from tapdiff.tap.model import Call, Protocol

_WINDOW = 32  # how many turns that share a key are weighed at once
_EXACT_KEYS = 2
_NAMING_CHARACTERS = 200


@dataclass(eq=False, slots=True)
class Recording:
    turn: Turn
    plays: int = 0
    attempt: int = 0  # how many of its failed attempts this play has gone through

    def next_call(self, protocol: Protocol) -> Call:
        """Each failure that was recorded before the answer, and then the answer."""
        while self.attempt < len(self.turn.attempts):
            call = self.turn.attempts[self.attempt]
            self.attempt += 1
            if _replays_on(call, protocol):
                return call
        return self.turn.final


class Match(NamedTuple):
    recording: Recording
    nearness: MatchScore


class RecordingIndex:
    def __init__(self, traffic: Traffic, volatile: Sequence[str] = (), *, exact: bool = False) -> None:
        self.traffic = traffic
        self.recordings = {turn: Recording(turn) for turn in traffic.turns if turn.call.request is not None}
        self.outside_ids = {name for turn in self.recordings if (name := outside_id(turn))}
        self._exact = exact
        self._judge = Judge(volatile)
        self._question = lru_cache(maxsize=1024)(recorded_question)
        self._index: dict[int, list[Recording]] = defaultdict(list)
        self._cursors: dict[int, int] = {}
        self._due: deque[Recording] = deque(maxlen=_WINDOW)  # the follow-ups of what was played last
        for turn, recording in self.recordings.items():
            for key in self._keys(recorded_question(turn)):
                self._index[key].append(recording)

    def find(self, live: Question, *, stream: bool = False) -> Match:
        """The best match. If there is none, the nearest recording, with the obstacle in its `nearness`."""
        best = self._best(live, stream)
        nearness = best.nearness
        if not nearness.obstacle:
            for name in sorted({name for name, _ in self._question(best.recording.turn).contract ^ live.contract}):
                nearness.differs(
                    "it offers other tools" if name == "tools" else f"its {name.replace('_', ' ')} differs"
                )
            if self._exact and nearness.differences:
                nearness.obstacle = " and ".join(nearness.differences)
        return best

    def _best(self, live: Question, stream: bool) -> Match:
        keys = self._keys(live)
        for _ in range(_EXACT_KEYS):
            twins = [r for r in self._window(next(keys)) if self._question(r.turn)[:2] == live[:2]]
            if twins:
                return min((Match(r, MatchScore()) for r in twins), key=lambda match: self._rank(match, live, stream))
        candidates = dict.fromkeys([recording for key in keys for recording in self._window(key)])
        if not candidates:
            candidates = {self._nearest(live): None}
        matches = [self._weigh(live, recording) for recording in {**candidates, **dict.fromkeys(self._due)}]
        self._refuse_edits_among_variants(matches)
        usable = [match for match in matches if not match.nearness.obstacle]
        return min(usable, key=lambda match: self._rank(match, live, stream)) if usable else matches[0]

    def played(self, recording: Recording) -> None:
        recording.plays += 1
        recording.attempt = 0
        self._due.extend(self.recordings[turn] for turn in recording.turn.children[:_WINDOW] if turn in self.recordings)

    def _keys(self, question: Question) -> Iterator[int]:
        """From the surest to the loosest. The first `_EXACT_KEYS` hold the whole prompt."""
        yield hash(question)
        yield hash(question[:2])
        blurred, step = self._judge.blurred, question.step
        system = blurred(question.system)
        outline = [line for line in question.lines if line.speaker in ("user", "call")]
        whole = hash(tuple(outline))
        yield hash((system, whole, step))
        yield hash((whole, step))
        yield hash((system, step, *(blurred(line.text) for line in outline)))
        yield hash((blurred(question.asked), step))

    def _window(self, key: int) -> list[Recording]:
        """The turns with this key that are next in line. Once all were played, they come round again."""
        recordings = self._index.get(key, [])
        size = len(recordings)
        if size <= _WINDOW:
            return recordings
        cursor = self._cursors.get(key, 0)
        while recordings[cursor % size].plays > cursor // size:
            cursor += 1
        self._cursors[key] = cursor
        return [recordings[(cursor + offset) % size] for offset in range(_WINDOW)]

    def _weigh(self, live: Question, recording: Recording) -> Match:
        turn = recording.turn
        answer = " ".join([item.arguments or item.text for item in turn.response.items])
        return Match(recording, self._judge.nearness(live, self._question(turn), answer))

    def _refuse_edits_among_variants(self, matches: list[Match]) -> None:
        """Where one dialogue was recorded under several system prompts, the system prompt is the question."""
        systems: dict[int, set[str]] = defaultdict(set)
        for recording, _ in matches:
            recorded = self._question(recording.turn)
            systems[hash(recorded.lines)].add(self._judge.blurred(recorded.system))
        for recording, nearness in matches:
            if EDITED_SYSTEM in nearness.differences and len(systems[hash(self._question(recording.turn).lines)]) > 1:
                nearness.obstacle = "its system prompt is none of those that were recorded with these messages"

    def _rank(self, match: Match, live: Question, stream: bool) -> tuple[float, ...]:
        recording, turn = match.recording, match.recording.turn
        parent = self.recordings.get(turn.parent) if turn.parent else None
        return (
            round(match.nearness.distance, 3),
            len(self._question(turn).contract ^ live.contract),
            len(self._question(turn).form ^ live.form),
            not holds_outcome(turn.final),
            recording.plays,
            parent is not None and parent.plays <= recording.plays,
            bool(turn.call.value("stream")) != stream,
            turn.call.number,
        )

    def _nearest(self, live: Question) -> Recording:
        found = process.extractOne(live.asked[-_NAMING_CHARACTERS:], self._by_words.keys(), scorer=fuzz.ratio)
        return self._by_words[found[0]] if found else next(iter(self.recordings.values()))

    @cached_property
    def _by_words(self) -> dict[str, Recording]:
        """Only a request that matches nothing needs this."""
        recordings = reversed(self.recordings.items())
        return {recorded_question(turn).asked[-_NAMING_CHARACTERS:]: recording for turn, recording in recordings}

    def asked_in(self, recording: Recording) -> str:
        return self._question(recording.turn).asked


def holds_outcome(call: Call) -> bool:
    """Whether the capture has an answer or an error to play."""
    return (
        (call.status or 0) >= 400
        or call.response.error is not None
        or (call.answered and call.response.finish != "pending")
    )


def _replays_on(attempt: Call, protocol: Protocol) -> bool:
    """A refusal that made the app fall back to the other protocol is none that this request would get."""
    status = attempt.status or 0
    passing = status < 400 or status in (408, 409, 429) or (status >= 500 and status != 501)
    gave_up = attempt.ending in ("client-closed", "timeout", "interrupted") and status < 400
    return holds_outcome(attempt) and not gave_up and (passing or attempt.protocol == protocol)
