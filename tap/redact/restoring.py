"""Putting a request's secrets back into a recorded answer, so that an app's tools get what the app sent."""

import re
from collections.abc import Iterable, Sequence

from tapdiff.tap.redact import Redactor
from tapdiff.tap.redact.marks import STORED_MARK, MarkedPlaces, digest_mark
from tapdiff.tap.redact.spans import Span, cut

_AFTER_PASSWORD = re.compile(rb"ass(?:word|phrase|code)s?:? ((?:[A-Za-z ,'`]|\\+\"){1,40})")
_WORD = re.compile(rb"[A-Za-z]{4,}")


class Restorer(Redactor):
    """Redacts the requests that are matched with a recording, whose prompts are `recorded_texts`."""

    def __init__(self, patterns: Sequence[re.Pattern[str]], recorded_texts: Iterable[str]) -> None:
        super().__init__(patterns)
        self._recorded_marks = MarkedPlaces(recorded_texts)
        self._originals: dict[bytes, bytes] = {}  # by mark

    def with_recorded_marks(self, body: bytes) -> bytes:
        """Return a redacted body without the passwords that only another call of the recording gave away."""
        spans = self._recorded_marks.spans_in(body)
        self._note_replaced(body, spans)
        return cut(body, spans)

    def restore(self, answer: list[bytes], request: bytes) -> list[bytes]:
        """Return the chunks of an answer with the secret for each mark, where a request has held it."""
        if not any(map(STORED_MARK.search, answer)):
            return answer
        # In "log in with the password sunshine" the word stays, but it has a mark in the tool call that copies it.
        words = (word for text in _AFTER_PASSWORD.findall(request) for word in _WORD.findall(text))
        originals = {digest_mark(word.decode()).encode(): word for word in words} | self._originals
        return [STORED_MARK.sub(lambda mark: originals.get(mark[0], mark[0]), chunk) for chunk in answer]

    def _note_replaced(self, data: bytes, spans: list[Span]) -> None:
        # A value with an escape is left out: how often to escape it depends on where the answer has it.
        self._originals.update({mark: data[start:end] for start, end, mark in spans if b"\\" not in data[start:end]})
