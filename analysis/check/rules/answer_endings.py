"""How an answer ended, and whether the response says so truthfully."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CALL_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.check.working_routes import host_record
from tapdiff.analysis.findings.evidence import how_it_finished, in_answer, of_setting, of_usage
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.formatting import quoted, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import count_field, finish_clause, finish_field, last_key, title_of
from tapdiff.tap.model import NORMAL_FINISHES, Call, Response, Stream, Usage
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import OPENAI, Adapter, Feature
from tapdiff.tap.protocols.registry import response_adapter

_SENTENCE_ENDS = tuple(".!?。！？`")  # noqa: RUF001
# An answer is cut far below its limit if it has less than this share of it, and lacks more than this many tokens,
# which a server may spend unseen on a template or on a call that it dropped.
_EARLY_CUT_SHARE = 0.5
_UNSEEN_TOKENS = 32
_END_OF_TURN_TOKENS = 8  # Claude counts a few for an answer with no content
_PREPARATORY_ITEMS = ("mcp_list_tools", "web_search_call")  # they lead to an answer, and are none


def has_content(answer: Response) -> bool:
    """Return whether the answer has anything for the app to use: text, a refusal, media or a tool call."""
    for item in answer.items:
        if item.kind == "message":
            if any(part.text.strip() or part.kind != "text" for part in item.parts) or item.images:
                return True
        elif item.kind != "reasoning" and item.wire_type not in _PREPARATORY_ITEMS:
            return True
    return False


@ANSWER_RULES.rule(
    "error",
    "server",
    title="A truncated answer is reported as complete",
    fix="Have the server give the token limit as the finish reason. Until then, have the app compare the "
    "output tokens with its limit.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Have the server report status incomplete with the reason max_output_tokens, or finish_reason length. Until "
        "then, have the app compare the output tokens with its limit.",
    ),
    root_cause=True,
    explains=("tool-arguments-not-json", "tool-choice-ignored"),
)
def cut_off_reported_complete(subject: Subject) -> Iterator[Hit]:
    """An answer was cut off, but its status says that it is complete.

    The signs are that its output tokens equal the limit, or that it has `incomplete_details` or an incomplete item. An
    answer that ends with valid JSON or a full sentence may have ended exactly at the limit by chance. That is only a
    warning, and is not reported if the same server marks other truncated answers correctly.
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
            Message(
                "The answer "
                + ("may have been" if may_be_whole else "was")
                + " cut off: {} equals {}, {:,}. Yet {}, not {}.",
                count_field(usage, "output"),
                WirePath(limit.path),
                usage.output,
                finish_clause(call),
                Name(response_adapter(call).wire_finishes["length"]),
            ),
            (of_setting(subject.request_call, limit), of_usage(call, "output"), how_it_finished(call)),
            severity="warning" if may_be_whole else None,
        )
    elif reason := identifier(answer.incomplete_reason):
        evidence = (in_answer(call, "incomplete_details.reason", Name(reason)), how_it_finished(call))
        message = Message("incomplete_details gives the reason {}, yet {}.", Name(reason), finish_clause(call))
        yield Hit(message, evidence)
    elif answer.items and (item := answer.items[-1]).status == "incomplete" and item.kind in ("message", "tool_call"):
        evidence = (in_answer(call, f"{item.path}.status", Name(item.status)), how_it_finished(call))
        message = Message("{} is incomplete, yet the response's {}.", WirePath(item.path), finish_clause(call))
        yield Hit(message, evidence)


def _ends_cleanly(answer: Response) -> bool:
    """Return whether the last item is whole JSON, or ends a sentence."""
    last = (answer.items[-1].arguments or answer.items[-1].text).rstrip() if answer.items else ""
    return last.endswith(_SENTENCE_ENDS) or wire.parse(last) is not wire.NOT_JSON


@ANSWER_RULES.rule(
    "warning",
    "app",
    title="The answer was cut off",
    fix="Raise the output limit or lower the reasoning effort, as reasoning counts towards the limit. Have the app "
    "check how the answer ended.",
)
def answer_cut_off(subject: Subject) -> Iterator[Hit]:
    """The answer stopped early, most often at the token limit, and the response says so.

    The HTTP status is 200, so the app notices only if it checks the finish reason. A reasoning model can spend the
    whole limit before it writes a word. If the cut is far below the request's limit, or has no reason, the server is at
    fault.
    """
    call, answer, limit = subject.call, subject.response, subject.settings.get("output_limit")
    if answer.finish not in ("length", "incomplete") or answer.incomplete_reason == "steered":
        return
    if answer.finish == "incomplete" and answer.wire_finish != "incomplete":
        yield _stopped_early(call)
        return
    at_limit, early_tokens = Message(), None
    if limit and answer.finish == "length":
        tokens = wire.integer(limit.value)
        the_limit = Message("{} {}", WirePath(limit.path), limit.json[:20] if tokens is None else tokens)
        at_limit = Message(" at {}", the_limit)
        if early_tokens := _tokens_if_far_below(answer.usage, tokens):
            at_limit = Message(" after {:,} tokens, far below {}", early_tokens, the_limit)
    reason, details = identifier(answer.incomplete_reason), Message()
    if reason:
        details = Message(", with the reason {}", Name(reason))
    elif answer.wire_finish == "incomplete":
        details = Message(", and incomplete_details gives no reason")
    message = Message("The answer was cut off{}: {}{}.", at_limit, finish_clause(call), details)
    is_empty = not has_content(answer)
    hit = Hit(
        sentences(message, _why_empty(answer.usage)) if is_empty else message,
        (*([of_setting(subject.request_call, limit)] if limit else []), how_it_finished(call)),
        cause="empty" if is_empty else answer.finish,
        party="server" if answer.finish == "incomplete" and not reason else None,
    )
    if early_tokens:
        fix = Message("Look for a lower limit in the server or gateway, or a context window that is full.")
        hit = replace(hit, cause="early", party="server", fix=fix)
    yield hit


def _why_empty(usage: Usage | None) -> Message:
    if usage and usage.reasoning:
        return Message("{} took {:,}, and the output text is empty.", count_field(usage, "reasoning"), usage.reasoning)
    return Message("The output text is empty.")


def _stopped_early(call: Call) -> Hit:
    """Return the hit for an answer that gives a reason of its own, such as a tool call that could not be parsed."""
    reason, evidence = identifier(call.response.wire_finish) or "", (how_it_finished(call),)
    if reason in response_adapter(call).pauses:
        message = Message("The answer is paused: {}.", finish_clause(call))
        fix = Message("Have the app send the answer back as it is, so that the model continues it.")
        return Hit(message, evidence, cause="paused", severity="note", fix=fix)
    empty = "" if has_content(call.response) else ", and is empty"
    message = Message("The answer stopped early" + empty + ": {}.", finish_clause(call))
    fix = Message("Have the app check how the answer ended, and retry or report one that stopped early.")
    return Hit(message, evidence, cause=reason, party="model", fix=fix)


def _tokens_if_far_below(usage: Usage | None, limit: int | None) -> int | None:
    if not (usage and limit):
        return None
    # The total also holds the reasoning that some providers count apart.
    tokens = max(usage.output or 0, (usage.total or 0) - (usage.input or 0))
    return tokens if tokens < min(limit * _EARLY_CUT_SHARE, limit - _UNSEEN_TOKENS) else None


@CALL_RULES.rule(
    "warning",
    "server",
    title="The response does not say how it ended",
    fix="Have the server end each response with a status or finish reason that the API defines.",
)
def answer_unfinished(subject: Subject) -> Iterator[Hit]:
    """A response does not say how it ended, or is still `in_progress` although it is not a background response.

    The app cannot tell a complete answer from one that was cut off. A `finish_reason` that OpenAI does not define, such
    as `end_turn`, is refused by typed clients and missed by agents that wait for `tool_calls`.
    """
    call, answer = subject.call, subject.response
    if not (call.generates and call.answered):
        return
    api = response_adapter(call)
    if call.stream and not _was_closed(call.stream, api):
        return  # it is truncated, and the stream rules report that
    if answer.finish is None and (answer.items or call.stream):
        name = finish_field(call)
        unknown = (
            Message(": the API has no {} {}", name, Name(answer.wire_finish)) if identifier(answer.wire_finish) else ""
        )
        message = Message("The answer has no valid {}, so it may have been cut off{}.", name, unknown)
        yield Hit(message, (how_it_finished(call),), cause="absent")
    elif answer.finish == "pending" and call.request and not subject.value("background"):
        message = Message("The request does not set background, yet the response's {}.", finish_clause(call))
        yield Hit(message, (how_it_finished(call),), cause="pending", severity="error" if not answer.items else None)
    elif answer.wire_finish and answer.finish != "failed" and answer.wire_finish not in api.finish_values:
        message = Message("{}, a value that {} does not have.", finish_clause(call), title_of(api))
        yield Hit(message, (how_it_finished(call),), cause="unknown")


def _was_closed(stream: Stream, api: Adapter) -> bool:
    if api.has(Feature.DONE_MARKER):
        return stream.steps[-1].kind == "done"
    return any(step.kind == "end" for step in stream.steps)


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A completed response has an unfinished item",
    fix="Give each finished item the status completed.",
    protocols=("responses",),
)
def item_unfinished(subject: Subject) -> Iterator[Hit]:
    """A completed response holds a message or function call whose own `status` is still `in_progress`.

    Clients that go by the item's status wait for it, or never run the tool.
    """
    answer = subject.response
    for item in answer.items if answer.finish in NORMAL_FINISHES and not answer.rebuilt else ():
        if item.status == "in_progress" and item.wire_type in ("message", "function_call") and not item.caller_id:
            evidence = (
                in_answer(subject.call, f"{item.path}.status", Name(item.status)),
                how_it_finished(subject.call),
            )
            message = Message(
                "The {} in {} is in_progress, yet the response is completed.", Name(item.wire_type), WirePath(item.path)
            )
            yield Hit(message, evidence)
            return


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A tool that the server runs failed",
    fix="Have the app check each hosted tool's result. For MCP, read that server's log.",
)
def hosted_tool_failed(subject: Subject) -> Iterator[Hit]:
    """A tool that the server runs, such as an MCP call or a web search, failed inside a completed response.

    The model answers without the tool's result. Only the tool's own output item shows the failure.
    """
    for item in subject.response.items_of("hosted"):
        if (error := wire.fields_of(item.extra).get("error")) or item.status == "failed":
            field, value = ("error", wire.text_or_json(error)) if error else ("status", Name(item.status))
            path = item.path_of(field)
            yield Hit(
                Message(
                    "The {} in {} failed, as its {} shows. The model answered without its result.",
                    Name(item.wire_type),
                    WirePath(item.path),
                    last_key(path),
                ),
                (in_answer(subject.call, path, value),),
                cause=item.wire_type or "",
            )
            return


@ANSWER_RULES.rule(
    "warning",
    "model",
    title="The answer is empty",
    fix="Have the app handle an empty answer. If tokens were counted, look for a gateway or parser that lost the text.",
    symptom_of=(Stage.CONTENT,),
)
def answer_empty(subject: Subject) -> Iterator[Hit]:
    """The answer is reported as complete, but has no text, refusal or tool call.

    Models sometimes have nothing to add after a tool result, so this is a warning. It is an error if there is no output
    at all although output tokens were counted, or if the JSON that the request asked for came as reasoning.
    """
    call, answer = subject.call, subject.response
    if answer.finish not in ("stop", None) or has_content(answer):
        return
    api, usage = response_adapter(call), answer.usage
    if api.has(Feature.TOOL_CALL_FINISH) and answer.wire_finish == api.wire_finishes["tool_calls"]:
        return
    has_choices = api.has(Feature.CHOICES)
    path = api.paths.text if has_choices and answer.items else api.paths.answers
    evidence = (in_answer(call, path, Message("(empty)")),)
    has_reasoning = bool(answer.items_of("reasoning"))
    if has_reasoning and "output_format" in subject.settings and type(wire.parse(answer.items[0].text)) is dict:
        yield Hit(
            Message(
                "The answer is empty: {} has no text, and the JSON that the request asked for is in {}.",
                WirePath(path),
                WirePath(answer.items[0].path),
            ),
            evidence,
            cause="misfiled",
            severity="error",
            party="server",
            fix=Message("Start the server with this model's reasoning parser, or turn its reasoning off."),
        )
        return
    written = (usage.output or 0) - (usage.reasoning or 0) if usage else 0
    is_lost = written > (0 if api.vendor == OPENAI else _END_OF_TURN_TOKENS)
    holds = "only reasoning, and no text or tool call" if has_reasoning else "no text or tool call"
    finish = Message(", although {}", finish_clause(call)) if answer.wire_finish else ""
    tokens = Message(" and {} is {:,}", count_field(usage, "output"), usage.output) if usage and usage.output else ""
    yield Hit(
        Message("The answer is empty: {} has " + holds + "{}{}.", WirePath(path), finish, tokens),
        evidence,
        severity="error" if not answer.items and (is_lost or has_choices) else None,
        party=None if answer.items else "server",
    )


@ANSWER_RULES.rule(
    "warning",
    "model",
    title="The answer was refused or filtered",
    fix="Have the app check for a refusal before it reads the text.",
    fixes=dict.fromkeys(OPENAI_PROTOCOLS, "Have the app read refusals, which are not in output_text or content."),
)
def answer_refused(subject: Subject) -> Iterator[Hit]:
    """The model refused, or a content filter stopped the answer.

    A refusal is a separate content part in a response with status `completed`, so an app that reads only the text gets
    an empty string.
    """
    call, answer = subject.call, subject.response
    if answer.finish == "content_filter":
        name = "content_filter" if response_adapter(call).vendor == OPENAI else "content filter"
        action = "blocked the prompt" if answer.finish_path else "stopped the answer"
        message = Message("A " + name + " " + action + ": {}.", finish_clause(call))
        fix = Message("Have the app check {}, and review the filter's settings.", finish_field(call))
        yield Hit(message, (how_it_finished(call),), cause="filter", party="server", fix=fix)
    elif part := next((part for item in answer.items for part in item.parts if part.kind == "refusal"), None):
        evidence = in_answer(call, part.path, quoted(part.text))
        yield Hit(Message("The model answered with a refusal, in {}.", WirePath(part.path)), (evidence,))
