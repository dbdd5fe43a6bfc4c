"""What the gateway did to the request."""

from collections.abc import Iterator

from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.gateway.grading.trace import LOST, Fate, Topic, Trace
from tapdiff.analysis.gateway.messages import by_field, hits
from tapdiff.analysis.gateway.rules.registry import CROSSING_RULES, Case

rule = CROSSING_RULES.rule
_OR_IGNORE = "If that is meant, list the field under ignore-fields."
_UNREAD = ("input-not-counted", "history-ignored")  # how `check` sees the same from the client's side


def _having(case: Case, topic: Topic, *fates: Fate) -> list[Trace]:
    return [trace for trace in case.traces if trace.topic == topic and trace.fate in fates]


@rule("error", "gateway", fix=f"Have the gateway forward it, or refuse the request. {_OR_IGNORE}")
def gateway_dropped_field(case: Case) -> Iterator[Hit]:
    """A field of the client's request did not go upstream.

    It is an error if the field decides what the model answers, and a warning if it is for billing, tracing or
    delivery, or is unknown. A field that only restates the upstream's default may be left out. A field that has no
    form in the upstream's protocol is lost all the same, and the message says so.
    That is only a note for an `include` of something that Chat never returns.
    """
    return hits(case, _having(case, "field", "dropped"), by_field)


@rule("error", "gateway", fix=f"Don't trust this gateway's echo. Have it forward the field. {_OR_IGNORE}")
def gateway_echoed_dropped_field(case: Case) -> Iterator[Hit]:
    """A field did not go upstream, yet the response repeats it as if it had been applied.

    A Responses object lists the settings in effect. A gateway that copies them from the request hides their loss from
    everything on the client's side. The severity is that of the loss.
    """
    return hits(case, _having(case, "field", "echoed"), by_field)


@rule("error", "gateway", fix=f"Look for an override or a mapping in the gateway's configuration. {_OR_IGNORE}")
def gateway_changed_field(case: Case) -> Iterator[Hit]:
    """A field went upstream with another value, or in a form that the upstream's protocol does not read.

    An omitted field counts as changed where the two protocols' defaults differ, as they do for `store`.
    """
    return hits(case, _having(case, "field", "changed"), by_field)


@rule("warning", "gateway", fix=f"Look for a default in the gateway's configuration. {_OR_IGNORE}")
def gateway_added_field(case: Case) -> Iterator[Hit]:
    """The upstream request has a field that the client did not send.

    Defaults, and what a translation needs, are not reported. Fields for billing and tracing are a note. An added
    output limit that cut the answer short is an error.
    """
    return hits(case, _having(case, "field", "added"), by_field)


@rule("note", "gateway", fix="Check that the gateway's model list routes this name where you expect.")
def gateway_changed_model(case: Case) -> Iterator[Hit]:
    """The upstream was asked for another model than the client named.

    An alias is a note. A provider's prefix, a snapshot's date and a deployment of the same model are no change. It is
    a warning if the client named a provider's own model, as the price list knows it, and got another.
    """
    return hits(case, _having(case, "model", "changed", "dropped"))


@rule(
    "error",
    "gateway",
    fix="Use a route of the gateway that forwards this kind of tool, or do without it.",
    explains=_UNREAD,
)
def gateway_dropped_tool(case: Case) -> Iterator[Hit]:
    """A tool, or a part of its definition, did not go upstream. The model cannot call what it was not offered."""
    return hits(case, _having(case, "tool", *LOST), _tool_cause)


@rule("error", "gateway", fix=f"Have the gateway forward the definition as it is, with strict stated. {_OR_IGNORE}")
def gateway_changed_tool(case: Case) -> Iterator[Hit]:
    """A tool's definition changed on the way, or the gateway offered a tool of its own.

    A change to the values that a schema allows is an error, and one to its descriptions a warning. `strict` is
    compared by meaning: omitted, it is false on Chat, and on Responses true if the schema allows it.
    """
    return hits(case, _having(case, "tool", "changed", "added"), _tool_cause)


def _tool_cause(trace: Trace) -> str:
    """The same treatment of many schemas is one cause."""
    return trace.field.partition(".parameters")[0]


@rule(
    "error",
    "gateway",
    fix="Use a route of the gateway that forwards it, or have the gateway refuse the request.",
    explains=_UNREAD,
)
def gateway_dropped_input(case: Case) -> Iterator[Hit]:
    """The model did not get something that the client gave it to read.

    That is the system prompt, a message, an image, a file, a tool call, a result or reasoning. Joining or splitting
    texts is no loss. Encrypted or summarised reasoning that is left out for Chat, which has no form for it, is a note.
    """
    return hits(case, _having(case, "input", *LOST))


@rule("error", "gateway", fix="Look for a guardrail, a prompt template or a history limit in the gateway.")
def gateway_changed_input(case: Case) -> Iterator[Hit]:
    """Something that the model reads was rewritten, reordered, or given to another speaker.

    The pieces of one turn may change places, and system text may move to the top. An attachment counts as changed if it
    went upstream in a form that cannot be read, such as a `file_url` given as a `file_id`, and reasoning if its
    `encrypted_content` is not the provider's. In a translation, `developer` turned into `system` is a note.
    """
    return hits(case, _having(case, "input", "changed"))


@rule("warning", "gateway", fix="Look for a prompt template, or for stored history, in the gateway.")
def gateway_added_input(case: Case) -> Iterator[Hit]:
    """The model read something that the client did not send. It is an error if something was sent twice."""
    return hits(case, _having(case, "input", "added"))


@rule(
    "error",
    "gateway",
    fix="Give the gateway a store for its responses, or have the app replay the history itself.",
    explains=_UNREAD,
)
def gateway_lost_history(case: Case) -> Iterator[Hit]:
    """The client continued a stored conversation, and the upstream call does not.

    A gateway may replace `previous_response_id` or `conversation` with the history that it stands for, or with the
    upstream's own id. Here it did neither.
    """
    return hits(case, _having(case, "history", "changed", *LOST))
