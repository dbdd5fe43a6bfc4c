"""A stream gives each text several times: in deltas, in `.done` events and in the final output. All must agree."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tapdiff.analysis.check.rules.registry import OPENAI_PROTOCOLS, STREAM_RULES
from tapdiff.analysis.check.rules.stream_order import sequence_break
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.findings.evidence import at_event
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import counted, first_difference, quoted, quoted_difference, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.model import Call, Stream, StreamedText, TextVersion
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter

LONG_TEXT = 40  # characters; a text this long does not repeat by chance
_FEW_DISTINCT_CHARACTERS = 6  # as in "hahaha", which repeats on purpose
_FEW_DELTAS = 6  # fewer can pair up, or hold no space, by chance
_CUMULATIVE_DELTAS = 3  # one or two may happen to begin with the delta before
_MOST_WORDS_IN_A_DELTA = 60  # more than any server that streams puts in its first
_RUN_TOGETHER = re.compile(r"[A-Z][a-z]{8}[A-Za-z',.!?-]*[.!?]")
_SHORT_WORD = re.compile("the|and|with|has|you|will|that|from|for|can")  # which tell a sentence from one long word


def is_varied(text: str) -> bool:
    """Return whether a repeat in this text is unlikely to be meant."""
    return len(set(text)) > _FEW_DISTINCT_CHARACTERS


def in_version(call: Call, text: StreamedText, version: TextVersion, shown: str, delta: int | None = None) -> Evidence:
    """Return one version of a text. For the joined deltas, `delta` is the position of the one that shows the fault."""
    if version.source != "deltas":
        return at_event(call, version.position, text.path, shown)
    path = Message("{} (joined deltas)", WirePath(text.path))
    return at_event(call, version.position if delta is None else delta, path, shown)


def describe_difference(one: str, another: str) -> Message:
    """Return a clause on how `another` differs, which quotes neither text."""
    if not another:
        return Message("it is empty, where the other has {}", counted(len(one), "character"))
    doubled = ", because it is doubled" if another == one * 2 else ""
    return Message(
        "it has {:,} characters instead of {:,}" + doubled + ", and the first difference is at offset {:,}",
        len(another),
        len(one),
        first_difference(one, another),
    )


def _event_at(stream: Stream, version: TextVersion) -> Name:
    return Name(next(step.type for step in reversed(stream.steps) if step.position <= version.position))


def _noun(text: StreamedText) -> Message:
    return Message("The arguments string" if text.channel == "arguments" else "The {}", Name(text.channel))


def _parts_unnumbered(index: StreamIndex) -> bool:
    """Return whether an item has several texts, and deltas that do not say which of them they belong to."""
    return len(index.stream.texts) > len(index.items) and any(
        step.kind == "text" and step.part_index is None for item in index.items for step in item.steps if step.lacks
    )


def _lost_events(index: StreamIndex) -> str:
    found = sequence_break(index.steps)
    return found[1] if found else ""


@STREAM_RULES.rule(
    "error",
    "server",
    title="The streamed text and the final text differ",
    fix="Build the deltas, the .done events and the final output from the same text.",
    protocols=OPENAI_PROTOCOLS,
    symptom_of=(Stage.STREAM,),
    explains=("sequence-broken", "message-repeated", "spaces-lost"),
)
def stream_text_differs(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The joined deltas, the `.done` events and the final output do not agree.

    The text that the user watched is not the text that the app keeps, or a tool runs with different arguments from
    those that were streamed. It is only a warning if the difference is in white space alone, or in reasoning.
    """
    for text in () if _parts_unnumbered(index) else index.stream.texts:
        if all(version.text is None for version in text.versions[1:]):
            continue
        for (earlier, one), (later, another) in pairwise(text.each_version()):
            if one == another or (text.channel == "arguments" and _same_arguments(one, another)):
                continue
            if earlier.source == "deltas" and index.resumed and another.endswith(one):
                continue
            minor = text.channel in ("reasoning", "summary") or one.split() == another.split()
            source = Message(
                "the joined {} events" if earlier.source == "deltas" else "{}", _event_at(index.stream, earlier)
            )
            message = Message(
                "{} in {} differs from that in {}: {}.",
                _noun(text),
                _event_at(index.stream, later),
                source,
                describe_difference(one, another),
            )
            shown = quoted_difference(one, another)
            yield Hit(
                sentences(message, _lost_events(index)),
                (
                    in_version(call, text, earlier, shown[0], text.differing_delta),
                    in_version(call, text, later, shown[1]),
                ),
                cause=text.channel,
                severity="warning" if minor else None,
            )
            return


def _same_arguments(one: str, another: str) -> bool:
    return canonical_json(one or "{}") == canonical_json(another or "{}")


@STREAM_RULES.rule(
    "error",
    "server",
    title="The deltas repeat their text",
    fix="Send each piece of text in exactly one delta.",
    fixes={
        "responses": "Send each piece of text in exactly one delta. The whole text belongs in the .done event only."
    },
    explains=(
        "stream-text-differs",
        "sequence-broken",
        "tool-arguments-not-json",
        "output-format-ignored",
        "message-repeated",
        "output-not-counted",
    ),
)
def text_doubled(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The deltas hold their text more than once.

    Every delta is sent twice, or each one repeats all the text before it, or the last one is the whole text again, or
    the `.added` event already held the text. An app that joins the deltas shows doubled text, or gets arguments that
    are not JSON.
    """
    for text in index.stream.texts:
        if not (how := _doubling(text, call)):
            continue
        (deltas, joined), *others = text.each_version()
        confirmed = any(other != joined for _, other in others)
        if confirmed or text.prefilled or is_varied(joined):
            against = (
                Message(", and the joined deltas differ from {}", _event_at(index.stream, others[0][0]))
                if confirmed
                else ""
            )
            message = Message("{} is doubled in {}: {}{}.", _noun(text), _event_at(index.stream, deltas), how, against)
            yield Hit(
                sentences(message, _lost_events(index)),
                (in_version(call, text, deltas, quoted(joined), text.differing_delta),),
                cause=text.channel,
            )
            return


def _doubling(text: StreamedText, call: Call) -> str | None:
    """Return a clause on how the deltas hold their text more than once, if they plainly do."""
    if text.prefilled and text.deltas:
        opener = ".added" if response_adapter(call).has(Feature.ITEM_IDS) else "opening"
        return Message(
            "the " + opener + " event that announces it is not empty, and clients append the deltas to what it holds"
        )
    if text.resent:
        return Message("the last delta repeats the whole text")
    if text.extensions >= _CUMULATIVE_DELTAS and text.extensions + text.repeats >= text.deltas - 1:
        return Message("each delta is cumulative, and repeats all the text before it")
    if text.paired and text.deltas >= _FEW_DELTAS:
        return Message("every delta is sent twice")
    return None


@STREAM_RULES.rule(
    "warning",
    "server",
    title="The text was not streamed in deltas",
    fix="Send text and arguments as deltas while they are written.",
    symptom_of=(Stage.STREAM,),
    explains=("stream-steps-changed",),
)
def text_never_streamed(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A streamed answer has text or function arguments that no delta carried, or a long text in a single delta.

    An app that reads only the deltas gets nothing, or gets the text only after all of it is written.
    """
    undivided = [text for text in index.stream.texts if text.deltas <= 1]
    if not undivided or index.resumed or _parts_unnumbered(index) or response_adapter(call).has(Feature.LONG_DELTAS):
        return
    # The model writes nothing for empty arguments, or for a call that its program makes.
    written = {
        f"{item.path}.arguments"
        for item in call.response.items
        if item.wire_type == "function_call" and item.arguments != "{}" and not item.caller_id
    }
    for text in undivided:
        if not (text.channel == "text" or (text.path in written and not text.prefilled)):
            continue
        version, whole = text.each_version()[-1]
        if whole and not text.deltas:
            delta = _delta_event(index, "message" if text.channel == "text" else "function_call")
            message = Message(
                "{} holds {} that no {} carried.", _event_at(index.stream, version), Name(text.channel), Name(delta)
            )
        elif text.channel == "text" and (words := len(whole.split())) >= _MOST_WORDS_IN_A_DELTA:
            message = Message(
                "All {:,} words of the text come in a single delta, so the answer is not really streamed.", words
            )
        else:
            continue
        yield Hit(message, (in_version(call, text, version, quoted(whole)),), cause=text.channel)
        return


def _delta_event(index: StreamIndex, item_type: str) -> str:
    return (index.grammar and index.grammar.item.delta_for(item_type)) or "delta"


@STREAM_RULES.rule(
    "warning",
    "gateway",
    title="The streamed text lost its spaces",
    fix="Pass each delta on as it is, even one that is only white space.",
)
def spaces_lost(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The deltas of an English text join up with no space between its words.

    Something on the way trims each delta.
    """
    for text in index.stream.texts:
        if text.channel != "text" or text.deltas < _FEW_DELTAS:
            continue
        version, joined = text.each_version()[0]
        if len(joined) >= LONG_TEXT and _RUN_TOGETHER.fullmatch(joined) and len(set(_SHORT_WORD.findall(joined))) > 1:
            message = Message(
                "The joined deltas have no space between their words: the whitespace was trimmed from each."
            )
            yield Hit(message, (in_version(call, text, version, quoted(joined)),))
            return
