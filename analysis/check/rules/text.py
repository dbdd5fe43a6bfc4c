"""The text of an answer must come once, in whole characters, and without the model's own markup."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.rules.stream_text import LONG_TEXT, describe_difference, in_version, is_varied
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_answer
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted, quoted, quoted_difference, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import text_field
from tapdiff.tap.model import NORMAL_FINISHES
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter
from tapdiff.tap.protocols.streamed_text import REPLACEMENT_CHARACTER, find_garbled

_CONTROL_TOKEN = re.compile(
    r"\A\s*<think>|</think>|<[|\uff5c][\w\u2581]{3,30}[|\uff5c]>(?!`| [a-z])|<end_of_turn>"
    r"|\Aanalysis(?=[A-Z])|assistantfinal|\ue200cite|</s>\s*\Z"
)
_CONTROL_MARKS = ("<", "analysis", "final", "\ue200")  # every match holds one, and they are much faster to look for
_EXCERPT_MARGIN = 20  # characters to show on each side of a garbled one


@ANSWER_RULES.rule(
    "error",
    "server",
    title="output_text does not match the output items",
    fix="Leave output_text out of the body, or make it the output items' text, joined.",
    protocols=("responses",),
)
def output_text_differs(subject: Subject) -> Iterator[Hit]:
    """A top-level `output_text` is not the text of the output items.

    OpenAI sends no such field: the SDKs work it out from `output`. Apps on an SDK and apps that read the field get
    different answers.
    """
    answer = subject.response
    field = answer.output_text_field
    if field is not None and field != (joined := answer.output_text):
        shown = quoted_difference(field, joined)
        yield Hit(
            Message(
                "The response's top-level output_text differs from the text in output: {}.",
                describe_difference(joined, field),
            ),
            (in_answer(subject.call, "output_text", shown[0]), in_answer(subject.call, "output", shown[1])),
            severity="warning" if "".join(field.split()) == "".join(joined.split()) else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The answer holds the same message twice",
    fix="Have the app read only the last message, and report the request id to the provider.",
    root_cause=True,
    explains=("item-id-reused",),
)
def message_repeated(subject: Subject) -> Iterator[Hit]:
    """The output holds the same message twice, as two items or within one.

    `output_text` joins all messages, so the user reads it twice, and structured output is two JSON values in a row,
    which fails to parse. Plain text is a warning.
    """
    seen: dict[str, str] = {}
    for item in subject.response.items:
        text = item.text.strip() if item.kind == "message" and not item.choice else ""
        first, half = seen.setdefault(text, item.path), len(text) // 2
        is_json = text[:1] in ("{", "[")
        if text and first != item.path:
            what = Message("{} is a duplicate of the message in {}", WirePath(item.path), WirePath(first))
        elif (half >= LONG_TEXT or is_json) and text[:half].strip() == text[half:].strip() and is_varied(text):
            what = Message("The text in {} is doubled", WirePath(item.path))
        else:
            continue
        invalid = " and is not valid JSON" if is_json else ""
        yield Hit(
            Message("{}, so {} holds the answer twice" + invalid + ".", what, text_field(subject.call)),
            tuple(in_answer(subject.call, path, quoted(text)) for path in sorted({first, item.path})),
            severity=None if is_json else "warning",
        )
        return


@ANSWER_RULES.rule(
    "error",
    "gateway",
    title="The text has garbled characters",
    fix="Decode the stream as UTF-8 with an incremental decoder, never a chunk at a time, or pass its bytes on as is.",
    explains=("stream-text-differs",),
)
def text_garbled(subject: Subject) -> Iterator[Hit]:
    """The answer holds U+FFFD, or UTF-8 that was read as Latin-1.

    Something decoded half of a character, or used the wrong charset. It is an error if the stream also holds an intact
    copy of the same text. Otherwise the model may have written it that way, and it is a warning.
    """
    call = subject.call
    for text in call.stream.texts if call.stream else ():
        for version in text.versions:
            if (garbled := _find_garbled(version.text or "")) and not _was_sent(subject, garbled.characters):
                whole_elsewhere = any(other and not _find_garbled(other) for _, other in text.each_version())
                where = "deltas" if version.source == "deltas" else "final {channel}"
                yield Hit(
                    Message("There is {} in the " + where + ".", garbled.what, channel=Name(text.channel)),
                    (in_version(call, text, version, garbled.excerpt, text.garbled_delta),),
                    severity=None if whole_elsewhere else "warning",
                )
                return
    for item in () if call.stream else subject.response.items:
        if (garbled := _find_garbled(item.arguments or item.text)) and not _was_sent(subject, garbled.characters):
            evidence = in_answer(call, item.path, garbled.excerpt)
            message = Message("There is {} in {}.", garbled.what, WirePath(item.path))
            yield Hit(message, (evidence,), severity="warning")
            return


class _Garbled(NamedTuple):
    what: Message
    characters: str
    excerpt: str


def _find_garbled(text: str) -> _Garbled | None:
    if (found := find_garbled(text)) is None:
        return None
    is_replacement = found[0] == REPLACEMENT_CHARACTER
    what = "U+FFFD, which replaces invalid UTF-8," if is_replacement else "UTF-8 that was decoded as Latin-1"
    excerpt = text[max(found.start() - _EXCERPT_MARGIN, 0) : found.start() + _EXCERPT_MARGIN]
    return _Garbled(Message(what), found[0], quoted(excerpt))


def _was_sent(subject: Subject, text: str) -> bool:
    """Return whether the prompt holds this text, so that the model may be quoting it."""
    return any(text in part.text for item in subject.request.items if item.role != "assistant" for part in item.parts)


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The model's control tokens appear in the text",
    fix="Start the server with this model's chat template and reasoning parser.",
)
def control_tokens_in_text(subject: Subject) -> Iterator[Hit]:
    """The answer's text holds the model's own markup, such as `<think>` or `<|im_end|>`.

    The server should have parsed it out, so the user reads the model's reasoning or its end-of-turn token.
    """
    text = subject.response.output_text
    found = _CONTROL_TOKEN.search(text) if any(mark in text for mark in _CONTROL_MARKS) else None
    if (
        found
        and not _was_sent(subject, token := found[0].strip())
        and not (token == "</s>" and re.search("<s[ >]", text))
    ):
        item = subject.response.items_of("message")[0]
        what = "reasoning" if "think" in token else "citation markup" if "cite" in token else "chat template"
        shown = Message(", as {}", Name(token)) if "<" in token else ""
        yield Hit(
            Message("The model's " + what + " leaks into the answer's text{}.", shown),
            (in_answer(subject.call, item.path, quoted(text[found.start() :])),),
            cause=what,
        )


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The model's reasoning appears in the text",
    fix="Start the server with this model's reasoning parser.",
)
def reasoning_in_text(subject: Subject) -> Iterator[Hit]:
    """The model's reasoning comes as reasoning, and again at the start of the answer's text.

    The user reads it, and structured output fails to parse.
    """
    for item in subject.response.items:
        reasoning = "".join([part.text for part in item.parts]).strip() if item.kind == "reasoning" else ""
        if len(reasoning) >= LONG_TEXT and subject.response.output_text.lstrip().startswith(reasoning):
            evidence = in_answer(subject.call, item.path, quoted(reasoning))
            message = Message(
                "The reasoning in {} leaks into {}, which begins with it.",
                WirePath(item.path),
                text_field(subject.call),
            )
            yield Hit(message, (evidence,))
            return


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A citation points outside its text",
    fix="Count start_index and end_index in characters, from the start of the part's own text.",
    protocols=OPENAI_PROTOCOLS,
)
def citation_misplaced(subject: Subject) -> Iterator[Hit]:
    """A citation's `start_index` and `end_index` are reversed, or lie outside its text.

    Apps slice the text at these offsets, so a link lands on the wrong words or the app raises. The offsets may count
    code points or UTF-16 units. If both are 0, the citation has no position, and is not reported.
    """
    answer = subject.response
    by_message = response_adapter(subject.call).has(Feature.MESSAGE_CITATIONS)
    for item in answer.items if answer.finish in NORMAL_FINISHES else ():
        for part in item.parts:
            if not part.spans:
                continue
            cited = item if by_message else part
            text = cited.text
            units = len(text.encode("utf-16-le")) // 2
            if span := next((span for span in part.spans if not 0 <= span[0] <= span[1] <= units), None):
                start, end = span
                fault = Message(
                    "are reversed" if start > end else "lie outside its text of {}", counted(len(text), "character")
                )
                in_bytes = Message("They seem to count UTF-8 bytes.") if 0 <= start <= end <= len(text.encode()) else ""
                path = WirePath(f"{cited.path}.annotations")
                message = Message(
                    "A citation in {} has start_index {:,} and end_index {:,}, which {}.", path, start, end, fault
                )
                yield Hit(
                    sentences(message, in_bytes), (in_answer(subject.call, path, Message("{} to {}", start, end)),)
                )
                return
