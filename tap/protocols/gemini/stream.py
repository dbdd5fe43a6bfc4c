"""Gemini chunks, read into steps and into the response that they add up to.

Each chunk is a whole response object with the next parts. There is no terminator: only a candidate's `finishReason`
tells a whole stream from a broken one. A chunk makes one step for each thing that it carries.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import ApiError, Step
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import StreamContent
from tapdiff.tap.protocols.errors import read_error
from tapdiff.tap.protocols.gemini.grammar import FINISH, PART_STEPS
from tapdiff.tap.protocols.gemini.reader import finish_reason, read_response
from tapdiff.tap.protocols.gemini.spelling import Fields
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.protocols.steps import add_step, read_run, unreadable_step
from tapdiff.tap.protocols.streamed_text import TextBuilder

_TEXT_FIELDS = {"text": wire.TEXT, "thought": (bool,), "thoughtSignature": wire.TEXT}


class _Candidate:
    """One candidate, as far as the stream has described it."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.fields: wire.Object = {}
        self.content: wire.Object = {}
        self.parts: list[wire.Object] = []
        self.texts: dict[int, TextBuilder] = {}  # by the number of the part
        self.logprobs: dict[str, list[object]] = {}

    def add(self, position: int, candidate: Fields) -> Iterator[Step]:
        content = candidate.inner("content")
        self.fields |= candidate.unread({"content": wire.OBJECT, "logprobsResult": wire.OBJECT})
        self.content |= content.unread({"parts": wire.LIST})
        for key, tokens in wire.mapping(candidate.get("logprobsResult")).items():
            self.logprobs.setdefault(key, []).extend(wire.sequence(tokens) or [tokens])
        for part in content.each("parts"):
            if step_type := self._add_part(position, part):
                name = part.inner("functionCall").text("name") if step_type == "functionCall" else None
                yield Step(step_type, position, kind=PART_STEPS[step_type], output_index=self.index, name=name)
        if reason := finish_reason(candidate):
            yield Step(FINISH, position, output_index=self.index, status=reason)

    def _add_part(self, position: int, part: Fields) -> str | None:
        """Add a part, or a piece of a text, and return the type of its step. An empty text has none."""
        text = part.text("text")
        if text is None or part.unread(_TEXT_FIELDS):
            self.parts.append(part.sent)
            return "functionCall" if "functionCall" in part else "part"
        is_thought, is_signed = part.get("thought") is True, "thoughtSignature" in part
        if not (text or is_signed):
            return None
        if not self._continues(is_thought, is_signed):
            path = f"candidates[{self.index}].content.parts[{len(self.parts)}].text"
            self.texts[len(self.parts)] = TextBuilder("reasoning" if is_thought else "text", path)
            self.parts.append({})
        self.parts[-1] |= part.sent
        self.texts[len(self.parts) - 1].add_delta(position, text)
        return ("thought" if is_thought else "text") if text else None

    def _continues(self, is_thought: bool, is_signed: bool) -> bool:
        """Return whether a text goes on with the last part. A part has only one signature."""
        last = self.texts.get(len(self.parts) - 1)
        if last is None or (last.channel == "reasoning") != is_thought:
            return False
        return not (is_signed and "thoughtSignature" in Fields(self.parts[-1]))

    def as_json(self) -> wire.Object:
        parts = [part | {"text": self.texts[n].text} if n in self.texts else part for n, part in enumerate(self.parts)]
        content = {"content": self.content | {"parts": parts}} if self.content or parts else {}
        return self.fields | content | {"logprobsResult": self.logprobs or None}


def _first_part(chunk: Any) -> Any:
    return chunk["candidates"][0]["content"]["parts"][0]


class GeminiStreamReader:
    def __init__(self) -> None:
        self._body: wire.Object = {}
        self._candidates: dict[int, _Candidate] = {}
        self._error: ApiError | None = None

    def read(self, events: Sequence[Event]) -> StreamContent:
        steps: list[Step] = []
        position = 0
        while position < len(events):
            event = events[position]
            is_chunk = type(event.payload) is dict
            found = self._read_chunk(position, event) if is_chunk else [unreadable_step(position, event)]
            event.type = found[0].type
            for step in found:
                add_step(steps, step)
            position += 1 + (self._read_run(events, event, steps[-1]) if len(found) == 1 else 0)
        candidates = [self._candidates[index] for index in sorted(self._candidates)]
        response = read_response(self._body | {"candidates": [candidate.as_json() for candidate in candidates]})
        if self._error:
            response = replace(response, error=self._error, finish="failed")
        elif response.finish:
            next(step for step in reversed(steps) if step.status).kind = "end"
        texts = [builder.build() for candidate in candidates for builder in candidate.texts.values() if builder.text]
        return StreamContent(response, steps, texts)

    def _read_run(self, events: Sequence[Event], last: Event, step: Step) -> int:
        """After a chunk with nothing but text, read the next ones that are like it, and return how many."""
        match last.payload:
            case {"candidates": [{"content": {"parts": [{"text": str(), **rest}]}}]} if rest.keys() <= {"thought"}:
                candidate = self._candidates[step.output_index or 0] if step.type in ("text", "thought") else None
                if candidate and not candidate.logprobs:
                    texts = read_run(events, step, _first_part, "text", "usageMetadata")
                    candidate.texts[len(candidate.parts) - 1].deltas += texts
                    return len(texts)
        return 0

    def _read_chunk(self, position: int, event: Event) -> list[Step]:
        chunk = Fields(event.payload)
        steps: list[Step] = []
        for candidate in chunk.each("candidates"):
            index = wire.integer(candidate.get("index")) or 0
            steps += self._candidates.setdefault(index, _Candidate(index)).add(position, candidate)
        if blocked := chunk.inner("promptFeedback").text("blockReason"):
            steps.append(Step("blockReason", position, status=blocked))
        if error := read_error(chunk.sent, position=position):
            self._error = self._error or error
            steps.append(Step("error", position, kind="error"))
        # Each chunk repeats the usage so far, so the last one counts.
        self._body |= chunk.unread({"candidates": wire.ANY, "error": wire.ANY})
        if not steps:
            steps.append(
                Step("usageMetadata", position, kind="usage") if "usageMetadata" in chunk else Step("chunk", position)
            )
        for step in steps:
            step.keys, step.response_id = wire.keys(chunk.sent), chunk.text("responseId")
            step.first_ms = step.last_ms = event.ms
        return steps
