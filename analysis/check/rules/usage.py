"""The arithmetic of one call's tokens."""

from collections.abc import Iterator, Sequence

from tapdiff.analysis.check.rules.chat_streams import read_to_end
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_answer, in_request, of_usage
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import joined, quoted, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import count_field, last_key, terms_of, title_of
from tapdiff.analysis.metrics.token_estimates import TextSize, high_estimate, item_texts, may_be_too_few
from tapdiff.tap.exchange import SERVED_HEADER, header
from tapdiff.tap.model import Item, Part, Usage
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.fields import INCLUDE_USAGE
from tapdiff.tap.protocols.registry import adapter, request_adapter, response_adapter

_RULES = ANSWER_RULES.at(Stage.USAGE)

# On Chat these leave reasoning out of the completion tokens, and may not say how much there was.
_COUNT_REASONING_APART = ("gemini", "grok")
_SHORT_PROMPT = 400  # characters; in a longer one, an attachment hides in the error of the estimate
_UNSEEN_TOKENS = 256  # for a message's frame, and reasoning that OpenAI rounds down
_FEW_PROMPT_WORDS = 200  # servers that cut a prompt keep more than this
_FEW_ANSWER_WORDS = 20  # too few to hold a count against
_FAR_TOO_FEW = 2  # a wrong output count is a first chunk's, so it misses the lowest estimate by at least this factor
_SIZEABLE_IMAGE = 5000  # bytes; a smaller one may cost only a few tokens


def _field(protocol: Adapter, count: str) -> Name:
    return last_key(protocol.usage_path(count))


def _counts(subject: Subject, *counts: str) -> tuple[Evidence, ...]:
    return tuple(of_usage(subject.call, count) for count in counts)


@_RULES.rule(
    "warning",
    "server",
    title="Token usage is missing",
    fix="Report usage with every answer.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Report usage with every answer. A gateway that streams from Chat must ask for stream_options.include_usage.",
    ),
)
def usage_missing(subject: Subject) -> Iterator[Hit]:
    """A finished answer has no `usage`, or lacks one of its counts.

    Cost tracking sees nothing, and agents cannot tell how full their context is. A Chat stream has usage only with
    `stream_options.include_usage`, so without that it is a note.
    """
    call, usage, protocol = subject.call, subject.response.usage, response_adapter(subject.call)
    if usage:
        yield from _count_missing(subject, usage)
    elif header(call.response_headers, SERVED_HEADER):
        return  # `serve` invents no counts for an answer that was recorded without them
    elif not (call.stream and protocol.has(Feature.USAGE_ON_REQUEST)):
        end = next((step.type for step in call.stream.steps if step.kind == "end"), None) if call.stream else None
        holder, path = Name(end) if end else Message("The response"), WirePath(protocol.paths.usage)
        message = Message(
            "{} has no {} that gives {} and {} as numbers.",
            holder,
            path,
            _field(protocol, "input"),
            _field(protocol, "output"),
        )
        yield Hit(message, (in_answer(call, path),))
    elif not subject.value(INCLUDE_USAGE):
        if call.request:
            yield Hit(
                Message("The stream has no usage, because the request does not set stream_options.include_usage."),
                (in_request(call, INCLUDE_USAGE),),
                cause="unasked",
                severity="note",
                party="app",
                fix=Message("Set stream_options.include_usage to true."),
            )
    elif read_to_end(call):
        message = Message("The stream has no usage chunk, although stream_options.include_usage is true.")
        yield Hit(message, (in_answer(call, "usage"),))


def _count_missing(subject: Subject, usage: Usage) -> Iterator[Hit]:
    protocol = adapter(usage.names)
    details = ("cached", "reasoning") if protocol.has(Feature.STRICT_USAGE) else ()
    for count in ("input", "output", "total", *details):
        if getattr(usage, count) is None and count in protocol.usage_fields:
            path = protocol.usage_path(count)
            why = " Strictly typed clients refuse a response without it." if count in details else ""
            message = Message("{} is missing." + why, WirePath(path))
            yield Hit(message, (in_answer(subject.call, path),), cause="details" if count in details else "count")
            return


@_RULES.rule(
    "warning",
    "server",
    title="Token usage is reported as zero",
    fix="Pass on the upstream's real counts, or leave usage out.",
    root_cause=True,
    explains=("usage-lost",),
)
def usage_zero(subject: Subject) -> Iterator[Hit]:
    """`usage` counts no tokens, although there was a prompt or an answer.

    A gateway that has no counts often fills in zeros, and the call then looks free. In programmatic tool calling, a
    response that only makes the program's next tool call is not reported, because no model ran.
    """
    answer, usage = subject.response, subject.response.usage
    if not usage or (usage.input != 0 and usage.output != 0):
        return
    wrote = any((item.text or item.arguments) and not item.caller_id for item in answer.items)
    zeros = ["input"] if usage.input == 0 and not usage.cached else []
    zeros += ["output"] if usage.output == 0 and wrote else []
    if zeros and (wrote or answer.finish == "stop"):
        fields = joined(" and ", [count_field(usage, count) for count in zeros])
        yield Hit(
            Message("usage gives 0 {}, but a call that ran a model cannot count zero.", fields),
            _counts(subject, *zeros),
        )


@_RULES.rule(
    "error",
    "server",
    title="The token counts do not add up",
    fix="Count cached tokens within the input, reasoning within the output, and make the total their sum.",
    symptom_of=(Stage.USAGE,),
)
def usage_sums_wrong(subject: Subject) -> Iterator[Hit]:
    """The counts in `usage` contradict each other.

    The total should be input plus output, cached tokens are part of the input, and reasoning is part of the output. On
    Chat, xAI and Gemini count reasoning separately from the output. That is not reported for their models. A total that
    is off by exactly the reasoning is a warning for other models. On Responses it is always an error.
    """
    usage = subject.response.usage
    if not usage or usage.input is None or usage.output is None:
        return
    surplus = 0 if usage.total is None else usage.total - usage.input - usage.output
    parts_fit = 0 <= (usage.cached or 0) <= usage.input and 0 <= (usage.reasoning or 0) <= usage.output
    if parts_fit and not surplus and (usage.cache_write or 0) >= 0:
        return
    api = response_adapter(subject.call)
    lenient = not (api.has(Feature.STRICT_USAGE) or api.usage_addends)
    known_apart = lenient and any(name in (subject.call.model or "").lower() for name in _COUNT_REASONING_APART)
    apart = known_apart or (lenient and surplus == usage.reasoning != 0)
    if negative := next((name for name in adapter(usage.names).usage_fields if (getattr(usage, name) or 0) < 0), None):
        yield Hit(
            Message("usage has a negative {}.", count_field(usage, negative)), _counts(subject, negative), "negative"
        )
    elif surplus and not (apart and surplus > 0):
        message = Message(
            "{} is {:,}, but {} {:,} and {} {:,} add up to {:,}.",
            WirePath(adapter(usage.names).usage_path("total")),
            usage.total,
            count_field(usage, "input"),
            usage.input,
            count_field(usage, "output"),
            usage.output,
            usage.input + usage.output,
        )
        if surplus == usage.reasoning:
            message = Message(
                "{} The difference equals {}, which belong in the output count.",
                message,
                count_field(usage, "reasoning"),
            )
        yield Hit(
            message,
            _counts(subject, "input", "output", "total"),
            cause="total",
            severity="warning" if lenient and surplus > 0 and usage.reasoning is None else None,
        )
    elif (usage.cached or 0) > usage.input:
        yield _part_exceeds_whole(subject, usage, "cached", "input", minor=known_apart)
    elif (usage.reasoning or 0) > usage.output and not apart:
        yield _part_exceeds_whole(subject, usage, "reasoning", "output", minor=lenient)


def _part_exceeds_whole(subject: Subject, usage: Usage, part: str, whole: str, *, minor: bool) -> Hit:
    return Hit(
        Message(
            "In usage, {} is {:,}, more than the {:,} {} that it is part of.",
            count_field(usage, part),
            getattr(usage, part),
            getattr(usage, whole),
            count_field(usage, whole),
        ),
        _counts(subject, part, whole),
        cause=part,
        severity="warning" if minor else None,
    )


@_RULES.rule(
    "error",
    "server",
    title="Usage has another API's field names",
    fix="Rename the counts when translating between the protocols.",
)
def usage_in_other_names(subject: Subject) -> Iterator[Hit]:
    """`usage` has the other protocol's field names, such as `prompt_tokens` on Responses.

    The SDKs then give None for the counts that the app reads.
    """
    usage, protocol = subject.response.usage, response_adapter(subject.call)
    if usage and usage.names != protocol.name:
        yield Hit(
            Message(
                "usage has {}'s {} and {}, in place of {} and {}.",
                title_of(adapter(usage.names)),
                count_field(usage, "input"),
                count_field(usage, "output"),
                _field(protocol, "input"),
                _field(protocol, "output"),
            ),
            _counts(subject, "input", "output"),
        )


def _uncounted_words(texts: list[str], tokens: int, least: int) -> int | None:
    """Return the words in `texts`, if they are more than `least` and more than `tokens` can hold."""
    if not may_be_too_few(tokens, sum(map(len, texts))):
        return None
    size = TextSize.of(texts)
    return size.words if size.words > least and tokens < size.fewest_tokens else None


def _costs_tokens(part: Part) -> bool:
    if part.kind == "image":
        return part.size is None or part.size > _SIZEABLE_IMAGE
    return part.media_type == "application/pdf" or (part.name or part.reference or "").endswith(".pdf")


@_RULES.rule(
    "warning",
    "server",
    title="Part of the input seems to be dropped",
    fix="Check that this server and model read such input, and that the context size is large enough. Otherwise send "
    "the file's text.",
    symptom_of=(Stage.USAGE,),
)
def input_not_counted(subject: Subject) -> Iterator[Hit]:
    """The input tokens are too few for what was sent, so the model did not get all of it.

    Some servers accept a PDF or an image and drop it. Others cut a prompt down to their context size without an error,
    or leave out `instructions` or `tools`.
    """
    usage, items = subject.response.usage, subject.first_sent
    if not (usage and usage.input):
        return
    if subject.turn and subject.turn.chained:
        earlier = None if subject.lets_server_trim else _carried_over(subject.turn)
        if earlier and earlier <= usage.input and subject.parent:
            yield from _attachment_ignored(subject, usage, usage.input - earlier, (*subject.parent.output, *items))
        return
    tokens = _most_input(usage)
    # Deferred tools, and those that may not be called, need not reach the model.
    choice = subject.settings.get("tool_choice")
    offered = () if choice and choice.meaning == "none" else subject.request.tools
    descriptions = [
        tool.description or "" for tool in offered if tool.kind == "function" and not (tool.extra or tool.namespace)
    ]
    if descriptions and _uncounted_words(descriptions, tokens, _FEW_PROMPT_WORDS):
        message = Message(
            "{} is {:,}, too few for the descriptions in tools: the server seems to have dropped them.",
            count_field(usage, "input"),
            usage.input,
        )
        yield Hit(message, _counts(subject, "input"), cause="tools")
    elif not subject.lets_server_trim and (
        words := _uncounted_words(item_texts(_items_in_doubt(subject, tokens)), tokens, _FEW_PROMPT_WORDS)
    ):
        message = Message(
            "The prompt has {:,} words, but {} is only {:,}: the server seems to have truncated it, or dropped its {}.",
            words,
            count_field(usage, "input"),
            usage.input,
            terms_of(request_adapter(subject.request_call)).system,
        )
        yield Hit(message, _counts(subject, "input"), cause="text")
    else:
        yield from _attachment_ignored(subject, usage, tokens, items)


def _most_input(usage: Usage) -> int:
    """Some providers count the cached tokens beside the input tokens."""
    return (usage.input or 0) + (usage.cached or 0) + (usage.cache_write or 0)


def _items_in_doubt(subject: Subject, tokens: int) -> Sequence[Item]:
    """Return the items to hold the count against. The history is among them once the count stops growing with it."""
    turn, earlier = subject.turn, subject.parent and subject.parent.response.usage
    if turn and turn.past_known and earlier:
        added = sum(map(len, item_texts(turn.new_items)))
        if may_be_too_few(tokens - _most_input(earlier), added):
            return subject.request.items
    return subject.first_sent


def _carried_over(turn: Turn) -> int | None:
    """Return the input tokens of the turn before, if all must count again. Reasoning and hosted tools may not."""
    parent = turn.parent
    if not (parent and parent.response.usage and parent.call.request and turn.call.request):
        return None
    same = parent.call.request.tools == turn.call.request.tools and parent.system == turn.system
    same = same and parent.call.model == turn.call.model
    plain = all(item.kind == "message" for item in (*parent.sent, *parent.output))
    return parent.response.usage.input if same and plain else None


def _attachment_ignored(subject: Subject, usage: Usage, tokens: int, items: Sequence[Item]) -> Iterator[Hit]:
    parts = [part for item in items for part in item.parts if part.kind in ("image", "file")]
    if not (part := next(filter(_costs_tokens, parts), None)):
        return
    characters = sum(map(len, item_texts(items)))
    if characters < _SHORT_PROMPT and tokens <= high_estimate(characters, len(items)):
        attachment = sentences(Name(part.wire_type), quoted(part.name) if part.name else "")
        yield Hit(
            Message(
                "{} is {:,}, about what the text alone takes, so the server seems to have ignored the {}.",
                count_field(usage, "input"),
                usage.input,
                attachment,
            ),
            (
                in_request(subject.request_call, part.path, part.name or Name(part.wire_type)),
                *_counts(subject, "input"),
            ),
            cause=part.kind,
        )


@_RULES.rule(
    "warning",
    "server",
    title="The output token count is too low",
    fix="Count the whole answer. If the upstream sends a running count, take its last value.",
    symptom_of=(Stage.USAGE,),
)
def output_not_counted(subject: Subject) -> Iterator[Hit]:
    """The output tokens are far too few for the answer's text, or none are counted for its reasoning.

    A gateway took the count from the start of the upstream's stream or from a single chunk, or always fills in
    `reasoning_tokens: 0`. A reasoning summary with a count of 0 is not reported, because OpenAI may round short
    reasoning down to 0.
    """
    usage, items = subject.response.usage, subject.response.items
    if usage and usage.reasoning == 0 and any(item.kind == "reasoning" and item.text.strip() for item in items):
        message = Message("The answer holds the model's reasoning, but {} is 0.", count_field(usage, "reasoning"))
        yield Hit(message, _counts(subject, "reasoning"), cause="reasoning")
    if not (usage and usage.output):
        return
    written = item_texts(item for item in items if not item.runs_on_server)
    if words := _uncounted_words(written, usage.output * _FAR_TOO_FEW, _FEW_ANSWER_WORDS):
        message = Message(
            "The answer has {:,} words, but {} is {:,}.", words, count_field(usage, "output"), usage.output
        )
        yield Hit(message, _counts(subject, "output"))


@_RULES.rule(
    "warning",
    "server",
    title="Part of the output seems to be lost",
    fix="Look for a tool or reasoning parser, or a gateway, that drops output.",
)
def output_lost(subject: Subject) -> Iterator[Hit]:
    """The output token count, not counting reasoning, is far higher than the answer's size in bytes.

    The model wrote more than arrived, or the count is wrong. It is reported only if usage gives `reasoning_tokens`,
    because hidden reasoning could otherwise explain it.
    """
    answer, usage = subject.response, subject.response.usage
    if not (usage and usage.output and usage.reasoning is not None) or "prediction" in subject.settings:
        return
    written = usage.output - usage.reasoning
    plain = (item.kind == "message" and not item.extra and len(item.parts) == 1 and item.text for item in answer.items)
    if written > _UNSEEN_TOKENS and answer.finish == "stop" and answer.items and all(plain):
        size, name = TextSize.of(item_texts(answer.items)), count_field(usage, "output")
        if written > size.most_tokens + _UNSEEN_TOKENS:
            message = Message("{} counts {:,} tokens of text, but only {:,} bytes arrived.", name, written, size.bytes)
            yield Hit(message, _counts(subject, "output"))
