"""What the gateway did to the request and to the response: one rule for each aspect and treatment."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tapdiff.analysis.diff.segments import segment_at
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, Severity, Stage
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded, Treatment
from tapdiff.analysis.gateway.messages import NamingHit, evidence, sentence, short_name
from tapdiff.analysis.gateway.rules.registry import CALL_RULES, CheckedCall

RESPONSE_FAMILY = "answers"

_MOST_SHOWN = 4  # changes with evidence in one hit; the message names the others
_LOST = (Treatment.DROPPED, Treatment.ECHOED)
_OR_IGNORE = "If that is meant, list the field under ignore-fields."
_FROM_UPSTREAM = "Take token counts from the upstream side or the provider's bill."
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


def _rule(name: str, severity: Severity, explanation: str, *, fix: str, explains: tuple[str | Stage, ...] = ()) -> Rule:
    return Rule(name, severity, "gateway", explanation=explanation, fix=fix, explains=explains)


_TABLE: dict[tuple[Aspect, tuple[Treatment, ...]], Rule] = {
    (Aspect.FIELD, (Treatment.DROPPED,)): _rule(
        "gateway-dropped-field",
        "error",
        """A field of the client's request did not go upstream.

        It is an error if the field decides what the model answers, and a warning if it is for billing, tracing or
        delivery, or is unknown. A field that only restates the upstream's default may be left out. A field that has no
        form in the upstream's protocol is lost all the same, and the message says so. That is only a note for an
        `include` of something that Chat never returns.
        """,
        fix=f"Have the gateway forward it, or refuse the request. {_OR_IGNORE}",
    ),
    (Aspect.FIELD, (Treatment.ECHOED,)): _rule(
        "gateway-echoed-dropped-field",
        "error",
        """A field did not go upstream, yet the response repeats it as if it had been applied.

        A Responses object lists the settings in effect. A gateway that copies them from the request hides their loss
        from everything on the client's side. The severity is that of the loss.
        """,
        fix=f"Don't trust this gateway's echo. Have it forward the field. {_OR_IGNORE}",
    ),
    (Aspect.FIELD, (Treatment.CHANGED,)): _rule(
        "gateway-changed-field",
        "error",
        """A field went upstream with another value, or in a form that the upstream's protocol does not read.

        An omitted field counts as changed where the two protocols' defaults differ, as they do for `store`.
        """,
        fix=f"Look for an override or a mapping in the gateway's configuration. {_OR_IGNORE}",
    ),
    (Aspect.FIELD, (Treatment.ADDED,)): _rule(
        "gateway-added-field",
        "warning",
        """The upstream request has a field that the client did not send.

        Defaults, and what a translation needs, are not reported. Fields for billing and tracing are a note. An added
        output limit that cut the answer short is an error.
        """,
        fix=f"Look for a default in the gateway's configuration. {_OR_IGNORE}",
    ),
    (Aspect.MODEL, (Treatment.CHANGED, Treatment.DROPPED)): _rule(
        "gateway-changed-model",
        "note",
        """The upstream was asked for another model than the client named.

        An alias is a note. A provider's prefix, a snapshot's date and a deployment of the same model are no change. It
        is a warning if the client named a provider's own model, as the price list knows it, and got another.
        """,
        fix="Check that the gateway's model list routes this name where you expect.",
    ),
    (Aspect.TOOL, _LOST): _rule(
        "gateway-dropped-tool",
        "error",
        """A tool, or a part of its definition, did not go upstream. The model cannot call what it was not offered.""",
        fix="Use a route of the gateway that forwards this kind of tool, or do without it.",
        explains=_UNREAD,
    ),
    (Aspect.TOOL, (Treatment.CHANGED, Treatment.ADDED)): _rule(
        "gateway-changed-tool",
        "error",
        """A tool's definition changed on the way, or the gateway offered a tool of its own.

        A change to the values that a schema allows is an error, and one to its descriptions a warning. `strict` is
        compared by meaning: omitted, it is false on Chat, and on Responses true if the schema allows it.
        """,
        fix=f"Have the gateway forward the definition as it is, with strict stated. {_OR_IGNORE}",
    ),
    (Aspect.INPUT, _LOST): _rule(
        "gateway-dropped-input",
        "error",
        """The model did not get something that the client gave it to read.

        That is the system prompt, a message, an image, a file, a tool call, a result or reasoning. Joining or splitting
        texts is no loss. Encrypted or summarised reasoning that is left out for Chat, which has no form for it, is a
        note.
        """,
        fix="Use a route of the gateway that forwards it, or have the gateway refuse the request.",
        explains=_UNREAD,
    ),
    (Aspect.INPUT, (Treatment.CHANGED,)): _rule(
        "gateway-changed-input",
        "error",
        """Something that the model reads was rewritten, reordered, or given to another role.

        The pieces of one turn may change places, but not its texts. System text that moves is a warning, or a note
        where the upstream's protocol has one place for it. An attachment counts as changed if it went upstream in a
        form that cannot be read, such as a `file_url` given as a `file_id`, and reasoning if its `encrypted_content` is
        not the provider's. In a translation, `developer` turned into `system` is a note.
        """,
        fix="Look for a guardrail, a prompt template or a history limit in the gateway.",
    ),
    (Aspect.INPUT, (Treatment.ADDED,)): _rule(
        "gateway-added-input",
        "warning",
        """The model read something that the client did not send. It is an error if something was sent twice.""",
        fix="Look for a prompt template, or for stored history, in the gateway.",
    ),
    (Aspect.HISTORY, (Treatment.CHANGED, *_LOST)): _rule(
        "gateway-lost-history",
        "error",
        """The client continued a stored conversation, and the upstream call does not.

        A gateway may replace `previous_response_id` or `conversation` with the history that it stands for, or with the
        upstream's own id. Here it did neither.
        """,
        fix="Give the gateway a store for its responses, or have the app replay the history itself.",
        explains=_UNREAD,
    ),
    (Aspect.OUTPUT, (Treatment.DROPPED,)): _rule(
        "gateway-dropped-output",
        "error",
        """Text, a tool call, a refusal, reasoning or a citation in the upstream's answer did not reach the client.

        Commentary may be left out for a protocol with no `phase`. The loss of the rate limit headers, of the
        `service_tier` that served it, or of a signature that the provider needs back, is a warning.
        """,
        fix="The provider sent it: report this to the gateway's maintainers, or bypass the gateway.",
        explains=_SPOILT_OUTPUT,
    ),
    (Aspect.OUTPUT, (Treatment.CHANGED, Treatment.ADDED)): _rule(
        "gateway-changed-output",
        "error",
        """The client got text or a tool call that the upstream did not send in that form.

        That covers rewritten text and arguments, a refusal, commentary or reasoning passed off as the answer, items
        given twice, another `encrypted_content`, and tool call ids that are no longer distinct. A gateway may replace
        those two if a later request shows that it restores them. A usage chunk that a Chat client did not ask for is a
        warning.
        """,
        fix="Look for a guardrail in the gateway. Without one, its translation is at fault.",
        explains=_SPOILT_OUTPUT,
    ),
    (Aspect.FINISH, (Treatment.CHANGED, Treatment.DROPPED)): _rule(
        "gateway-changed-finish",
        "error",
        """The client's response says that the answer ended in another way than it did.

        Most often an answer that the output limit or a content filter cut short is reported as complete.
        """,
        fix="Until the gateway maps the ending correctly, the app cannot rely on it.",
        explains=_SPOILT_FINISH,
    ),
    (Aspect.USAGE, (Treatment.DROPPED,)): _rule(
        "gateway-lost-usage",
        "error",
        """The upstream reported token counts that the client did not get. A Chat stream must ask for them to get them.

        Every detail counts, known or not, unless it is zero or follows from the main counts. One that the client's
        protocol has no form for is a warning, as is a price. A time is a note.
        """,
        fix=_FROM_UPSTREAM,
        explains=(Stage.USAGE,),
    ),
    (Aspect.USAGE, (Treatment.CHANGED,)): _rule(
        "gateway-changed-usage",
        "error",
        """The client's token counts are not the upstream's.""",
        fix=_FROM_UPSTREAM,
        explains=(Stage.USAGE,),
    ),
    (Aspect.USAGE, (Treatment.ADDED,)): _rule(
        "gateway-invented-usage",
        "warning",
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
            message = f"{message} {diagnosis}"
        shown = tuple([one for entry in entries[:_MOST_SHOWN] for one in evidence(call.graded, entry)])
        names = tuple(map(short_name, entries))
        explains = not entries[0].field.startswith("header ")  # a lost header spoils nothing in the answer
        yield (
            name,
            NamingHit(
                message, shown, cause, severity, calls=(call.graded.proxied.client,), root_cause=explains, names=names
            ),
        )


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
    if (
        entry.aspect is not Aspect.INPUT
        or entry.treatment is Treatment.CHANGED
        or not entry.change
        or entry.change.keys
    ):
        return False
    segment = segment_at(entry.locations[0])
    return segment is not None and segment.kind in ("text", "call", "result") and segment.role != "system"
