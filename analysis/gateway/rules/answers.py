"""What the gateway did to the answer."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.gateway.grading.trace import Fate, Topic, Trace
from tapdiff.analysis.gateway.messages import hits
from tapdiff.analysis.gateway.rules.registry import CROSSING_RULES, Case

rule = CROSSING_RULES.rule
_FROM_UPSTREAM = "Take token counts from the upstream side or the provider's bill."
# What `check` sees on the client's side when an answer or its usage was not passed on as it came.
_SPOILT_OUTPUT = (
    *("answer-empty", "output-format-ignored", "chat-setting-ignored", "encrypted-reasoning-missing"),
    *("message-repeated", "text-doubled", "text-garbled", "control-tokens-in-text", "finish-reason-wrong"),
    *("tool-call-incomplete", "undeclared-tool-called", "tool-arguments-not-json", "tool-arguments-break-schema"),
    *("tool-choice-ignored", "tool-call-left-in-text", "tool-call-in-wrong-form", "logprobs-missing"),
    *("stream-text-differs", "final-output-differs", "item-detail-differs", "tool-fragment-index-wrong"),
    *("text-never-streamed", "output-unfit-to-replay", "spaces-lost", "citation-misplaced", "output-lost"),
)
_KINDS_OF_CHANGE = (
    *("text-doubled", "text-garbled", "control-tokens-in-text", "tool-arguments-not-json"),
    *("stream-text-differs", "tool-fragment-index-wrong"),
)
_SPOILT_FINISH = ("answer-cut-off", "answer-unfinished", "cut-off-reported-complete", "finish-reason-wrong")
_SPOILT_USAGE = (
    "history-ignored",
    "output-lost",
    "usage-missing",
    "usage-zero",
    "usage-sums-wrong",
    "input-not-counted",
    "output-not-counted",
)


def _having(case: Case, topic: Topic, *fates: Fate) -> list[Trace]:
    return [trace for trace in case.traces if trace.topic == topic and trace.fate in fates]


@rule(
    "error",
    "gateway",
    fix="The provider sent it: report this to the gateway's maintainers, or bypass the gateway.",
    explains=_SPOILT_OUTPUT,
)
def gateway_dropped_output(case: Case) -> Iterator[Hit]:
    """Text, a tool call, a refusal, reasoning or a citation in the upstream's answer did not reach the client.

    The loss of its rate limit headers, or of the `service_tier` that served it, is a warning.
    """
    return hits(case, _having(case, "answer", "dropped"))


@rule(
    "error",
    "gateway",
    fix="Look for a guardrail in the gateway. Without one, its translation is at fault.",
    explains=_SPOILT_OUTPUT,
)
def gateway_changed_output(case: Case) -> Iterator[Hit]:
    """The client got text or a tool call that the upstream did not send in that form.

    That covers rewritten text and arguments, a refusal or reasoning passed off as text, items given twice, another
    `encrypted_content`, and tool call ids that can no longer be told apart. A gateway may swap those two if a later
    request shows that it turns them back. A usage chunk that a Chat client did not ask for is a warning.
    """
    seen = (hit.message for rule, hit in case.on_client if rule.name in _KINDS_OF_CHANGE)
    for hit in hits(case, _having(case, "answer", "changed", "added")):
        diagnosis = next(seen, None)
        yield replace(hit, message=f"{hit.message} {diagnosis}") if diagnosis else hit


@rule(
    "error",
    "gateway",
    fix="Until the gateway maps the ending correctly, the app cannot rely on it.",
    explains=_SPOILT_FINISH,
)
def gateway_changed_finish(case: Case) -> Iterator[Hit]:
    """The client was told that the answer ended in another way than it did.

    Most often an answer that the output limit or a content filter cut short is reported as complete.
    """
    return hits(case, _having(case, "finish", "changed", "dropped"))


@rule("error", "gateway", fix=_FROM_UPSTREAM, explains=_SPOILT_USAGE)
def gateway_lost_usage(case: Case) -> Iterator[Hit]:
    """The upstream reported token counts that the client did not get. A Chat stream must ask for them to get them.

    Every detail counts, known or not, unless it is zero or follows from the main counts. One that the client's protocol
    has no form for is a warning, as is a price. A time is a note.
    """
    return hits(case, _having(case, "usage", "dropped"), lambda _: "")


@rule("error", "gateway", fix=_FROM_UPSTREAM, explains=_SPOILT_USAGE)
def gateway_changed_usage(case: Case) -> Iterator[Hit]:
    """The client's token counts are not the upstream's."""
    return hits(case, _having(case, "usage", "changed"), lambda _: "")


@rule(
    "warning",
    "gateway",
    fix="Treat these counts as estimates: they are not what the provider bills.",
    explains=_SPOILT_USAGE,
)
def gateway_invented_usage(case: Case) -> Iterator[Hit]:
    """The client got token counts that the upstream never sent."""
    return hits(case, _having(case, "usage", "added"), lambda _: "")
