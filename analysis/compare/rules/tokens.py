"""Why a pair's tokens differ, where the wire can say."""

from collections.abc import Iterator
from statistics import fmean

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.attachments import attachment_name, attachments
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, got, history_path, protocol, sent
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import first_difference, quoted_difference
from tapdiff.tap.model import Usage
from tapdiff.tap.protocols.fieldmap import FIELDS, USAGE_PATHS

# The protocols frame the same prompt a little differently, and tools most of all.
_NORMAL_SHIFT = 100
_NORMAL_SHARE = 0.3
_MOST_BYTES = 5  # of ordinary text in a token
_LEAST_CACHED = 1024  # OpenAI caches no shorter prefix
_LEAST_ATTACHMENT = 50
_LARGE_IMAGE = 50_000  # bytes; a smaller one can cost as many tokens as an image as it would as base64
_MUCH_REASONING = 256
_MUCH_MORE_REASONING = 1024
_TIMES_THE_REASONING = 5
_COLD_CALLS = 3


def _usages(pair: TurnPair) -> tuple[Usage, Usage] | None:
    before, after = (turn.response.usage for turn in pair.turns)
    return (before, after) if before and after and before.input and after.input else None


def _name(usage: Usage, count: str) -> str:
    return USAGE_PATHS[usage.names][count].rpartition(".")[2]


def _counts(pair: TurnPair, usages: tuple[Usage, Usage], count: str) -> tuple[Evidence, ...]:
    return tuple(
        got(turn, f"usage.{USAGE_PATHS[usage.names][count]}", str(getattr(usage, count)), public=True)
        for turn, usage in zip(pair.turns, usages, strict=True)
    )


def _uses_hosted_tools(turn: Turn) -> bool:
    """They add instructions and results of their own to the input."""
    tools = turn.call.request.tools if turn.call.request else ()
    return any(tool.kind not in ("function", "custom") for tool in tools)


def _size(turn: Turn, comparison: Comparison) -> int:
    """The bytes of text in its context."""
    return len(text_of(turn.system).encode(errors="replace")) + comparison.context_size[turn].text_bytes


def _tokens_without_attachments(turn: Turn, comparison: Comparison) -> float:
    """A guess: three bytes a token, a few for each item's frame, and less for schemas, which servers condense."""
    tools = turn.call.request.tools if turn.call.request else ()
    definitions = "".join(f"{tool.name}{tool.description}{tool.parameters}" for tool in tools)
    return (
        _size(turn, comparison) / 3
        + len(definitions) / 8
        + 4 * (len(turn.system) + comparison.context_size[turn].items)
        + 8
    )


@PAIR_RULES.rule(
    "warning",
    "server",
    fix="Confirm it with `tapdiff probe`, and keep such calls on Chat until the server reads attachments.",
    explains=("input-tokens-jumped", "input-not-counted"),
)
def attachment_not_counted(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An attachment was accepted, but the input tokens fell to what the text alone would take.

    The server has probably dropped it, and the model answered without it.
    """
    usages = _usages(pair)
    was, now = (usage.input or 0 for usage in usages) if usages else (0, 0)
    if not usages or was - now < _LEAST_ATTACHMENT or not (parts := attachments(pair.after.new_items)):
        return
    if attachments(pair.before.new_items) and now <= _tokens_without_attachments(pair.after, comparison) < was:
        message = (
            f"The {attachment_name(parts[0])} was accepted, but {_name(usages[1], 'input')} is {now:,}, about the size "
            f"of the text alone. Before, {_name(usages[0], 'input')} was {was:,}."
        )
        shown = sent(pair.after, parts[0].path, attachment_name(parts[0]), public=True)
        yield Hit(message, (shown, *_counts(pair, usages, "input")), parts[0].kind)


@PAIR_RULES.rule(
    "warning",
    "server",
    fix="Record behind the gateway too, and run `tapdiff gateway` to see what it adds or drops.",
    explains=("input-not-counted",),
)
def input_tokens_jumped(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The same context is billed as many more or fewer input tokens, and nothing that the app sent explains it.

    Shifts of up to 30% and 100 tokens are normal, beyond the length of earlier answers and of other tool results. So is
    a lower count for tool definitions on Responses, and any shift with hosted tools or attachments. A smaller fall
    counts if too few tokens are left for the text, and so does a rise that is as large as an image's base64.
    """
    if (
        not (usages := _usages(pair))
        or not all(turn.past_known for turn in pair.turns)
        or not comparison.same_agent(pair)
    ):
        return
    was, now = (usage.input or 0 for usage in usages)
    if was == now or any(map(_uses_hosted_tools, pair.turns)):
        return
    after, sizes = pair.after, [_size(turn, comparison) for turn in pair.turns]
    with_tools = bool(pair.requests and pair.requests[0].tools)
    allowance = _NORMAL_SHIFT * (3 if with_tools else 1) + _NORMAL_SHARE * min(was, now) + pair.earlier_output_tokens
    allowance += max(sizes) if pair.drifted else 0
    if any(comparison.context_size[turn].attachments for turn in pair.turns):
        images = [part for part in attachments(after.new_items) if part.kind == "image" and part.size]
        if not _LARGE_IMAGE <= sum(part.size or 0 for part in images) <= 2 * (now - was):
            return
        guess = f"read the {attachment_name(images[0])} as base64 text"
    elif now - was > allowance:
        guess = "added to it"
    elif was - now > allowance or (now < min(was, sizes[1] / _MOST_BYTES) and now * sizes[0] < 0.6 * was * sizes[1]):
        suspects = [str(after.link)] if after.chained else []
        suspects += [item.path for item in after.system[:1] if item.path == "instructions"]
        guess = "dropped part of it" + (f", or ignored {' or '.join(suspects)}" if suspects else "")
    else:
        return
    message = (
        f"For the same context, {_name(usages[0], 'input')} was {was:,} and {_name(usages[1], 'input')} is {now:,}. "
        f"The server may have {guess}."
    )
    yield Hit(message, _counts(pair, usages, "input"), "rose" if now > was else "fell", size=abs(now - was))


def _mean_reasoning(traffic: Traffic) -> float:
    return fmean([turn.response.usage.reasoning or 0 for turn in traffic.turns if turn.response.usage] or [0])


def _cache_hits(traffic: Traffic) -> int:
    return sum(bool(turn.response.usage and turn.response.usage.cached) for turn in traffic.turns)


def _prefix_change(earlier: Turn, turn: Turn) -> tuple[str, tuple[Evidence, ...]] | None:
    """The first place where a request stops repeating an earlier one, in the order that a prompt is built."""
    turns = (earlier, turn)
    tools = [one.call.request.tools if one.call.request else () for one in turns]
    if tools[0] != tools[1]:
        index = next((n for n, (a, b) in enumerate(zip(*tools, strict=False)) if a != b), min(map(len, tools)))
        names = (", ".join(tool.label for tool in offered[index:]) for offered in tools)
        return f"tools[{index}]", tuple(
            sent(t, f"tools[{index}]", n, public=True) for t, n in zip(turns, names, strict=True)
        )
    rewrites = earlier is turn.parent and not turn.extends_parent
    contexts = [[*one.system, *(dialogue(one.context()) if rewrites else ())] for one in turns]
    for one, another in zip(*contexts, strict=False):
        if canonical(one) != canonical(another):
            texts = text_of([one]), text_of([another])
            paths = history_path(earlier, one), history_path(turn, another)
            place = f"character {first_difference(*texts):,} of {paths[1]}"
            return place, tuple(map(sent, turns, paths, quoted_difference(*texts)))
    return None


@PAIR_RULES.rule(
    "warning", "app", fix="Keep the start of the prompt the same on every call, and put what changes last."
)
def cache_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Input that was read from the prompt cache before is paid in full after.

    It names the first place where the prompt stops repeating the call before it, or a lost `prompt_cache_key`. With
    no such cause it is only a note, since a cache can simply be cold, unless three or more calls hit it before
    and none does after.
    """
    usages = _usages(pair)
    if (
        not usages
        or (was := usages[0].cached or 0) < _LEAST_CACHED
        or (now := usages[1].cached) is None
        or now > was / 4
    ):
        return
    after, counts = pair.after, _counts(pair, usages, "cached")
    message = f"cached_tokens fell from {was:,} to {now:,}."
    earlier = after.parent or comparison.previous_after.get(after)
    if earlier and (change := _prefix_change(earlier, after)):
        message += f" The prompt first differs from that of #{earlier.call.number} at {change[0]}."
        yield Hit(message, (*counts, *change[1]), "prefix", size=was - now)
    elif pair.before.call.value("prompt_cache_key") and not after.call.value("prompt_cache_key"):
        yield Hit(f"{message} prompt_cache_key is no longer sent.", counts, "key", fix="Pass prompt_cache_key.")
    else:
        fix = "Run it again with a warm cache. If it stays, check whether a gateway spreads calls over accounts."
        never = comparison.before.derived(_cache_hits) >= _COLD_CALLS and not comparison.after.derived(_cache_hits)
        message += f" Nothing in the request explains it{', and no call after hits the cache' if never else ''}."
        yield Hit(message, counts, "cold", None if never else "note", "server", fix, size=was - now)


@PAIR_RULES.rule("warning", "model", fix="Set the reasoning effort outright: its default depends on the model.")
def reasoning_tokens_new(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model now spends reasoning tokens, which are billed as output, where it spent none or far fewer.

    From none, it is only a note unless they are at least 256, and twice the whole answer before. Reasoning varies
    widely by chance, so from some it takes 1,024 more and five times as many, and five times the run's mean too.
    """
    usages = _usages(pair)
    if not usages or (was := usages[0].reasoning) is None or (now := usages[1].reasoning or 0) <= was:
        return
    if was and not (
        now >= max(was + _MUCH_MORE_REASONING, _TIMES_THE_REASONING * was)
        and comparison.after.derived(_mean_reasoning)
        >= _TIMES_THE_REASONING * comparison.before.derived(_mean_reasoning)
    ):
        return
    made = [usage.output or 0 for usage in usages]
    message = f"reasoning_tokens went from {was:,} to {now:,}, and the output from {made[0]:,} to {made[1]:,} tokens."
    much = now >= max(_MUCH_REASONING, 2 * made[0])
    yield Hit(message, _counts(pair, usages, "reasoning"), severity=None if much else "note", size=now - was)


@PAIR_RULES.rule("warning", "server", fix="Check that the effort reaches the model: `tapdiff gateway`.")
def reasoning_tokens_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The same model is asked for the same effort, but reports no reasoning on any call.

    It takes at least 256 reasoning tokens before, since a model may skip reasoning on a simple question.
    """
    usages = _usages(pair)
    if not usages or (was := usages[0].reasoning or 0) < _MUCH_REASONING or usages[1].reasoning != 0:
        return
    before, after = ((turn.call.model, turn.call.value("reasoning_effort")) for turn in pair.turns)
    if before == after and after[1] and not comparison.after.derived(_mean_reasoning):
        path = FIELDS["reasoning_effort"].paths(protocol(pair.after))[0]
        message = f"reasoning_tokens fell from {was:,} to 0, with the same model and the same {path}."
        yield Hit(message, _counts(pair, usages, "reasoning"), size=was)


@PAIR_RULES.rule(
    "warning",
    "server",
    fix="On a Chat stream, pass stream_options.include_usage. Otherwise ask the gateway's owner.",
    explains=("usage-missing",),
)
def usage_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Usage was reported before and is not after, so the app can no longer count its tokens.

    Losing only the count of cached or reasoning tokens is a warning too, where that was not zero.
    """
    before, after = (turn.response.usage for turn in pair.turns)
    if before is None or not pair.both_answered or pair.after.final.ending not in ("complete", "unknown"):
        return
    if after is None:
        evidence = (
            got(pair.before, "usage", f"{before.input} in, {before.output} out", public=True),
            got(pair.after, "usage"),
        )
        yield Hit("Before, the answer reported its usage. After, it does not.", evidence)
        return
    for count in ("cached", "reasoning"):
        if getattr(before, count) and getattr(after, count) is None:
            path = f"usage.{USAGE_PATHS[after.names][count]}"
            evidence = (_counts(pair, (before, after), count)[0], got(pair.after, path))
            yield Hit(f"Before, usage had {_name(before, count)}. After, it has no {path}.", evidence, count)
