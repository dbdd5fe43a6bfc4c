"""Every account of an answer's text must say the same, once, in whole characters."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, STREAM_RULES
from tapdiff.analysis.check.stream_index import starts_midway
from tapdiff.analysis.check.subject import Subject, by_a_program
from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.findings.evidence import in_answer
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import counted, first_difference, quoted, quoted_difference
from tapdiff.tap.model import Call, Stream, StreamedText, TextVersion

_REPLACEMENT = "\ufffd"
# The bytes of a character of two, three or four, each read as Latin-1 or Windows-1252.
_FOLLOWER = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"  # noqa: RUF001
_PUNCTUATION = "[\xa0»…\u2019\u201c\u201d\u2013\u2014]"  # which French and Spanish do put after an accent
_MOJIBAKE = re.compile(f"[ÃÐÑ]{_FOLLOWER}|[â-í](?!{_PUNCTUATION}{{2}}){_FOLLOWER}{{2}}|ð{_FOLLOWER}{{3}}")
_CONTROL_TOKEN = re.compile(
    r"\A\s*<think>|</think>|<[|\uff5c][\w\u2581]{3,30}[|\uff5c]>(?!`| [a-z])|<end_of_turn>"
    r"|\Aanalysis(?=[A-Z])|assistantfinal|\ue200cite|</s>\s*\Z"
)
_FEW_CHARACTERS = 6  # different ones, as in "hahaha", which repeats on purpose
_RUN_TOGETHER = re.compile(r"[A-Z][a-z]{8}[A-Za-z',.!?-]*[.!?]")
_SHORT_WORD = re.compile("the|and|with|has|you|will|that|from|for|can")  # which tell a sentence from one long word
_WORDS_IN_NO_DELTA = 60  # more than any server that streams puts in its first
_LONG_ENOUGH = 40  # characters that do not repeat by chance


def _event_at(stream: Stream, account: TextVersion) -> str:
    return next(step.type for step in reversed(stream.steps) if step.position <= account.position)


def _told(call: Call, passage: StreamedText, account: TextVersion, shown: str) -> Evidence:
    label = f"{passage.path} (joined deltas)" if account.source == "deltas" else passage.path
    return Evidence(call, "event", label, shown, account.position)


def _subject(passage: StreamedText) -> str:
    return "The arguments string" if passage.channel == "arguments" else f"The {passage.channel}"


def _doubling(passage: StreamedText) -> str | None:
    """How the deltas say their text more than once, if they plainly do."""
    if passage.prefilled and passage.deltas:
        return "the .added event that announces it is not empty, and clients append the deltas to what it holds"
    if passage.resent:
        return "the last delta repeats the whole text"
    if passage.extensions >= 3 and passage.extensions + passage.repeats >= passage.deltas - 1:
        return "each delta is cumulative, and repeats all the text before it"
    if passage.paired and passage.deltas >= 6:
        return "every delta is sent twice"
    return None


@STREAM_RULES.rule(
    "error",
    "server",
    fix="Make the deltas, the .done events and the final output from one and the same text.",
    explains=("sequence-broken", "message-repeated", "spaces-lost"),
)
def stream_text_differs(call: Call, stream: Stream) -> Iterator[Hit]:
    """The joined deltas, the `.done` events and the final output do not agree.

    What the user watched is not what the app keeps, or a tool runs with other arguments than were streamed. A
    difference in white space alone, or in reasoning, is a warning.
    """
    for passage in stream.texts:
        if all(account.text is None for account in passage.versions[1:]):
            continue
        for (earlier, one), (later, another) in pairwise(passage.each_version()):
            if one == another or (passage.channel == "arguments" and _same_arguments(one, another)):
                continue
            if earlier.source == "deltas" and starts_midway(call, stream) and another.endswith(one):
                continue
            slight = passage.channel in ("reasoning", "summary") or one.split() == another.split()
            severity: Severity = "warning" if slight else "error"
            source = f"the joined {_event_at(stream, earlier)} events" if earlier.source == "deltas" else None
            shown = quoted_difference(one, another)
            yield Hit(
                f"{_subject(passage)} in {_event_at(stream, later)} differs from that in "
                f"{source or _event_at(stream, earlier)}: {_difference(one, another)}.{_lost_events(stream)}",
                (_told(call, passage, earlier, shown[0]), _told(call, passage, later, shown[1])),
                cause=passage.channel,
                severity=severity,
            )
            return


def _same_arguments(one: str, another: str) -> bool:
    return canonical_json(one or "{}") == canonical_json(another or "{}")


def _difference(one: str, another: str) -> str:
    if not another:
        return f"it is empty, against {counted(len(one), 'character')}"
    doubled = ", as it is doubled" if another == one * 2 else ""
    return f"{len(another):,} characters against {len(one):,}{doubled}, parting at {first_difference(one, another):,}"


def _lost_events(stream: Stream) -> str:
    for step, following in pairwise(stream.steps):
        if step.sequence is None or following.sequence is None or following.sequence == step.sequence + step.count:
            continue
        last = step.sequence + step.count - 1
        fault = "a gap, so events were lost" if following.sequence > last else "so events were repeated or reordered"
        return f" sequence_number goes from {last} to {following.sequence}, {fault}."
    return ""


@STREAM_RULES.rule(
    "error",
    "server",
    fix="Send each piece of text in exactly one delta. The whole text belongs in the .done event only.",
    explains=(
        "stream-text-differs",
        "sequence-broken",
        "tool-arguments-not-json",
        "output-format-ignored",
        "message-repeated",
        "output-not-counted",
    ),
)
def text_doubled(call: Call, stream: Stream) -> Iterator[Hit]:
    """The deltas hold their text more than once.

    Each is sent twice, each repeats all that came before, the last one is the whole text again, or the `.added` event
    already held it. An app that joins them shows doubled text, or gets arguments that are not JSON.
    """
    for passage in stream.texts:
        if not (how := _doubling(passage)):
            continue
        (deltas, joined), *others = passage.each_version()
        confirmed = any(text != joined for _, text in others)
        if confirmed or passage.prefilled or len(set(joined)) > _FEW_CHARACTERS:
            against = f", and they differ from {_event_at(stream, others[0][0])}" if confirmed else ""
            yield Hit(
                f"{_subject(passage)} is doubled in {_event_at(stream, deltas)}: {how}{against}."
                + _lost_events(stream),
                (_told(call, passage, deltas, quoted(joined)),),
                cause=passage.channel,
            )
            return


@STREAM_RULES.rule(
    "warning",
    "server",
    fix="Send text and arguments as deltas while they are written.",
    explains=("stream-steps-changed",),
)
def text_never_streamed(call: Call, stream: Stream) -> Iterator[Hit]:
    """A streamed answer has text or function arguments that no delta carried, or a long text in a single delta.

    An app that goes by the deltas gets nothing, or gets it only when all is written.
    """
    functions = {
        f"{item.path}.arguments"
        for item in call.response.items
        if item.wire_type == "function_call" and item.arguments != "{}" and not by_a_program(item)
    }
    for passage in stream.texts:
        if passage.deltas > 1 or not (
            passage.channel == "text" or (passage.path in functions and not passage.prefilled)
        ):
            continue
        account, text = passage.each_version()[-1]
        if text and not passage.deltas:
            delta = "output_text" if passage.channel == "text" else "function_call_arguments"
            message = f"{_event_at(stream, account)} holds {passage.channel} that no response.{delta}.delta carried."
        elif passage.channel == "text" and (words := len(text.split())) >= _WORDS_IN_NO_DELTA:
            message = f"All {words:,} words of the text come in a single delta, so the stream is one in name only."
        else:
            continue
        if not starts_midway(call, stream):
            yield Hit(message, (_told(call, passage, account, quoted(text)),), cause=passage.channel)
            return


@STREAM_RULES.rule("warning", "gateway", fix="Pass each delta on as it is, also one that is only white space.")
def spaces_lost(call: Call, stream: Stream) -> Iterator[Hit]:
    """The deltas of an English text join up with no space between its words.

    Something on the way trims each delta.
    """
    for passage in stream.texts:
        if passage.channel == "text" and passage.deltas >= _FEW_CHARACTERS:
            account, text = passage.each_version()[0]
            if len(text) >= _LONG_ENOUGH and _RUN_TOGETHER.fullmatch(text) and len(set(_SHORT_WORD.findall(text))) > 1:
                message = "The joined deltas have no space between their words: the whitespace was trimmed from each."
                yield Hit(message, (_told(call, passage, account, quoted(text)),))
                return


@ANSWER_RULES.rule(
    "error", "server", fix="Leave output_text out of the body, or make it the output items' text, joined."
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
            f"The body's own output_text differs from the text in output: {_difference(joined, field)}.",
            (
                in_answer(subject.call, "output_text", shown[0], public=False),
                in_answer(subject.call, "output", shown[1], public=False),
            ),
            severity="warning" if "".join(field.split()) == "".join(joined.split()) else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Have the app read only the last message, and report the request id to the provider.",
    explains=(
        "structured-output-broken",
        "output-format-ignored",
        "item-id-reused",
    ),
)
def message_repeated(subject: Subject) -> Iterator[Hit]:
    """The output holds the same message twice, as two items or within one.

    `output_text` joins all messages, so the user reads it twice, and structured output is two JSON values in a row,
    which fails to parse. Plain text is a warning.
    """
    seen: dict[str, str] = {}
    whole = "content" if subject.response.shape == "chat" else "output_text"
    for item in subject.response.items:
        text = item.text.strip() if item.kind == "message" and not item.choice else ""
        first, half = seen.setdefault(text, item.path), len(text) // 2
        is_json = text[:1] in ("{", "[")
        if text and first != item.path:
            what = f"{item.path} is a duplicate of the message in {first}"
        elif (
            (half >= _LONG_ENOUGH or is_json)
            and text[:half].strip() == text[half:].strip()
            and len(set(text)) > _FEW_CHARACTERS
        ):
            what = f"The text in {item.path} is doubled"
        else:
            continue
        yield Hit(
            f"{what}, so {whole} holds the answer twice{' and is not valid JSON' if is_json else ''}.",
            tuple(in_answer(subject.call, path, quoted(text), public=False) for path in sorted({first, item.path})),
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

    Something decoded half a character, or used the wrong charset. It is an error where another account of the same
    text is whole. Otherwise the model may have written it, and it is a warning.
    """
    call = subject.call
    for passage in call.stream.texts if call.stream else ():
        for account in passage.versions:
            if account.text and (damage := _damage(account.text)) and not _was_sent(subject, damage[1]):
                whole = any(text and not _damage(text) for _, text in passage.each_version())
                evidence = _told(call, passage, account, damage[2])
                where = "deltas" if account.source == "deltas" else "final " + passage.channel
                yield Hit(f"There is {damage[0]} in the {where}.", (evidence,), severity=None if whole else "warning")
                return
    for item in () if call.stream else subject.response.items:
        if (damage := _damage(item.arguments or item.text)) and not _was_sent(subject, damage[1]):
            evidence = in_answer(call, item.path, damage[2], public=False)
            yield Hit(f"There is {damage[0]} in {item.path}.", (evidence,), severity="warning")
            return


def _damage(text: str) -> tuple[str, str, str] | None:
    """What is wrong, the characters that show it, and their surroundings."""
    if text.isascii():
        return None
    if (at := text.find(_REPLACEMENT)) >= 0:
        return "U+FFFD, the mark of a broken UTF-8 character,", _REPLACEMENT, quoted(text[max(at - 20, 0) : at + 20])
    if found := _MOJIBAKE.search(text):
        return "UTF-8 that was decoded as Latin-1", found[0], quoted(text[max(found.start() - 20, 0) :][:40])
    return None


def _was_sent(subject: Subject, text: str) -> bool:
    """A model may well quote its prompt."""
    return any(text in part.text for item in subject.request.items if item.role != "assistant" for part in item.parts)


@ANSWER_RULES.rule("warning", "server", fix="Start the server with this model's chat template and reasoning parser.")
def control_tokens_in_text(subject: Subject) -> Iterator[Hit]:
    """The answer's text holds the model's own markup, such as `<think>` or `<|im_end|>`.

    The server should have parsed it out, so the user reads the model's reasoning or its end-of-turn token.
    """
    text = subject.response.output_text
    found = _CONTROL_TOKEN.search(text) if any(mark in text for mark in ("<", "analysis", "final", "\ue200")) else None
    if (
        found
        and not _was_sent(subject, token := found[0].strip())
        and not (token == "</s>" and re.search("<s[ >]", text))
    ):
        item = next(item for item in subject.response.items if item.kind == "message")
        what = "reasoning" if "think" in token else "citation markup" if "cite" in token else "chat template"
        yield Hit(
            f"The model's {what} leaks into the answer's text{f', as {token}' if '<' in token else ''}.",
            (in_answer(subject.call, item.path, quoted(text[found.start() :]), public=False),),
            cause=what,
        )


@ANSWER_RULES.rule("warning", "server", fix="Start the server with this model's reasoning parser.")
def reasoning_in_text(subject: Subject) -> Iterator[Hit]:
    """The model's reasoning comes as reasoning, and again at the start of the answer's text.

    The user reads it, and structured output fails to parse.
    """
    for item in subject.response.items:
        thought = "".join([part.text for part in item.parts]).strip() if item.kind == "reasoning" else ""
        if len(thought) >= _LONG_ENOUGH and subject.response.output_text.lstrip().startswith(thought):
            evidence = in_answer(subject.call, item.path, quoted(thought), public=False)
            yield Hit(f"The reasoning in {item.path} leaks into output_text, which begins with it.", (evidence,))
            return


@ANSWER_RULES.rule(
    "warning", "server", fix="Count start_index and end_index in characters, from the start of the part's own text."
)
def citation_misplaced(subject: Subject) -> Iterator[Hit]:
    """A citation's `start_index` and `end_index` are reversed, or lie outside its text.

    Apps cut the text at these offsets, so a link lands on the wrong words or the app raises. They may count code points
    or UTF-16 units. Two zeros stand for no place, and pass.
    """
    answer = subject.response
    for item in answer.items if answer.finish in ("stop", "tool_calls") else ():
        for part in item.parts:
            # Chat cites into the message, even where its content is a list.
            text = (item.text if answer.shape == "chat" else part.text) if part.spans else ""
            units = len(text.encode("utf-16-le")) // 2
            if span := next((span for span in part.spans if not 0 <= span[0] <= span[1] <= units), None):
                start, end = span
                fault = "are reversed" if start > end else f"lie outside its text of {counted(len(text), 'character')}"
                in_bytes = " They seem to count UTF-8 bytes." * (0 <= start <= end <= len(text.encode()))
                path = f"{item.path if answer.shape == 'chat' else part.path}.annotations"
                yield Hit(
                    f"A citation in {path} has start_index {start:,} and end_index {end:,}, which {fault}.{in_bytes}",
                    (in_answer(subject.call, path, f"{start} to {end}"),),
                )
                return
