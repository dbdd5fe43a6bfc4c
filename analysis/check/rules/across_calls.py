"""What no single call shows: a count that is always the same, or a value that never is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from tapdiff.analysis.check.rules.registry import ANSWER_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import how_it_finished, in_request, of_usage
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.formatting import joined, quoted_difference
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.metrics.token_estimates import LIMIT_SLACK, USUAL_CHARACTERS_PER_TOKEN
from tapdiff.tap.model import Call
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.protocols.routes import address

LEAST_CACHED_TOKENS = 1024  # OpenAI, Anthropic and Google cache no shorter prefix
_LONGEST_VOLATILE_TEXT = 200  # characters; a time and a few ids. A longer difference is another prompt
_LEAST_CHANGES = 2  # in a row; one is an edit


class _Ceiling(NamedTuple):
    """A count at which answers of one model were cut off."""

    origin: str
    model: str | None
    count_name: str  # "total" or "output"
    tokens: int


def _ceilings(call: Call) -> list[_Ceiling]:
    """Return the counts of an answer that was cut off before it reached the request's own limit."""
    usage, limit = call.response.usage, wire.integer(call.value("output_limit"))
    if call.response.finish != "length" or not (usage and usage.input and usage.output):
        return []
    if limit and usage.output >= limit - LIMIT_SLACK:
        return []
    counts = {"total": usage.input + usage.output, "output": usage.output}
    return [_Ceiling(address(call.url).origin, call.model, name, tokens) for name, tokens in counts.items()]


def _prompt_sizes(traffic: Traffic) -> dict[_Ceiling, set[int | None]]:
    sizes = defaultdict(set)
    for call in traffic.calls:
        for ceiling in _ceilings(call):
            sizes[ceiling].add(call.response.usage.input if call.response.usage else None)
    return sizes


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="Answers are all cut off at the same token count",
    fix="Start the server with a larger context length (such as num_ctx or --ctx-size), or send a shorter prompt.",
    explains=("answer-cut-off",),
)
def answers_cut_at_same_count(subject: Subject) -> Iterator[Hit]:
    """Answers to prompts of different lengths are all cut off at the same token count, which no request set.

    If input plus output is the same each time, the server's context window is full. If the output alone is the same,
    the server has an output limit of its own.
    """
    call = subject.call
    for ceiling in _ceilings(call):
        if (prompts := len(subject.traffic.whole(_prompt_sizes)[ceiling])) < 2:
            continue
        is_total = ceiling.count_name == "total"
        where = Message("input and output together reach" if is_total else "the output reaches")
        why = Message(
            "the server's context window is full" if is_total else "the server has an output limit of its own"
        )
        yield Hit(
            Message(
                "Answers to {:,} prompts of different lengths are all cut off when {} {:,} tokens. No request sets "
                "that limit, so {}.",
                prompts,
                where,
                ceiling.tokens,
                why,
            ),
            (of_usage(call, "input"), of_usage(call, "output"), how_it_finished(call)),
            cause=f"{ceiling.count_name} {ceiling.tokens}",
            fix=None if is_total else Message("Set a higher output limit in the request, or in the server or gateway."),
        )
        return


class _Change(NamedTuple):
    """A difference between two requests that keeps the second from using what the first put in the cache."""

    what: Message
    path: str
    before: str
    after: str


def _system_change(earlier: Turn, turn: Turn) -> _Change | None:
    # A chain appends each system message, so only a field outside the history can change the prompt's start.
    appends = turn.chained and turn.parent is earlier
    was, now = (
        [item for item in one.sent_system if item.outside_history] if appends else one.system for one in (earlier, turn)
    )
    if was == now:
        return None
    before, after = ("\n".join([item.text for item in system]) for system in (was, now))
    start = Prefix.similarity(before, after)
    end = Postfix.similarity(before[start:], after[start:])
    if before == after or not (before and after) or max(len(before), len(after)) - start - end > _LONGEST_VOLATILE_TEXT:
        return None
    # With no conversation behind it, only the rest of the system prompt could have come from the cache.
    if turn.parent is not earlier and end < LEAST_CACHED_TOKENS * USUAL_CHARACTERS_PER_TOKEN:
        return None
    path = next((new.path for old, new in zip(was, now, strict=False) if old.text != new.text), now[0].path)
    return _Change(Message("A short part of the system prompt"), path, *quoted_difference(before, after))


def _tool_order_change(earlier: Turn, turn: Turn) -> _Change | None:
    before, after = ([tool.label for tool in one.call.request_or_empty.tools] for one in (earlier, turn))
    if before == after or sorted(before) != sorted(after):
        return None
    return _Change(
        Message("The order of the tools"),
        request_adapter(turn.call).paths.tools,
        joined(", ", map(Name, before)),
        joined(", ", map(Name, after)),
    )


def _key_change(earlier: Turn, turn: Turn) -> _Change | None:
    before, after = (one.call.value("prompt_cache_key") for one in (earlier, turn))
    if turn.parent is not earlier or not (before and after) or before == after:
        return None
    return _Change(Message("prompt_cache_key"), "prompt_cache_key", str(before), str(after))


_CACHE_CHANGES: tuple[Callable[[Turn, Turn], _Change | None], ...] = (_key_change, _tool_order_change, _system_change)


def _previous_turns(traffic: Traffic) -> dict[Turn, Turn]:
    """Return for each turn the last one before it on the same server and model."""
    by_model: dict[Hashable, list[Turn]] = defaultdict(list)
    for turn in traffic.turns:
        by_model[turn.call.source, address(turn.call.url).origin, turn.call.model].append(turn)
    return {turn: earlier for turns in by_model.values() for earlier, turn in pairwise(turns)}


def _missed_the_cache(turn: Turn) -> bool:
    """Return whether a prompt was long enough for the cache, and no more than half of it came from there."""
    usage = turn.response.usage
    return bool(usage and usage.input and usage.input >= LEAST_CACHED_TOKENS and (usage.cached or 0) * 2 <= usage.input)


@ANSWER_RULES.rule(
    "warning",
    "app",
    title="The prompt cache is missed on every call",
    fix="Keep the start of the prompt the same from call to call, and put what changes at its end.",
    stage=Stage.CONTEXT,
)
def prompt_cache_defeated(subject: Subject) -> Iterator[Hit]:
    """Something at the start of the prompt changes on every call, so the rest never comes from the cache.

    The usual causes are a time or an id in the system prompt, tools that change their order, and a `prompt_cache_key`
    that changes within one conversation. It is reported from the second change in a row, for prompts of 1,024 tokens or
    more that were mostly not cached.
    """
    if subject.turn is None:
        return
    turns = [subject.turn]  # the latest first
    while len(turns) <= _LEAST_CHANGES:
        earlier = _missed_the_cache(turns[-1]) and (
            turns[-1].parent or subject.traffic.with_context.derived(_previous_turns).get(turns[-1])
        )
        if not earlier:
            return
        turns.append(earlier)
    for find in _CACHE_CHANGES:
        if (change := find(turns[1], turns[0])) and all(find(before, after) for after, before in pairwise(turns[1:])):
            call = subject.request_call
            yield Hit(
                Message("{} changes on every call, so the prompt cache is missed each time.", change.what),
                (
                    in_request(turns[1].call, change.path, change.before),
                    in_request(call, change.path, change.after),
                    of_usage(subject.call, "cached"),
                ),
                cause=change.what,
            )
            return
