"""What the model did. Other wording alone is never a finding."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, of_answer
from tapdiff.analysis.compare.turns import text_of, tool_calls, tool_name
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import at_event, in_response
from tapdiff.analysis.findings.finding import Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.tap.model import Item, Stream
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.CONTENT)

_MANY_DELTAS = 8  # fewer look much like a single delta to a reader
_LONG_TEXT = 60  # characters; a server may rightly send a shorter text in one delta
_MEDIA = ("image", "audio")
RULE_OUT_CHANCE = "Run both sides again, or use --baseline, to see whether it is only chance."


def is_comparable(pair: TurnPair) -> bool:
    return not pair.drifted_this_round and pair.both_answered


def severity_for(pair: TurnPair) -> Severity:
    """Once the runs have drifted, the model has another history, and may rightly act otherwise."""
    return "note" if pair.drifted else "warning"


@RULES.rule(
    "warning",
    "model",
    fix="Rule out chance with --baseline. Then check that the tools reach the model: `tapdiff gateway`.",
    symptom_of=(Stage.CONTEXT, Stage.CONTENT),
    explains=("structured-output-broken", "citations-lost"),
)
def answer_changed_kind(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model called a tool before and writes prose after, or the reverse.

    It is only a note once the runs have drifted apart, as the model then has another history.
    """
    before, after = map(tool_calls, pair.turns)
    if bool(before) == bool(after) or not is_comparable(pair):
        return
    names = listed(dict.fromkeys(map(tool_name, before or after)))
    if before:
        message = f"Before, the model called {names}. After, it answers in text, with no tool call."
    else:
        message = f"Before, the model answered in text. After, it calls {names}."
    if after and pair.after.parent and text_of(after) == text_of(tool_calls(pair.after.parent)):
        result = request_adapter(pair.after.call).terms.tool_result
        message += f" That is the call just answered: its {result} may not reach the model."
    yield Hit(message, tuple(map(of_answer, pair.turns)), "prose" if before else "call", severity_for(pair))


@RULES.rule("warning", "model", fix=RULE_OUT_CHANCE, symptom_of=(Stage.CONTEXT,))
def tool_calls_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model calls other tools, or another number of them. Their order is no change."""
    before, after = (Counter(map(tool_name, tool_calls(turn))) for turn in pair.turns)
    if before and after and before != after and is_comparable(pair):
        was, now = (
            listed(name if count == 1 else f"{name} {count} times" for name, count in sorted(counts.items()))
            for counts in (before, after)
        )
        message = f"Before, the model called {was}. After, it calls {now}."
        yield Hit(message, tuple(map(of_answer, pair.turns)), severity=severity_for(pair))


@RULES.rule(
    "warning",
    "server",
    fix="Check that search still runs, and that the gateway passes annotations on.",
    symptom_of=(Stage.CONTENT,),
)
def citations_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer cited sources before, and cites none after."""
    before, after = ([part for item in turn.output for part in item.parts if part.citations] for turn in pair.turns)
    if before and not after and pair.after.response.output_text and is_comparable(pair):
        sources = [source for part in before for source in part.citations]
        evidence = (
            in_response(pair.before.final, before[0].path, listed(sources)),
            in_response(pair.after.final, request_adapter(pair.after.call).paths.output),
        )
        message = f"Before, the answer had {counted(len(sources), 'citation')} in its annotations. After, it has none."
        yield Hit(message, evidence)


def _server_work(turn: Turn) -> dict[str, Item]:
    """Return what the provider made for the answer, beyond text and the calls that it leaves to the app."""
    work = {tool_name(item): item for item in turn.output if item.kind == "hosted" and not item.loads_tools}
    media = (item for item in turn.output if item.images or any(part.kind == "audio" for part in item.parts))
    return work | {"image" if item.images else "audio": item for item in media}


@RULES.rule("warning", "model", fix=RULE_OUT_CHANCE, symptom_of=(Stage.CONTEXT, Stage.CONTENT))
def hosted_output_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The answer had a generated image, audio or a hosted tool's call before, and has none of that kind after.

    It is only a note for a search or a run of code, which a model may do without.
    """
    if not (before := _server_work(pair.before)) or not is_comparable(pair):
        return
    after = _server_work(pair.after)
    shows_hosted = request_adapter(pair.after.call).has(Feature.HOSTED_TOOLS)
    lost = {item: name for name, item in before.items() if name not in after and (shows_hosted or name in _MEDIA)}
    for item, name in lost.items():
        what = f"{name} ({item.wire_type})" if item.kind == "hosted" and name != item.wire_type else name
        evidence = (
            in_response(pair.before.final, item.path, item.wire_type or name),
            in_response(pair.after.final, request_adapter(pair.after.call).paths.output),
        )
        severity = "note" if name == item.wire_type else severity_for(pair)
        yield Hit(f"Before, the answer had {what}. After, it does not.", evidence, name, severity)


def _deltas(stream: Stream, *channels: str) -> int:
    return sum(text.deltas for text in stream.texts if text.channel in channels)


def _outline(stream: Stream) -> str:
    """Return the stream in terms that every protocol has, such as "reasoning (3) > text (18) > end"."""
    steps = [step for step in stream.steps if step.carries_tokens or step.kind in ("end", "error")]
    return " > ".join(
        kind if kind in ("end", "error") else f"{kind} ({sum(step.count for step in run)})"
        for kind, run in groupby(steps, attrgetter("kind"))
    )


@RULES.rule(
    "warning",
    "server",
    fix="Check whether a gateway waits for the whole answer and only then sends it as a stream.",
    stage=Stage.STREAM,
    symptom_of=(Stage.CONTENT,),
)
def stream_steps_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Both answers are streams, but they take other steps.

    Events are compared as neutral steps: runs of text, reasoning, refusal and argument deltas, then the end. It is a
    warning when a long text that came piece by piece now comes at once, and a note when reasoning is no longer shown.
    """
    before, after = (turn.final.stream for turn in pair.turns)
    if before is None or after is None or not pair.both_answered:
        return
    was, now = _deltas(before, "text"), _deltas(after, "text")
    if was >= _MANY_DELTAS and now <= 1 and len(pair.after.response.output_text) >= _LONG_TEXT:
        hit = Hit(f"Before, the text came in {was:,} deltas. After, it comes all at once.", (), "text")
    elif _deltas(before, "reasoning", "summary") and not _deltas(after, "reasoning", "summary"):
        message = "Before, the stream showed the model's reasoning. After, it does not."
        api = request_adapter(pair.after.call)
        switch = next(filter(None, map(api.path_of, ("reasoning.summary", "include_thoughts", "thinking"))), None)
        hit = Hit(message, (), "reasoning", "note", fix=f"Ask for it with {switch}." if switch else None)
    else:
        return
    evidence = (
        at_event(pair.before.final, None, "", _outline(before), public=True),
        at_event(pair.after.final, None, "", _outline(after), public=True),
    )
    yield replace(hit, evidence=evidence)
