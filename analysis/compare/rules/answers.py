"""What the model did. Different wording alone is never a finding."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from tapdiff.analysis.compare.answers import question
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, of_answer
from tapdiff.analysis.compare.turns import text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.difference import TOOLS_CALLED, Difference, value_lines
from tapdiff.analysis.findings.evidence import at_event, in_response
from tapdiff.analysis.findings.finding import Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import counted, joined, listed, names
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import terms_of
from tapdiff.tap.model import Item, Stream
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.CONTENT)

_MANY_DELTAS = 8  # fewer look much like a single delta to a reader
_LONG_TEXT = 60  # characters; a server may rightly send a shorter text in one delta
_MEDIA = ("image", "audio")
RULE_OUT_CHANCE = (
    "The model may vary by chance: record BEFORE again and pass that run as --baseline. "
    "If the change is intended, accept it."
)


def is_comparable(pair: TurnPair) -> bool:
    return not pair.drifted_this_round and pair.both_answered


def severity_for(pair: TurnPair) -> Severity:
    """Once the runs have drifted, the model has another history, and may rightly act otherwise."""
    return "note" if pair.drifted else "warning"


def _tools_called(pair: TurnPair, comparison: Comparison) -> tuple[Difference]:
    before, after = (sorted(map(tool_name, tool_calls(turn))) for turn in pair.turns)
    asked = question(pair, comparison.texts.mask)
    return (Difference(TOOLS_CALLED, value_lines(before, after), before, after, question=asked),)


@RULES.rule(
    "warning",
    "model",
    title="The model switched between text and a tool call",
    fix="Rule out chance with --baseline. Then check that the tools reach the model: `tapdiff gateway`.",
    symptom_of=(Stage.CONTEXT, Stage.CONTENT),
    explains=("structured-output-broken", "citations-lost"),
)
def answer_changed_kind(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model called a tool in BEFORE and answers in text in AFTER, or the reverse.

    The finding is a note if the two models called different tools earlier, since their histories then differ.
    """
    before, after = map(tool_calls, pair.turns)
    if bool(before) == bool(after) or not is_comparable(pair):
        return
    tools = names(dict.fromkeys(map(tool_name, before or after)))
    if before:
        message = Message("Before, the model called {}. After, it answers in text, with no tool call.", tools)
    else:
        message = Message("Before, the model answered in text. After, it calls {}.", tools)
    if after and pair.after.parent and text_of(after) == text_of(tool_calls(pair.after.parent)):
        result = terms_of(request_adapter(pair.after.call)).tool_result
        message = Message("{} The app has just answered that call, so its {} may not reach the model.", message, result)
    evidence, stated = tuple(map(of_answer, pair.turns)), _tools_called(pair, comparison)
    yield Hit(message, evidence, "prose" if before else "call", severity_for(pair), differences=stated)


@RULES.rule(
    "warning", "model", title="The model calls different tools", fix=RULE_OUT_CHANCE, symptom_of=(Stage.CONTEXT,)
)
def tool_calls_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model calls different tools, or calls a tool more or less often. The order of the calls does not matter."""
    before, after = (Counter(map(tool_name, tool_calls(turn))) for turn in pair.turns)
    if before and after and before != after and is_comparable(pair):
        was, now = (
            listed(
                Message("{}" if count == 1 else "{} {} times", Name(name), count)
                for name, count in sorted(counts.items())
            )
            for counts in (before, after)
        )
        message = Message("Before, the model called {}. After, it calls {}.", was, now)
        evidence, stated = tuple(map(of_answer, pair.turns)), _tools_called(pair, comparison)
        yield Hit(message, evidence, severity=severity_for(pair), differences=stated)


@RULES.rule(
    "warning",
    "server",
    title="The answer no longer cites sources",
    fix="Check that search still runs, and that the gateway passes annotations on.",
    symptom_of=(Stage.CONTENT,),
)
def citations_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer cited sources in BEFORE, and cites none in AFTER."""
    before, after = ([part for item in turn.output for part in item.parts if part.citations] for turn in pair.turns)
    if before and not after and pair.after.response.output_text and is_comparable(pair):
        sources = [source for part in before for source in part.citations]
        evidence = (
            in_response(pair.before.final, before[0].path, listed(sources)),
            in_response(pair.after.final, request_adapter(pair.after.call).paths.output),
        )
        message = Message(
            "Before, the answer had {} in its annotations. After, it has none.", counted(len(sources), "citation")
        )
        yield Hit(message, evidence)


def _server_work(turn: Turn) -> dict[str, Item]:
    """Return what the provider made for the answer, beyond text and the calls that it leaves to the app."""
    work = {tool_name(item): item for item in turn.output if item.kind == "hosted" and not item.loads_tools}
    media = (item for item in turn.output if item.images or any(part.kind == "audio" for part in item.parts))
    return work | {"image" if item.images else "audio": item for item in media}


@RULES.rule(
    "warning",
    "model",
    title="The answer lacks an image, audio or a hosted tool call",
    fix=RULE_OUT_CHANCE,
    symptom_of=(Stage.CONTEXT, Stage.CONTENT),
)
def hosted_output_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer in BEFORE had a generated image, audio or a call of a hosted tool. The answer in AFTER does not.

    The finding is a note for a search or a run of code, since a model may answer without them.
    """
    if not (before := _server_work(pair.before)) or not is_comparable(pair):
        return
    after = _server_work(pair.after)
    shows_hosted = request_adapter(pair.after.call).has(Feature.HOSTED_TOOLS)
    lost = {item: name for name, item in before.items() if name not in after and (shows_hosted or name in _MEDIA)}
    for item, name in lost.items():
        what = Message(
            "{} ({})" if item.kind == "hosted" and name != item.wire_type else "{}", Name(name), Name(item.wire_type)
        )
        evidence = (
            in_response(pair.before.final, item.path, Name(item.wire_type or name)),
            in_response(pair.after.final, request_adapter(pair.after.call).paths.output),
        )
        severity = "note" if name == item.wire_type else severity_for(pair)
        yield Hit(Message("Before, the answer had {}. After, it does not.", what), evidence, name, severity)


def _deltas(stream: Stream, *channels: str) -> int:
    return sum(text.deltas for text in stream.texts if text.channel in channels)


def _outline(stream: Stream) -> Message:
    """Return the stream in terms that every protocol has, such as "reasoning (3) > text (18) > end"."""
    steps = [step for step in stream.steps if step.carries_tokens or step.kind in ("end", "error")]
    runs = ((Name(kind), sum(step.count for step in run)) for kind, run in groupby(steps, attrgetter("kind")))
    return joined(
        " > ", (kind if kind in ("end", "error") else Message("{} ({})", kind, count) for kind, count in runs)
    )


@RULES.rule(
    "warning",
    "server",
    title="The answer is streamed differently",
    fix="Check whether a gateway waits for the whole answer and only then sends it as a stream.",
    stage=Stage.STREAM,
    symptom_of=(Stage.CONTENT,),
)
def stream_steps_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A long text that was streamed piece by piece now arrives all at once, or reasoning is no longer streamed.

    The second is only a note. Event names are not compared, so the two streams may be of different protocols.
    """
    before, after = (turn.final.stream for turn in pair.turns)
    if before is None or after is None or not pair.both_answered:
        return
    was, now = _deltas(before, "text"), _deltas(after, "text")
    if was >= _MANY_DELTAS and now <= 1 and len(pair.after.response.output_text) >= _LONG_TEXT:
        hit = Hit(Message("Before, the text came in {:,} deltas. After, it comes all at once.", was), (), "text")
    elif _deltas(before, "reasoning", "summary") and not _deltas(after, "reasoning", "summary"):
        message = Message("Before, the stream showed the model's reasoning. After, it does not.")
        api = request_adapter(pair.after.call)
        switch = next(filter(None, map(api.path_of, ("reasoning.summary", "include_thoughts", "thinking"))), None)
        hit = Hit(
            message, (), "reasoning", "note", fix=Message("Ask for it with {}.", WirePath(switch)) if switch else None
        )
    else:
        return
    evidence = (
        at_event(pair.before.final, None, "", _outline(before)),
        at_event(pair.after.final, None, "", _outline(after)),
    )
    yield replace(hit, evidence=evidence)
