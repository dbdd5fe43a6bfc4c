"""The arithmetic of one call's tokens."""

from collections.abc import Iterable, Iterator, Sequence

from tapdiff.analysis.check.rules.registry import ANSWER_RULES
from tapdiff.analysis.check.subject import Subject, by_a_program
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.tap.exchange import SERVED_HEADER, header
from tapdiff.tap.model import Item, Part, Usage
from tapdiff.tap.protocols.fieldmap import TITLES, USAGE_PATHS

# On Chat these leave reasoning out of the completion tokens, and may not say how much there was.
_COUNT_REASONING_APART = ("gemini", "grok")
_MOST_CHARACTERS_A_TOKEN = 20  # prose has about four
_FEW_CHARACTERS_A_TOKEN = 3
_TOKENS_AROUND_A_MESSAGE = 8
_SHORT_PROMPT = 400  # characters; in a longer one, an attachment hides in the error of the estimate
_UNSEEN_TOKENS = 256  # for a message's frame, and reasoning that OpenAI rounds down
_FEW_WORDS = 200
_SIZEABLE_IMAGE = 5000  # bytes


def _name(usage: Usage, count: str) -> str:
    return USAGE_PATHS[usage.names][count].rpartition(".")[2]


def _counts(subject: Subject, usage: Usage, *counts: str) -> tuple[Evidence, ...]:
    paths = USAGE_PATHS[usage.names]
    return tuple(in_answer(subject.call, f"usage.{paths[count]}", getattr(usage, count)) for count in counts)


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Report usage with every answer. A gateway that streams from Chat must ask for stream_options.include_usage.",
)
def usage_missing(subject: Subject) -> Iterator[Hit]:
    """A finished answer has no `usage`, or lacks one of its counts.

    Cost tracking sees nothing, and agents cannot tell how full their context is. A Chat stream has usage only with
    `stream_options.include_usage`, so without that it is a note.
    """
    call, usage = subject.call, subject.response.usage
    wanted = (
        "prompt_tokens and completion_tokens" if subject.response.shape == "chat" else "input_tokens and output_tokens"
    )
    if usage:
        if lacking := next((count for count in ("input", "output", "total") if getattr(usage, count) is None), None):
            path = f"usage.{_name(usage, lacking)}"
            yield Hit(f"{path} is missing.", (in_answer(call, path),), cause="count")
        elif usage.names == "responses" and None in (usage.cached, usage.reasoning):
            path = f"usage.{USAGE_PATHS['responses']['cached' if usage.cached is None else 'reasoning']}"
            yield Hit(f"{path} is missing, which strictly typed clients refuse.", (in_answer(call, path),), "details")
    elif header(call.response_headers, SERVED_HEADER):
        return  # `serve` invents no counts for an answer that was recorded without them
    elif not call.stream:
        yield Hit(f"The answer has no usage that gives {wanted} as numbers.", (in_answer(call, "usage"),))
    elif subject.response.shape == "responses":
        yield Hit(
            f"response.{subject.response.wire_finish} has no usage that gives {wanted} as numbers.",
            (in_answer(call, "usage"),),
        )
    elif not subject.value("stream_options.include_usage"):
        path = "stream_options.include_usage"
        if call.request:
            message = f"The stream has no usage, as the request does not set {path}."
            yield Hit(message, (in_request(call, path),), "unasked", "note", "app", f"Set {path} to true.")
    elif call.ending not in ("client-closed", "interrupted") and not call.gaps:
        message = "The stream has no usage chunk, although stream_options.include_usage is true."
        yield Hit(message, (in_answer(call, "usage"),))


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Pass on the upstream's real counts, or leave usage out.",
    explains=("usage-lost", "usage-sums-wrong", "output-not-counted", "input-not-counted"),
)
def usage_zero(subject: Subject) -> Iterator[Hit]:
    """`usage` counts no tokens, although there was a prompt or an answer.

    A gateway that has no counts often fills in zeros, which then pass for a free call. A program that only goes on to
    its next tool call runs no model, and costs nothing.
    """
    answer, usage = subject.response, subject.response.usage
    if not usage or (usage.input != 0 and usage.output != 0):
        return
    wrote = any((item.text or item.arguments) and not by_a_program(item) for item in answer.items)
    zeros = ["input"] * (usage.input == 0 and not usage.cached) + ["output"] * (usage.output == 0 and wrote)
    if zeros and (wrote or answer.finish == "stop"):
        names = " and ".join(_name(usage, count) for count in zeros)
        yield Hit(f"usage gives zero for a real call: 0 {names}.", _counts(subject, usage, *zeros))


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Count cached tokens within the input, reasoning within the output, and make the total their sum.",
)
def usage_sums_wrong(subject: Subject) -> Iterator[Hit]:
    """The counts in `usage` contradict each other.

    The total is input plus output, cached tokens are part of the input, and reasoning is part of the output. On Chat,
    xAI and Gemini count reasoning apart, and that is accepted, and a sum that such a habit could explain is a
    warning. On Responses it is a fault.
    """
    usage = subject.response.usage
    if not usage or usage.input is None or usage.output is None:
        return
    chat, surplus = subject.response.shape == "chat", (usage.total or 0) - usage.input - usage.output
    counts_apart = chat and any(name in (subject.call.model or "").lower() for name in _COUNT_REASONING_APART)
    apart = counts_apart or (chat and surplus == usage.reasoning != 0)
    if negative := next((count for count in USAGE_PATHS["chat"] if (getattr(usage, count) or 0) < 0), None):
        yield Hit(f"usage has a negative {_name(usage, negative)}.", _counts(subject, usage, negative), "negative")
    elif usage.total is not None and surplus and not (apart and surplus > 0):
        yield Hit(
            f"usage.total_tokens is {usage.total:,}, but {_name(usage, 'input')} {usage.input:,} and "
            f"{_name(usage, 'output')} {usage.output:,} make {usage.input + usage.output:,}."
            + (" The difference is reasoning_tokens, which belong in the output." * (surplus == usage.reasoning)),
            _counts(subject, usage, "input", "output", "total"),
            cause="total",
            severity="warning" if chat and surplus > 0 and usage.reasoning is None else None,
        )
    elif (usage.cached or 0) > usage.input:
        yield _part_exceeds_whole(subject, usage, "cached", "input", slight=counts_apart)
    elif (usage.reasoning or 0) > usage.output and not apart:
        yield _part_exceeds_whole(subject, usage, "reasoning", "output", slight=chat)


def _part_exceeds_whole(subject: Subject, usage: Usage, part: str, whole: str, slight: bool) -> Hit:
    return Hit(
        f"In usage, {_name(usage, part)} is {getattr(usage, part):,}, more than the {getattr(usage, whole):,} "
        f"{_name(usage, whole)} that it is part of.",
        _counts(subject, usage, part, whole),
        cause=part,
        severity="warning" if slight else None,
    )


@ANSWER_RULES.rule("error", "server", fix="Rename the counts when translating between the protocols.")
def usage_in_other_names(subject: Subject) -> Iterator[Hit]:
    """`usage` has the other protocol's field names, such as `prompt_tokens` on Responses.

    The SDKs then give None for the counts that the app reads.
    """
    usage, shape = subject.response.usage, subject.response.shape
    if usage and usage.names != shape and shape in ("chat", "responses"):
        wanted = USAGE_PATHS[shape]
        yield Hit(
            f"usage has {TITLES[usage.names]}'s {_name(usage, 'input')} and {_name(usage, 'output')}, in place of "
            f"{wanted['input']} and {wanted['output']}.",
            _counts(subject, usage, "input", "output"),
        )


def _characters(items: Iterable[Item]) -> int:
    return sum(
        [len(part.text) for item in items if item.kind != "reasoning" for part in item.parts if part.kind == "text"]
    )


def _costs_tokens(part: Part) -> bool:
    if part.kind == "image":
        return part.size is None or part.size > _SIZEABLE_IMAGE
    return part.media_type == "application/pdf" or (part.name or part.reference or "").endswith(".pdf")


def _words(items: Iterable[Item]) -> int:
    return sum([len(item.text.split()) for item in items if item.kind != "reasoning"])


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Check that this server and model read such input, and that the context size is large enough. Otherwise send "
    "the file's text.",
)
def input_not_counted(subject: Subject) -> Iterator[Hit]:
    """The input tokens are too few for what was sent, so the model did not get all of it.

    Some servers accept a PDF or an image and drop it. Others cut a prompt down to their context size in silence, or
    leave out `instructions` or `tools`.
    """
    usage, items = subject.response.usage, subject.first_sent
    if not (usage and usage.input):
        return
    if subject.turn and subject.turn.chained:
        if (earlier := _carried_over(subject.turn)) and earlier <= usage.input and subject.parent:
            yield from _attachment_ignored(subject, usage, usage.input - earlier, (*subject.parent.output, *items))
        return
    tokens, name = usage.input + (usage.cached or 0) + (usage.cache_write or 0), _name(usage, "input")
    characters = _characters(items)
    # Deferred tools, and those that may not be called, need not reach the model.
    offered = subject.request.tools if subject.value("tool_choice") != "none" else ()
    described = [
        t.description for t in offered if t.description and t.kind == "function" and not (t.extra or t.namespace)
    ]
    if sum(map(len, described)) > tokens * 8 and sum(len(text.split()) for text in described) > max(
        tokens * 2, _FEW_WORDS
    ):
        message = (
            f"{name} is {usage.input:,}, too few for the descriptions in tools: the server seems to have dropped them."
        )
        yield Hit(message, _counts(subject, usage, "input"), cause="tools")
        return
    if (
        characters > tokens * 8
        and (words := _words(items)) > max(tokens * 2, _FEW_WORDS)
        and not subject.value("truncation")
    ):
        message = (
            f"The prompt has {words:,} words, but {name} is {usage.input:,}: the server seems to have truncated it, "
            "or dropped its system prompt or instructions."
        )
        yield Hit(message, _counts(subject, usage, "input"), cause="text")
    else:
        yield from _attachment_ignored(subject, usage, tokens, items)


def _carried_over(turn: Turn) -> int | None:
    """The input tokens of the turn before, where all of them must count again. Reasoning and hosted tools may not."""
    parent = turn.parent
    if not (parent and parent.response.usage and parent.call.request and turn.call.request):
        return None
    same = parent.call.request.tools == turn.call.request.tools and parent.system == turn.system
    same = same and parent.call.model == turn.call.model
    plain = all(item.kind == "message" for item in (*parent.sent, *parent.output))
    trimmed = turn.call.value("truncation") == "auto" or turn.call.value("context_management")
    return parent.response.usage.input if same and plain and not trimmed else None


def _attachment_ignored(subject: Subject, usage: Usage, tokens: int, items: Sequence[Item]) -> Iterator[Hit]:
    characters = _characters(items)
    as_text = characters / _FEW_CHARACTERS_A_TOKEN + _TOKENS_AROUND_A_MESSAGE * len(items)
    if characters >= _SHORT_PROMPT or tokens > as_text:
        return
    parts = (part for item in items for part in item.parts if part.kind in ("image", "file"))
    if part := next(filter(_costs_tokens, parts), None):
        yield Hit(
            f"{_name(usage, 'input')} is {usage.input:,}, about what the text alone takes, so the server seems to have "
            f"ignored the {part.wire_type}{f' {part.name}' if part.name else ''}.",
            (in_request(subject.asker, part.path, part.name or part.wire_type), *_counts(subject, usage, "input")),
            cause=part.kind,
        )


@ANSWER_RULES.rule("warning", "server", fix="Count the whole answer. From a running count, take the last value.")
def output_not_counted(subject: Subject) -> Iterator[Hit]:
    """The output tokens are far too few for the answer's text, or none are counted for its reasoning.

    A gateway took the count from the start of the upstream's stream or from one chunk, or fills in
    `reasoning_tokens: 0`. A summary does not count, as OpenAI may round short reasoning down to 0.
    """
    usage, items = subject.response.usage, subject.response.items
    if usage and usage.reasoning == 0 and any(item.kind == "reasoning" and item.text.strip() for item in items):
        message = "The answer holds the model's reasoning, but reasoning_tokens is 0."
        yield Hit(message, _counts(subject, usage, "reasoning"), cause="reasoning")
    if not (usage and usage.output) or _characters(items) <= usage.output * _MOST_CHARACTERS_A_TOKEN:
        return
    if (words := _words(items)) > max(usage.output * 4, 20):
        message = f"The answer has {words:,} words, but usage.{_name(usage, 'output')} is {usage.output:,}."
        yield Hit(message, _counts(subject, usage, "output"))


@ANSWER_RULES.rule("warning", "server", fix="Look for a tool or reasoning parser, or a gateway, that drops output.")
def output_lost(subject: Subject) -> Iterator[Hit]:
    """The output tokens, less the reasoning, are many more than the answer has bytes.

    The model wrote more than arrived, or the count is wrong. Without `reasoning_tokens`, hidden reasoning could
    explain it, and nothing is said.
    """
    answer, usage = subject.response, subject.response.usage
    if not (usage and usage.output and usage.reasoning is not None) or "prediction" in subject.settings:
        return
    written = usage.output - usage.reasoning
    plain = (item.kind == "message" and not item.extra and len(item.parts) == 1 and item.text for item in answer.items)
    if written > _UNSEEN_TOKENS and answer.finish == "stop" and answer.items and all(plain):
        size = sum([len(part.text.encode()) for item in answer.items for part in item.parts])
        if written > size * 2 + _UNSEEN_TOKENS:
            message = f"{_name(usage, 'output')} counts {written:,} tokens of text, but only {size:,} bytes arrived."
            yield Hit(message, _counts(subject, usage, "output"))
