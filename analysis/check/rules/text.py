"""The text of an answer must come once, in whole characters, and without the model's own markup."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.rules.stream_text import LONG_TEXT, describe_difference, in_version, is_varied
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_answer
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted, quoted, quoted_difference
from tapdiff.tap.model import NORMAL_FINISHES
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter

_REPLACEMENT = "\ufffd"
# The bytes of a character of two, three or four, each read as Latin-1 or Windows-1252.
_CONTINUATION = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"  # noqa: RUF001
_PUNCTUATION = "[\xa0»…\u2019\u201c\u201d\u2013\u2014]"  # which French and Spanish do put after an accent
_MOJIBAKE = re.compile(f"[ÃÐÑ]{_CONTINUATION}|[â-í](?!{_PUNCTUATION}{{2}}){_CONTINUATION}{{2}}|ð{_CONTINUATION}{{3}}")
_CONTROL_TOKEN = re.compile(
    r"\A\s*<think>|</think>|<[|\uff5c][\w\u2581]{3,30}[|\uff5c]>(?!`| [a-z])|<end_of_turn>"
    r"|\Aanalysis(?=[A-Z])|assistantfinal|\ue200cite|</s>\s*\Z"
)
_CONTROL_MARKS = ("<", "analysis", "final", "\ue200")  # every match holds one, and they are much faster to look for
_EXCERPT_MARGIN = 20  # characters to show on each side of a garbled one


@ANSWER_RULES.rule(
    "error",
    "server",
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
            f"The body's own output_text differs from the text in output: {describe_difference(joined, field)}.",
            (
                in_answer(subject.call, "output_text", shown[0]),
                in_answer(subject.call, "output", shown[1]),
            ),
            severity="warning" if "".join(field.split()) == "".join(joined.split()) else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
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
    whole = response_adapter(subject.call).paths.text.rpartition(".")[2]
    for item in subject.response.items:
        text = item.text.strip() if item.kind == "message" and not item.choice else ""
        first, half = seen.setdefault(text, item.path), len(text) // 2
        is_json = text[:1] in ("{", "[")
        if text and first != item.path:
            what = f"{item.path} is a duplicate of the message in {first}"
        elif (half >= LONG_TEXT or is_json) and text[:half].strip() == text[half:].strip() and is_varied(text):
            what = f"The text in {item.path} is doubled"
        else:
            continue
        yield Hit(
            f"{what}, so {whole} holds the answer twice{' and is not valid JSON' if is_json else ''}.",
            tuple(in_answer(subject.call, path, quoted(text)) for path in sorted({first, item.path})),
            severity=None if is_json else "warning",
        )
        return


@ANSWER_RULES.rule(
    "error",
    "gateway",
    fix="Decode the stream as UTF-8 with an incremental decoder, never a chunk at a time, or pass its bytes on as is.",
    explains=("stream-text-differs",),
)
def text_garbled(subject: Subject) -> Iterator[Hit]:
    """The answer holds U+FFFD, or UTF-8 that was read as Latin-1.

    Something decoded half a character, or used the wrong charset. It is an error where another version of the same
    text is whole. Otherwise the model may have written it, and it is a warning.
    """
    call = subject.call
    for text in call.stream.texts if call.stream else ():
        for version in text.versions:
            if (garbled := _find_garbled(version.text or "")) and not _was_sent(subject, garbled.characters):
                whole_elsewhere = any(other and not _find_garbled(other) for _, other in text.each_version())
                where = "deltas" if version.source == "deltas" else f"final {text.channel}"
                yield Hit(
                    f"There is {garbled.what} in the {where}.",
                    (in_version(call, text, version, garbled.excerpt),),
                    severity=None if whole_elsewhere else "warning",
                )
                return
    for item in () if call.stream else subject.response.items:
        if (garbled := _find_garbled(item.arguments or item.text)) and not _was_sent(subject, garbled.characters):
            evidence = in_answer(call, item.path, garbled.excerpt)
            yield Hit(f"There is {garbled.what} in {item.path}.", (evidence,), severity="warning")
            return


class _Garbled(NamedTuple):
    what: str
    characters: str
    excerpt: str


def _find_garbled(text: str) -> _Garbled | None:
    if text.isascii():
        return None
    if _REPLACEMENT in text:
        what, characters = "U+FFFD, the mark of a broken UTF-8 character,", _REPLACEMENT
    elif found := _MOJIBAKE.search(text):
        what, characters = "UTF-8 that was decoded as Latin-1", found[0]
    else:
        return None
    offset = text.index(characters)
    return _Garbled(what, characters, quoted(text[max(offset - _EXCERPT_MARGIN, 0) : offset + _EXCERPT_MARGIN]))


def _was_sent(subject: Subject, text: str) -> bool:
    """Return whether the prompt holds this text, so that the model may be quoting it."""
    return any(text in part.text for item in subject.request.items if item.role != "assistant" for part in item.parts)


@ANSWER_RULES.rule("warning", "server", fix="Start the server with this model's chat template and reasoning parser.")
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
        item = next(item for item in subject.response.items if item.kind == "message")
        what = "reasoning" if "think" in token else "citation markup" if "cite" in token else "chat template"
        yield Hit(
            f"The model's {what} leaks into the answer's text{f', as {token}' if '<' in token else ''}.",
            (in_answer(subject.call, item.path, quoted(text[found.start() :])),),
            cause=what,
        )


@ANSWER_RULES.rule("warning", "server", fix="Start the server with this model's reasoning parser.")
def reasoning_in_text(subject: Subject) -> Iterator[Hit]:
    """The model's reasoning comes as reasoning, and again at the start of the answer's text.

    The user reads it, and structured output fails to parse.
    """
    for item in subject.response.items:
        reasoning = "".join([part.text for part in item.parts]).strip() if item.kind == "reasoning" else ""
        if len(reasoning) >= LONG_TEXT and subject.response.output_text.lstrip().startswith(reasoning):
            evidence = in_answer(subject.call, item.path, quoted(reasoning))
            whole = response_adapter(subject.call).paths.text.rpartition(".")[2]
            yield Hit(f"The reasoning in {item.path} leaks into {whole}, which begins with it.", (evidence,))
            return


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Count start_index and end_index in characters, from the start of the part's own text.",
    protocols=OPENAI_PROTOCOLS,
)
def citation_misplaced(subject: Subject) -> Iterator[Hit]:
    """A citation's `start_index` and `end_index` are reversed, or lie outside its text.

    Apps cut the text at these offsets, so a link lands on the wrong words or the app raises. They may count code points
    or UTF-16 units. Two zeros stand for no place, and pass.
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
                fault = "are reversed" if start > end else f"lie outside its text of {counted(len(text), 'character')}"
                in_bytes = " They seem to count UTF-8 bytes." if 0 <= start <= end <= len(text.encode()) else ""
                path = f"{cited.path}.annotations"
                yield Hit(
                    f"A citation in {path} has start_index {start:,} and end_index {end:,}, which {fault}.{in_bytes}",
                    (in_answer(subject.call, path, f"{start} to {end}", public=True),),
                )
                return
