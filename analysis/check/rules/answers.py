"""Whether an answer is whole, and says so truthfully."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CALL_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.check.working_routes import host_record
from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.findings.evidence import at_url, how_it_finished, in_answer, of_setting, of_usage
from tapdiff.analysis.findings.finding import ABSENT, Hit, Stage
from tapdiff.analysis.findings.formatting import listed, quoted
from tapdiff.tap.model import NORMAL_FINISHES, Call, Response, Stream, Usage
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import OPENAI, Adapter, Feature
from tapdiff.tap.protocols.registry import response_adapter
from tapdiff.tap.protocols.usage import count_name

_SENTENCE_ENDS = tuple(".!?。！？`")  # noqa: RUF001
# An answer is cut far below its limit if it has less than this share of it, and lacks more than this many tokens,
# which a server may spend unseen on a template or on a call that it dropped.
_EARLY_CUT_SHARE = 0.5
_UNSEEN_TOKENS = 32
_END_OF_TURN_TOKENS = 8  # Claude counts a few for an answer with no content
_PREPARATORY_ITEMS = ("mcp_list_tools", "web_search_call")  # they lead to an answer, and are none
_VITAL_FIELDS = ("arguments", "input", "content", "text", "output", "message")
_VITAL_TYPES = ('"output_text"', '"function_call"')


def _has_content(answer: Response) -> bool:
    """Return whether the answer has anything for the app to use: text, a refusal, media or a tool call."""
    for item in answer.items:
        if item.kind == "message":
            if any(part.text.strip() or part.kind != "text" for part in item.parts) or item.images:
                return True
        elif item.kind != "reasoning" and item.wire_type not in _PREPARATORY_ITEMS:
            return True
    return False


def _finish_field(call: Call) -> str:
    return (call.response.finish_path or response_adapter(call).paths.finish).rpartition(".")[2]


def _ending(call: Call) -> str:
    """Return such as "finish_reason is stop"."""
    return f"{_finish_field(call)} is {identifier(call.response.wire_finish)}"


def _output_count(usage: Usage) -> str:
    return count_name(usage, "output")


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Report the cut as the reason why the answer ended. Until then, have the app compare the "
    "output tokens with its limit.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Report status incomplete with the reason max_output_tokens, or finish_reason length. Until then, have the app "
        "compare the output tokens with its limit.",
    ),
    root_cause=True,
    explains=("tool-arguments-not-json", "tool-choice-ignored"),
)
def cut_off_reported_complete(subject: Subject) -> Iterator[Hit]:
    """An answer was cut off, but its status says that it is complete.

    Its tokens equal the limit, or it has `incomplete_details` or an incomplete item. Whole JSON or a whole sentence
    may just fit the limit. That is a warning, and passes where the same server reports other cuts truthfully.
    """
    call, answer, limit = subject.call, subject.response, subject.settings.get("output_limit")
    if answer.finish not in NORMAL_FINISHES:
        return
    usage = answer.usage
    if limit and usage and usage.output and usage.output == limit.value and not any(i.choice for i in answer.items):
        may_be_whole = usage.output == 1 or _ends_cleanly(answer)
        if may_be_whole and call.protocol in host_record(subject).reports_truncation:
            return
        yield Hit(
            f"The answer {'may have been' if may_be_whole else 'was'} cut off: {_output_count(usage)} equals "
            f"{limit.path}, {usage.output:,}. Yet {_ending(call)}, "
            f"not {response_adapter(call).wire_finishes['length']}.",
            (of_setting(subject.request_call, limit), of_usage(call, "output"), how_it_finished(call)),
            severity="warning" if may_be_whole else None,
        )
    elif reason := identifier(answer.incomplete_reason):
        evidence = (in_answer(call, "incomplete_details.reason", reason), how_it_finished(call))
        yield Hit(f"incomplete_details gives the reason {reason}, yet {_ending(call)}.", evidence)
    elif answer.items and (item := answer.items[-1]).status == "incomplete" and item.kind in ("message", "tool_call"):
        evidence = (in_answer(call, f"{item.path}.status", item.status), how_it_finished(call))
        yield Hit(f"{item.path} is incomplete, yet the response's {_ending(call)}.", evidence)


def _ends_cleanly(answer: Response) -> bool:
    """Return whether the last item is whole JSON, or ends a sentence."""
    last = (answer.items[-1].arguments or answer.items[-1].text).rstrip() if answer.items else ""
    return last.endswith(_SENTENCE_ENDS) or wire.parse(last) is not wire.NOT_JSON


@ANSWER_RULES.rule(
    "warning",
    "app",
    fix="Raise the limit, which reasoning counts towards, or lower the effort. Have the app check how the "
    "answer ended.",
)
def answer_cut_off(subject: Subject) -> Iterator[Hit]:
    """The answer stopped early, most often at the token limit, and says so.

    The status is 200, so the app only notices if it looks. A reasoning model can spend the whole limit before it
    writes a word. A cut far below the request's limit, or with no reason, is the server's doing.
    """
    call, answer, limit = subject.call, subject.response, subject.settings.get("output_limit")
    if answer.finish not in ("length", "incomplete") or answer.incomplete_reason == "steered":
        return
    if answer.finish == "incomplete" and answer.wire_finish != "incomplete":
        yield _stopped_early(call)
        return
    at_limit, early_tokens = "", None
    if limit and answer.finish == "length":
        at_limit = f" at {limit.path} {limit.json[:20]}"
        if early_tokens := _tokens_if_far_below(answer.usage, wire.integer(limit.value)):
            at_limit = f" after {early_tokens:,} tokens, far below {limit.path} {limit.json[:20]}"
    reason = identifier(answer.incomplete_reason)
    message = f"The answer was cut off{at_limit}: {_ending(call)}"
    if reason:
        message += f", with the reason {reason}"
    elif answer.wire_finish == "incomplete":
        message += ", and incomplete_details gives no reason"
    is_empty = not _has_content(answer)
    if is_empty:
        usage = answer.usage
        spent = f"{count_name(usage, 'reasoning')} took {usage.reasoning:,}, and" if usage and usage.reasoning else "So"
        message += f". {spent} the output text is empty"
    hit = Hit(
        f"{message}.",
        (*([of_setting(subject.request_call, limit)] if limit else []), how_it_finished(call)),
        cause="empty" if is_empty else answer.finish,
        party="server" if answer.finish == "incomplete" and not reason else None,
    )
    if early_tokens:
        fix = "Look for a lower limit in the server or gateway, or a context window that is full."
        hit = replace(hit, cause="early", party="server", fix=fix)
    yield hit


def _stopped_early(call: Call) -> Hit:
    """Return the hit for an answer that gives a reason of its own, such as a tool call that could not be parsed."""
    reason, evidence = identifier(call.response.wire_finish) or "", (how_it_finished(call),)
    if reason in response_adapter(call).pauses:
        fix = "Have the app send the answer back as it is, so that the model continues it."
        return Hit(f"The answer is paused: {_ending(call)}.", evidence, cause="paused", severity="note", fix=fix)
    message = f"The answer stopped early{'' if _has_content(call.response) else ', and is empty'}: {_ending(call)}."
    fix = "Have the app check how the answer ended, and retry or report such a one."
    return Hit(message, evidence, cause=reason, party="model", fix=fix)


def _tokens_if_far_below(usage: Usage | None, limit: int | None) -> int | None:
    if not (usage and limit):
        return None
    # The total also holds the reasoning that some providers count apart.
    tokens = max(usage.output or 0, (usage.total or 0) - (usage.input or 0))
    return tokens if tokens < min(limit * _EARLY_CUT_SHARE, limit - _UNSEEN_TOKENS) else None


@CALL_RULES.rule("warning", "server", fix="Say how each answer ended, with a value that its protocol defines.")
def answer_unfinished(subject: Subject) -> Iterator[Hit]:
    """An answer does not say how it ended, or is still `in_progress` without having been sent to the background.

    The app cannot tell a whole answer from one that was cut off. A `finish_reason` that OpenAI does not have, such
    as `end_turn`, is refused by typed clients and missed by agents that wait for `tool_calls`.
    """
    call, answer = subject.call, subject.response
    if not (call.generates and call.answered):
        return
    api = response_adapter(call)
    if call.stream and not _was_closed(call.stream, api):
        return  # it is truncated, and the stream rules report that
    if answer.finish is None and (answer.items or call.stream):
        name = _finish_field(call)
        unknown = f": the API has no {name} {answer.wire_finish}" if identifier(answer.wire_finish) else ""
        message = f"The answer has no valid {name}, so it may have been cut off{unknown}."
        yield Hit(message, (how_it_finished(call),), cause="absent")
    elif answer.finish == "pending" and call.request and not subject.value("background"):
        message = f"The request is not a background one, yet the response's {_ending(call)}."
        yield Hit(message, (how_it_finished(call),), cause="pending", severity="error" if not answer.items else None)
    elif answer.wire_finish and answer.finish != "failed" and answer.wire_finish not in api.finish_values:
        yield Hit(f"{_ending(call)}, which {api.title} does not have.", (how_it_finished(call),), cause="unknown")


def _was_closed(stream: Stream, api: Adapter) -> bool:
    if api.has(Feature.DONE_MARKER):
        return stream.steps[-1].kind == "done"
    return any(step.kind == "end" for step in stream.steps)


@ANSWER_RULES.rule("warning", "server", fix="Give each finished item the status completed.", protocols=("responses",))
def item_unfinished(subject: Subject) -> Iterator[Hit]:
    """A completed response holds a message or function call whose own `status` is still `in_progress`.

    Clients that go by the item's status wait for it, or never run the tool.
    """
    answer = subject.response
    for item in answer.items if answer.finish in NORMAL_FINISHES and not answer.rebuilt else ():
        if item.status == "in_progress" and item.wire_type in ("message", "function_call") and not item.caller_id:
            evidence = (in_answer(subject.call, f"{item.path}.status", item.status), how_it_finished(subject.call))
            yield Hit(f"The {item.wire_type} in {item.path} is in_progress, yet the response is completed.", evidence)
            return


@ANSWER_RULES.rule(
    "warning", "server", fix="Have the app check each hosted tool's result. For MCP, read that server's log."
)
def hosted_tool_failed(subject: Subject) -> Iterator[Hit]:
    """A tool that the server runs, such as an MCP call or a web search, failed inside a completed response.

    The model answers without its result, and only that item says so.
    """
    for item in subject.response.items:
        error = wire.mapping(wire.parse(item.extra)).get("error") if item.kind == "hosted" and item.extra else None
        if error or (item.kind == "hosted" and item.status == "failed"):
            field, value = ("error", wire.text_or_json(error)) if error else ("status", item.status)
            path = item.path_of(field)
            yield Hit(
                f"The {item.wire_type} in {item.path} failed, as its {path.rpartition('.')[2]} says, and the answer "
                "went on without it.",
                (in_answer(subject.call, path, value, public=not error),),
                cause=item.wire_type or "",
            )
            return


@ANSWER_RULES.rule(
    "warning",
    "model",
    fix="Have the app handle an empty answer. If tokens were counted, look for a gateway or parser that lost the text.",
    symptom_of=(Stage.CONTENT,),
)
def answer_empty(subject: Subject) -> Iterator[Hit]:
    """The answer is reported as complete, but has no text, refusal or tool call.

    Models now and then have nothing to add after a tool result. It is an error where there is no output at all
    although tokens were written, or where the JSON that was asked for came as reasoning.
    """
    call, answer = subject.call, subject.response
    if answer.finish not in ("stop", None) or _has_content(answer):
        return
    api, usage = response_adapter(call), answer.usage
    if api.has(Feature.TOOL_CALL_FINISH) and answer.wire_finish == api.wire_finishes["tool_calls"]:
        return
    has_choices = api.has(Feature.CHOICES)
    path = api.paths.text if has_choices and answer.items else api.paths.answers
    evidence = (in_answer(call, path, "(empty)", public=True),)
    has_reasoning = any(item.kind == "reasoning" for item in answer.items)
    if has_reasoning and "output_format" in subject.settings and type(wire.parse(answer.items[0].text)) is dict:
        yield Hit(
            f"The answer is empty: {path} has no text, and the JSON that was asked for is in {answer.items[0].path}.",
            evidence,
            cause="misfiled",
            severity="error",
            party="server",
            fix="Start the server with this model's reasoning parser, or turn its reasoning off.",
        )
        return
    written = (usage.output or 0) - (usage.reasoning or 0) if usage else 0
    is_lost = written > (0 if api.vendor == OPENAI else _END_OF_TURN_TOKENS)
    yield Hit(
        f"The answer is empty: {path} has {'only reasoning, and ' if has_reasoning else ''}no text or tool call"
        + (f", although {_ending(call)}" if answer.wire_finish else "")
        + (f" and {_output_count(usage)} is {usage.output:,}." if usage and usage.output else "."),
        evidence,
        severity="error" if not answer.items and (is_lost or has_choices) else None,
        party=None if answer.items else "server",
    )


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Put reasoning before the item that it led to, and make no message where there is no text.",
    protocols=("responses",),
)
def output_unfit_to_replay(subject: Subject) -> Iterator[Hit]:
    """A completed response ends in a reasoning item, or has an empty message beside its function calls.

    Translators from Chat make both. Sent back as history, they are refused by OpenAI and by other providers. An empty
    message with a `phase` is OpenAI's own, and passes.
    """
    answer = subject.response
    if (
        answer.finish not in NORMAL_FINISHES
        or not response_adapter(subject.call).has(Feature.ITEM_IDS)
        or not _has_content(answer)
    ):
        return
    last = answer.items[-1]
    if last.kind == "reasoning" and all(item.kind != "reasoning" for item in answer.items[:-1]):
        message = f"The output is out of order: the reasoning in {last.path} comes after the item that it led to."
        yield Hit(message, (in_answer(subject.call, f"{last.path}.type", last.wire_type),), cause="order")
    for item in answer.items if answer.finish == "tool_calls" else ():
        blank = all(part.kind == "text" and not part.text for part in item.parts)
        if item.kind == "message" and blank and item.phase is None:
            message = f"{item.path} is an empty message beside a function_call."
            yield Hit(
                message, (in_answer(subject.call, f"{item.path}.content", "(empty)", public=True),), cause="empty"
            )
            return


@CALL_RULES.rule(
    "error",
    "server",
    fix="Pass /responses/compact on to a server that has it, or answer it with 404.",
    protocols=("responses",),
)
def compaction_missing(subject: Subject) -> Iterator[Hit]:
    """A call to `/responses/compact`, or with a `compaction_trigger`, succeeds with no `compaction` item as output.

    The app replaces its history with that output. Where other items came, they may be a summary, and it is a warning.
    """
    call, items = subject.call, subject.response.items
    if call.operation == "compact" and call.answered and not any("compact" in (i.wire_type or "") for i in items):
        kinds = listed(dict.fromkeys(identifier(item.wire_type) or item.kind for item in items))
        yield Hit(
            f"The output of a compact call has no compaction item: it {f'has only {kinds}' if items else 'is empty'}.",
            (in_answer(call, "output", kinds or "[]", public=True),),
            severity="warning" if items else None,
        )


@CALL_RULES.rule(
    "warning",
    "server",
    fix="Store a response as it was given, under the id that the app got.",
    protocols=("responses",),
)
def stored_response_differs(subject: Subject) -> Iterator[Hit]:
    """A response that is fetched again has another id than was asked for, or says something else than when it was made.

    Later turns build on the stored copy, and an app that polls cannot tell that the answer is its own.
    """
    call, answer, turn = subject.call, subject.response, subject.turn
    if call.operation != "retrieve" or not (turn and call.answered) or call.stream or answer.protocol != call.protocol:
        return
    if answer.id and answer.id != call.resource_id:
        message = "The response that was retrieved has another id than the one in the path."
        yield Hit(message, (at_url(call), in_answer(call, "id", answer.id)), cause="id")
    elif turn.response.finish in NORMAL_FINISHES and subject.traffic.precedes(turn.final, call):
        created, stored = ([canonical(item) for item in dialogue(one.items)] for one in (turn.response, answer))
        if created != stored:
            yield Hit(
                f"The output of the retrieved response {'differs from' if stored else 'is empty, unlike'} that of call "
                f"#{turn.final.number}, which made it.",
                tuple(in_answer(c, "output", quoted(c.response.output_text)) for c in (turn.final, call)),
            )


@ANSWER_RULES.rule(
    "warning",
    "model",
    fix="Have the app check for a refusal before it reads the text.",
    fixes=dict.fromkeys(OPENAI_PROTOCOLS, "Have the app read refusals, which are not in output_text or content."),
)
def answer_refused(subject: Subject) -> Iterator[Hit]:
    """The model refused, or a content filter stopped the answer.

    A refusal is a part of its own with status `completed`, so an app that reads only the text gets an empty string.
    """
    call, answer = subject.call, subject.response
    if answer.finish == "content_filter":
        name = "content_filter" if response_adapter(call).vendor == OPENAI else "content filter"
        message = f"A {name} {'blocked the prompt' if answer.finish_path else 'stopped the answer'}: {_ending(call)}."
        fix = f"Have the app check {_finish_field(call)}, and review the filter's settings."
        yield Hit(message, (how_it_finished(call),), cause="filter", party="server", fix=fix)
    elif part := next((part for item in answer.items for part in item.parts if part.kind == "refusal"), None):
        evidence = in_answer(call, part.path, quoted(part.text))
        yield Hit(f"The model answered with a refusal, in {part.path}.", (evidence,))


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Send these fields, with the types that the protocol's schema gives them.",
    explains=("output-unfit-to-replay",),
)
def answer_field_missing(subject: Subject) -> Iterator[Hit]:
    """The answer lacks a field that clients rely on, or has it with another type.

    Clients that validate, such as those in Go, Rust and Java, refuse the whole answer. It is an error for the fields
    that hold the text or a call's `arguments`, on which any client fails. The SDKs leave a part out of `output_text`
    unless that is its type.
    """
    answer = subject.response
    faults = [fault for fault in answer.schema_violations if not (fault[0] == "output" and answer.rebuilt)]
    if faults:
        vital = [fault for fault in faults if _is_vital(*fault)]
        path, kind = (vital or faults)[0]
        others = listed(dict.fromkeys(other for other, _ in faults if other != path), most=4)
        yield Hit(
            f"{path} is missing from the answer, or is not {kind}."
            + (f" The same goes for {others}." if others else ""),
            (in_answer(subject.call, path, ABSENT),),
            cause=path.rpartition(".")[2],
            severity="error" if vital else None,
        )


def _is_vital(path: str, wanted: str) -> bool:
    if path.endswith("message.content"):  # some providers give Chat a list of parts, which their own clients read
        return False
    return path.endswith(_VITAL_FIELDS) or wanted.startswith(_VITAL_TYPES)
