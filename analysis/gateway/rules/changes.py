"""What the gateway did to the request and to the response: one rule for each aspect and treatment."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tapdiff.analysis.diff.segments import segment_at
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, Severity, Stage
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded, Treatment
from tapdiff.analysis.gateway.messages import NamingHit, evidence, name_in_list, sentence
from tapdiff.analysis.gateway.rules.registry import CALL_RULES, CheckedCall

RESPONSE_FAMILY = "answers"

_MOST_SHOWN = 4  # changes with evidence in one hit; the message names the others
_LOST = (Treatment.DROPPED, Treatment.ECHOED)
_OR_IGNORE = "If this is intended, list the field under ignore-fields."
_FROM_UPSTREAM = "Until the gateway passes the counts on, take them from the upstream side or from the provider's bill."
# How `check` sees the same faults from the client's side.
_UNREAD = ("input-not-counted", "history-ignored")
_SPOILT_OUTPUT = (
    Stage.CONTENT,
    *("stream-text-differs", "final-output-differs", "item-detail-differs", "tool-fragment-index-wrong"),
    *("text-doubled", "text-never-streamed", "spaces-lost", "output-lost"),
)
_SPOILT_FINISH = ("answer-cut-off", "answer-unfinished", "cut-off-reported-complete", "finish-reason-wrong")
# These say how an answer was changed, so their message is added to that of gateway-changed-output.
_DIAGNOSES = (
    *("text-doubled", "text-garbled", "control-tokens-in-text", "tool-arguments-not-json"),
    *("stream-text-differs", "tool-fragment-index-wrong"),
)


def _rule(
    name: str, severity: Severity, title: str, explanation: str, *, fix: str, explains: tuple[str | Stage, ...] = ()
) -> Rule:
    return Rule(name, severity, "gateway", title=title, explanation=explanation, fix=fix, explains=explains)


_TABLE: dict[tuple[Aspect, tuple[Treatment, ...]], Rule] = {
    (Aspect.FIELD, (Treatment.DROPPED,)): _rule(
        "gateway-dropped-field",
        "error",
        "The gateway dropped a request field",
        """A field of the client's request is missing from the upstream request.

        It is an error if the field affects what the model answers. It is a warning if the field is for billing, tracing
        or delivery, or if tapdiff does not know it. The gateway may leave out a field whose value is the upstream's
        default. If the upstream's protocol has no equivalent, the field is still reported as lost, and the message says
        so. An `include` of something that Chat never returns is only a note.
        """,
        fix=f"Have the gateway forward the field, or refuse the request. {_OR_IGNORE}",
    ),
    (Aspect.FIELD, (Treatment.ECHOED,)): _rule(
        "gateway-echoed-dropped-field",
        "error",
        "The gateway dropped a field and reported it as applied",
        """A field did not go upstream, yet the response repeats it as if it had been applied.

        A Responses object lists the settings that were in effect. If the gateway copies them from the client's request,
        nothing on the client side can see that one was lost. The severity is the same as for `gateway-dropped-field`.
        """,
        fix=f"Have the gateway forward the field, and do not rely on the settings in its responses. {_OR_IGNORE}",
    ),
    (Aspect.FIELD, (Treatment.CHANGED,)): _rule(
        "gateway-changed-field",
        "error",
        "The gateway changed a request field",
        """A field went upstream with a different value, or in a form that the upstream's protocol does not read.

        A field that both requests omit counts as changed if the two protocols have different defaults for it, as Chat
        and Responses do for `store`.
        """,
        fix=f"Look for an override or a mapping in the gateway's configuration. {_OR_IGNORE}",
    ),
    (Aspect.FIELD, (Treatment.ADDED,)): _rule(
        "gateway-added-field",
        "warning",
        "The gateway added a request field",
        """The upstream request has a field that the client did not send.

        Default values, and fields that a translation needs, are not reported. Fields for billing and tracing are a
        note. An added output limit is an error if it truncated the answer.
        """,
        fix=f"Look for a default in the gateway's configuration. {_OR_IGNORE}",
    ),
    (Aspect.MODEL, (Treatment.CHANGED, Treatment.DROPPED)): _rule(
        "gateway-changed-model",
        "note",
        "The gateway asked for a different model",
        """The upstream request names a different model from the client's.

        It is a note if the client's name looks like an alias, and a warning if it is a real model in the price list. A
        provider's prefix, a snapshot's date, or an Azure deployment of the same model does not count as a change.
        """,
        fix="Check that the gateway's model list routes this name where you expect.",
    ),
    (Aspect.TOOL, _LOST): _rule(
        "gateway-dropped-tool",
        "error",
        "The gateway dropped a tool or part of its definition",
        """A tool, or a part of its definition, did not go upstream. The model cannot call a tool that it never saw.""",
        fix="Have the gateway forward the whole definition, or use a route of the gateway that does.",
        explains=_UNREAD,
    ),
    (Aspect.TOOL, (Treatment.CHANGED, Treatment.ADDED)): _rule(
        "gateway-changed-tool",
        "error",
        "The gateway changed or added a tool definition",
        """A tool's definition changed on its way upstream, or the gateway added a tool of its own.

        A change to the values that a schema allows is an error, and a change to its descriptions is a warning. `strict`
        is compared by its effect: when omitted, it is false on Chat, and true on Responses if the schema allows it.
        """,
        fix=f"Have the gateway forward the definition unchanged, and set strict explicitly. {_OR_IGNORE}",
    ),
    (Aspect.INPUT, _LOST): _rule(
        "gateway-dropped-input",
        "error",
        "The gateway dropped part of the model's input",
        """Something that the client sent for the model to read did not go upstream.

        It may be the system prompt, a message, an image, a file, a tool call, a tool result or reasoning. The gateway
        may join or split texts. Leaving out encrypted or summarised reasoning is only a note if the upstream speaks
        Chat, which has no equivalent.
        """,
        fix="Use a route of the gateway that forwards it, or have the gateway refuse the request.",
        explains=_UNREAD,
    ),
    (Aspect.INPUT, (Treatment.CHANGED,)): _rule(
        "gateway-changed-input",
        "error",
        "The gateway changed the model's input",
        """Something that the model reads was rewritten, reordered, or given a different role.

        Within one turn, attachments and tool calls may change places, but texts may not. System text that moved is a
        warning, or a note if the upstream's protocol has only one place for it. An attachment counts as changed if it
        went upstream in a form that cannot be read, such as a `file_url` given as a `file_id`. Reasoning counts as
        changed if its `encrypted_content` is not the one that the provider issued. Turning the role `developer` into
        `system` is a note when the gateway translates between protocols.
        """,
        fix="Look for a guardrail, a prompt template or a history limit in the gateway.",
    ),
    (Aspect.INPUT, (Treatment.ADDED,)): _rule(
        "gateway-added-input",
        "warning",
        "The gateway added to the model's input",
        """The model was given something that the client did not send. It is an error if something was sent twice.""",
        fix="Look for a prompt template, or for stored history, in the gateway.",
    ),
    (Aspect.HISTORY, (Treatment.CHANGED, *_LOST)): _rule(
        "gateway-lost-history",
        "error",
        "The gateway lost the conversation's history",
        """The client continued a stored conversation, and the upstream call does not continue it.

        A gateway may replace `previous_response_id` or `conversation` with the history that it stands for, or with the
        upstream's own id. Here it did neither.
        """,
        fix="Configure a store for the gateway's responses, or have the app send the whole history itself.",
        explains=_UNREAD,
    ),
    (Aspect.OUTPUT, (Treatment.DROPPED,)): _rule(
        "gateway-dropped-output",
        "error",
        "The gateway dropped part of the response",
        """Text, a tool call, a refusal, reasoning or a citation in the upstream's answer did not reach the client.

        A message with `phase: commentary` may be left out if the client's protocol has no `phase`. It is a warning to
        lose the rate limit headers, the `service_tier` that served the call, or a signature that the provider needs
        back.
        """,
        fix="The provider sent it, so report this to the gateway's maintainers, or bypass the gateway.",
        explains=_SPOILT_OUTPUT,
    ),
    (Aspect.OUTPUT, (Treatment.CHANGED, Treatment.ADDED)): _rule(
        "gateway-changed-output",
        "error",
        "The gateway changed the response",
        """The client got text or a tool call that differs from what the upstream sent.

        This covers rewritten text and arguments, repeated items, and a refusal, commentary or reasoning presented as
        the answer. It also covers a changed `encrypted_content` or tool call id, unless a later request shows that the
        gateway restores it. A usage chunk that a Chat client did not ask for is a warning.
        """,
        fix="Look for a guardrail in the gateway. If it has none, its translation has a bug.",
        explains=_SPOILT_OUTPUT,
    ),
    (Aspect.FINISH, (Treatment.CHANGED, Treatment.DROPPED)): _rule(
        "gateway-changed-finish",
        "error",
        "The gateway changed the finish reason",
        """The client's response gives a different reason for the end of the answer than the upstream's does.

        Most often, an answer that was truncated by the output limit or a content filter is reported as complete.
        """,
        fix="Have the gateway map the finish reason correctly. Until then, the app cannot rely on it.",
        explains=_SPOILT_FINISH,
    ),
    (Aspect.USAGE, (Treatment.DROPPED,)): _rule(
        "gateway-lost-usage",
        "error",
        "The gateway dropped usage data",
        """The upstream reported token counts that the client did not get.

        A Chat stream needs them only if the client set `include_usage`. Every detailed count is compared, even one that
        tapdiff does not know, unless it is zero or follows from the main counts. A lost price, or a count that has no
        equivalent in the client's protocol, is a warning. A lost timing is a note.
        """,
        fix=_FROM_UPSTREAM,
        explains=(Stage.USAGE,),
    ),
    (Aspect.USAGE, (Treatment.CHANGED,)): _rule(
        "gateway-changed-usage",
        "error",
        "The gateway changed token counts",
        """The token counts that the client got differ from those that the upstream reported.""",
        fix=_FROM_UPSTREAM,
        explains=(Stage.USAGE,),
    ),
    (Aspect.USAGE, (Treatment.ADDED,)): _rule(
        "gateway-invented-usage",
        "warning",
        "The gateway made up token counts",
        """The client got token counts that the upstream never sent.""",
        fix="Treat these counts as estimates: they are not what the provider bills.",
        explains=(Stage.USAGE,),
    ),
}
_RULE_FOR = {(aspect, treatment): rule for (aspect, treatments), rule in _TABLE.items() for treatment in treatments}


@CALL_RULES.table(
    replace(rule, family=RESPONSE_FAMILY if aspect.in_response else "requests") for (aspect, _), rule in _TABLE.items()
)
def _changes(call: CheckedCall) -> Iterator[tuple[str, Hit]]:
    return _hits(call, call.graded.reported)


def ignored_changes(call: CheckedCall) -> Hits:
    """Return the hits that `ignore-fields` hides."""
    return [(REGISTERED[name], hit) for name, hit in _hits(call, call.graded.ignored)]


def _hits(call: CheckedCall, changes: list[Graded]) -> Iterator[tuple[str, Hit]]:
    groups: dict[tuple[str, str, Severity | None], list[Graded]] = defaultdict(list)
    for entry in changes:
        if not (call.cause and entry is call.cause.change):
            groups[_RULE_FOR[entry.aspect, entry.treatment].name, _cause(entry), entry.severity].append(entry)
    diagnoses = (hit.message for rule, hit in call.on_client if rule.name in _DIAGNOSES)
    for (name, cause, severity), entries in groups.items():
        message = sentence(entries[0])
        if name == "gateway-changed-output" and (diagnosis := next(diagnoses, None)):
            message = sentences(message, diagnosis)
        shown = tuple([one for entry in entries[:_MOST_SHOWN] for one in evidence(call.graded, entry)])
        names = tuple(map(name_in_list, entries))
        explains = not entries[0].field.startswith("header ")  # a lost header spoils nothing in the answer
        yield name, NamingHit(message, shown, cause, severity, root_cause=explains, names=names)


@lru_cache(maxsize=1 << 14)
def _cause(entry: Graded) -> str:
    """Return what the changes that make one finding have in common."""
    if entry.aspect is Aspect.USAGE or (entry.aspect is Aspect.FIELD and entry.severity != "error"):
        return ""
    if entry.aspect is Aspect.FIELD:
        return entry.field
    if entry.aspect is Aspect.FINISH:
        return " as ".join([str(location.value) for location in entry.locations])
    if entry.aspect is Aspect.TOOL:
        return entry.field.partition(".parameters")[0]  # the same treatment of many schemas
    return f"{entry.treatment.value.lower()} {'dialogue' if _is_dialogue(entry) else entry.field}"


def _is_dialogue(entry: Graded) -> bool:
    """A history that was cut short or sent twice is one fault, whatever it holds."""
    is_whole = entry.change and not entry.change.keys
    if entry.aspect is not Aspect.INPUT or entry.treatment is Treatment.CHANGED or not is_whole:
        return False
    segment = segment_at(entry.locations[0])
    return segment is not None and segment.kind in ("text", "call", "result") and segment.role != "system"
