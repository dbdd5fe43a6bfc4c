"""Faults that `check` tolerates in a single answer, and that weigh more when the answer in BEFORE did not have them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tapdiff.analysis.check.rules.answer_endings import answer_cut_off, answer_empty, answer_refused
from tapdiff.analysis.check.rules.settings_applied import output_format_ignored
from tapdiff.analysis.check.rules.usage import usage_missing
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, of_answer
from tapdiff.analysis.compare.turns import tool_calls
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import how_it_finished, of_usage
from tapdiff.analysis.findings.finding import Evidence, Hit, Rule, Severity, Stage
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.message import Message, WirePath
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import adapter, request_adapter

_NEAR_THE_LIMIT = 0.5  # of the output limit; two answers to one prompt can differ twofold in length


class _NewFault(NamedTuple):
    check: Callable[[Subject], Iterable[Hit]]  # the rule of `check` that finds the fault
    rule: Rule  # reports it where it is new
    before: Message  # what held in BEFORE
    evidence: Callable[[Turn], Evidence] = of_answer
    weigh: Callable[[TurnPair], Severity | None] = lambda pair: "error"  # None leaves the fault to `check`


def _has_output(turn: Turn) -> bool:
    parts = (part for item in turn.output if item.kind == "message" for part in item.parts)
    has_message = any(part.text.strip() or part.kind == "audio" for part in parts)
    return has_message or bool(tool_calls(turn)) or any(item.images for item in turn.output)


def _weigh_truncation(pair: TurnPair) -> Severity:
    limit, usage = wire.integer(pair.after.call.value("output_limit")), pair.before.response.usage
    was_near = limit and usage and _NEAR_THE_LIMIT * limit <= (usage.output or 0) <= limit
    return "warning" if was_near and _has_output(pair.after) else "error"


def _weigh_format(pair: TurnPair) -> Severity | None:
    return None if wire.parse(pair.before.response.output_text) is wire.NOT_JSON else "error"


_NEW_FAULTS = (
    _NewFault(
        answer_refused,
        Rule(
            "answer-turned-refusal",
            "error",
            "model",
            title="The model now refuses",
            explanation="A request that the model answered in BEFORE is refused or filtered in AFTER.",
            fix="Look first for a lost system prompt, then at the model and its filters.",
            root_cause=True,
            explains=("answer-refused",),
        ),
        Message("Before, the model answered."),
    ),
    _NewFault(
        answer_cut_off,
        Rule(
            "answer-turned-truncated",
            "error",
            "app",
            title="An answer is now cut off",
            explanation="""An answer that was complete in BEFORE is cut off in AFTER.

            `max_output_tokens` counts reasoning too. The finding is only a warning if the answer in BEFORE had already
            used half of the limit, since different wording alone can then exceed it.
            """,
            fix="Raise the limit, or lower the reasoning effort.",
            root_cause=True,
            explains=("answer-cut-off",),
        ),
        Message("Before, the answer was complete."),
        evidence=lambda turn: how_it_finished(turn.final),
        weigh=_weigh_truncation,
    ),
    _NewFault(
        answer_empty,
        Rule(
            "answer-turned-empty",
            "error",
            "server",
            title="An answer is now empty",
            explanation="""An answer that had text or a tool call in BEFORE has neither in AFTER.

            The finding is a warning for a background response that no recorded call fetches.
            """,
            fix="Compare the two raw answers with `tapdiff show`.",
            root_cause=True,
            explains=("answer-empty",),
        ),
        Message("Before, the model answered."),
        weigh=lambda pair: "error" if _has_output(pair.before) else None,
    ),
    _NewFault(
        output_format_ignored,
        Rule(
            "structured-output-broken",
            "error",
            "server",
            title="An answer no longer matches its format",
            explanation="""The answer matched the requested JSON format in BEFORE, and does not in AFTER.

            If only the prompt asks for JSON, and a JSON object has turned into prose, the finding is a warning.
            """,
            fix="Set strict: true, and check that the format reaches the model: `tapdiff probe`.",
            symptom_of=(Stage.CONTENT,),
            explains=("output-format-ignored", "structured-output-changed"),
        ),
        Message("Before, the answer matched the format."),
        weigh=_weigh_format,
    ),
    _NewFault(
        usage_missing,
        Rule(
            "usage-lost",
            "warning",
            "server",
            title="Token usage is no longer reported",
            explanation="""The response had usage in BEFORE and has none in AFTER, so the app cannot count tokens.

            Losing only the count of cached or reasoning tokens is reported too, unless that count was zero.
            """,
            fix="Ask the owner of the server or gateway to report usage, or count the tokens in the app.",
            fixes={"chat": "On a stream, pass stream_options.include_usage. Otherwise ask the gateway's owner."},
            stage=Stage.USAGE,
            explains=("usage-missing",),
        ),
        Message("Before, the response reported its usage."),
        evidence=lambda turn: of_usage(turn.final, "input"),
        weigh=lambda pair: "warning" if pair.before.response.usage and not pair.after.response.usage else None,
    ),
)


@PAIR_RULES.at(Stage.CONTENT).table(replace(fault.rule, family="answers") for fault in _NEW_FAULTS)
def new_faults(pair: TurnPair, comparison: Comparison) -> Iterator[tuple[str, Hit]]:
    yield from (("answer-turned-empty", hit) for hit in _never_fetched(pair))
    if not pair.both_answered:
        return
    after = Subject(pair.after.final, comparison.after)
    for fault in _NEW_FAULTS:
        if not (hit := next(iter(fault.check(after)), None)) or not (severity := fault.weigh(pair)):
            continue
        # A usage object that lacks one count has the same rule in `check` as none at all, but is a lesser fault.
        if fault.check is usage_missing or not any(fault.check(Subject(pair.before.final, comparison.before))):
            message = sentences(hit.message, fault.before)
            evidence = tuple(map(fault.evidence, pair.turns))
            yield fault.rule.name, replace(hit, message=message, evidence=evidence, severity=severity)
    # `check` has no rule for these two, since one answer alone does not show that anything is missing.
    yield from (("structured-output-broken", hit) for hit in _json_turned_prose(pair))
    yield from (("usage-lost", hit) for hit in _counts_lost(pair))


def _never_fetched(pair: TurnPair) -> Iterator[Hit]:
    after = pair.after
    if after.call.value("background") and outcome(after.final) is Outcome.PENDING and _has_output(pair.before):
        message = Message("background is true, and no call fetches the finished response. Before, the model answered.")
        fix = Message("Poll GET /responses/{{id}} until its status is final: output_text is empty until then.")
        yield Hit(
            message, tuple(how_it_finished(turn.final) for turn in pair.turns), "background", "warning", "app", fix
        )


def _json_turned_prose(pair: TurnPair) -> Iterator[Hit]:
    before, after = pair.turns
    if before.parent or after.response.finish != "stop" or any(t.call.value("output_format") for t in pair.turns):
        return
    text = after.response.output_text
    if text and "{" not in text and wire.mapping(wire.parse(before.response.output_text)):
        path = WirePath(request_adapter(after.call).path_of("output_format"))
        message = Message("Before, the answer was a JSON object. After, it is prose, and no {} asks for JSON.", path)
        yield Hit(message, tuple(map(of_answer, pair.turns)), "unasked", "warning", "model", Message("Set {}.", path))


def _counts_lost(pair: TurnPair) -> Iterator[Hit]:
    before, after = (turn.response.usage for turn in pair.turns)
    if before is None or after is None:
        return
    for count in ("cached", "reasoning"):
        is_expected = (
            count == "cached" or before.names == after.names or adapter(after.names).has(Feature.REASONING_COUNT)
        )
        if is_expected and getattr(before, count) and getattr(after, count) is None:
            was, now = (WirePath(adapter(usage.names).usage_path(count)) for usage in (before, after))
            evidence = tuple(of_usage(turn.final, count) for turn in pair.turns)
            yield Hit(Message("Before, the response had {}. After, it has no {}.", was, now), evidence, count)
