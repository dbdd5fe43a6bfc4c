"""Why a pair's token counts differ, where the traffic shows it."""

from collections.abc import Iterator

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.context import attachments
from tapdiff.analysis.compare.rules.attachments import attachment_name
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, history_path
from tapdiff.analysis.compare.turns import offered_tools, text_of
from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_request, of_usage
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import first_difference, joined, quoted_difference
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import count_field
from tapdiff.analysis.metrics.token_estimates import high_estimate, low_estimate
from tapdiff.tap.model import CLIENT_TOOLS, Usage
from tapdiff.tap.protocols.registry import adapter, request_adapter

RULES = PAIR_RULES.at(Stage.USAGE)

# Protocols and servers frame the same prompt a little differently, and tool definitions most of all.
_FRAMING_TOKENS = 100
_FRAMING_TOKENS_WITH_TOOLS = 300
_FRAMING_SHARE = 0.3
_LEAST_TOKENS_PER_BYTE_KEPT = 0.6  # of the ratio in BEFORE; another tokenizer alone saves less than this
_LEAST_ATTACHMENT_TOKENS = 50  # below OpenAI's 85 for an image at low detail
_LARGE_IMAGE_BYTES = 50_000  # a smaller one can cost as many tokens as an image as it would as base64
_IMAGE_BYTES_PER_BASE64_TOKEN = 2  # at most, since base64 is nearly random text
_LEAST_CACHED_TOKENS = 1024  # OpenAI caches no shorter prefix
_CACHE_SHARE_KEPT = 0.25  # a partial hit, as on the system prompt alone, is normal
_MANY_CACHE_HITS = 3  # a cold cache explains the first miss or two
_MUCH_REASONING = 256  # tokens; models spend less than this, or none, on simple questions by chance
_MUCH_MORE_REASONING = 1024  # tokens; with the factor below, beyond what two runs of one prompt differ by
_REASONING_FACTOR = 5


def _usages(pair: TurnPair) -> tuple[Usage, Usage] | None:
    before, after = (turn.response.usage for turn in pair.turns)
    return (before, after) if before and after and before.input and after.input else None


def _input_name(usage: Usage) -> Name:
    return Name(adapter(usage.names).usage_fields["input"])


def _counts(pair: TurnPair, count: str) -> tuple[Evidence, ...]:
    return tuple(of_usage(turn.final, count) for turn in pair.turns)


def _text_bytes(turn: Turn, comparison: Comparison) -> int:
    return len(text_of(turn.system).encode(errors="replace")) + comparison.context_size[turn].text_bytes


@RULES.rule(
    "warning",
    "server",
    title="The server may have dropped an attachment",
    fix="Confirm it with `tapdiff probe`, and keep such calls on the old route until the server reads attachments.",
    explains=("input-tokens-jumped", "input-not-counted"),
)
def attachment_not_counted(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An attachment was accepted, but the input tokens fell to what the text alone would take.

    The server has probably dropped it, and the model answered without it.
    """
    if not (usages := _usages(pair)):
        return
    after, (was, now) = pair.after, (usage.input or 0 for usage in usages)
    if was - now < _LEAST_ATTACHMENT_TOKENS or not (parts := attachments(after.new_items)):
        return
    items = len(after.system) + comparison.context_size[after].items
    text_alone = high_estimate(_text_bytes(after, comparison), items, offered_tools(after))
    if attachments(pair.before.new_items) and now <= text_alone < was:
        name = attachment_name(parts[0])
        message = Message(
            "The {} was accepted, but {} is {:,}, about the size of the text alone. Before, {} was {:,}.",
            name,
            _input_name(usages[1]),
            now,
            _input_name(usages[0]),
            was,
        )
        yield Hit(message, (in_request(after.call, parts[0].path, name), *_counts(pair, "input")), parts[0].kind)


@RULES.rule(
    "warning",
    "server",
    title="Input tokens changed for the same context",
    fix="Record behind the gateway too, and run `tapdiff gateway` to see what it adds or drops.",
    symptom_of=(Stage.CONTEXT,),
    explains=("input-not-counted",),
)
def input_tokens_jumped(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The same context is billed as many more or many fewer input tokens, and nothing in the request explains it.

    A change of up to 30% plus 100 tokens is normal, on top of any change in the length of earlier answers and tool
    results. A lower count for tool definitions on Responses is normal too. Calls with hosted tools or attachments are
    not judged, unless the count rose by as much as an image would take as base64 text. A smaller fall is reported if
    the remaining tokens are too few for the text that was sent.
    """
    if not (usages := _usages(pair)) or not all(turn.past_known for turn in pair.turns):
        return
    was, now = (usage.input or 0 for usage in usages)
    if was == now or any(map(_uses_hosted_tools, pair.turns)) or not comparison.same_agent(pair):
        return
    if suspicion := _suspect_server(pair, comparison, was, now):
        message = Message(
            "For the same context, {} was {:,} and {} is now {:,}. The server may have {}.",
            _input_name(usages[0]),
            was,
            _input_name(usages[1]),
            now,
            suspicion,
        )
        yield Hit(message, _counts(pair, "input"), "rose" if now > was else "fell", size=abs(now - was))


def _uses_hosted_tools(turn: Turn) -> bool:
    """They add instructions and results of their own to the input."""
    return any(tool.kind not in CLIENT_TOOLS for tool in offered_tools(turn))


def _suspect_server(pair: TurnPair, comparison: Comparison, was: int, now: int) -> Message | None:
    """Return what the server may have done to move the input tokens so far, or None if the shift is normal."""
    after = pair.after
    if any(comparison.context_size[turn].attachments for turn in pair.turns):
        images = [part for part in attachments(after.new_items) if part.kind == "image" and part.size]
        as_base64 = (
            _LARGE_IMAGE_BYTES
            <= sum(part.size or 0 for part in images)
            <= (_IMAGE_BYTES_PER_BASE64_TOKEN * (now - was))
        )
        return Message("read the {} as base64 text", attachment_name(images[0])) if as_base64 else None
    bytes_before, bytes_after = (_text_bytes(turn, comparison) for turn in pair.turns)
    allowance = _FRAMING_SHARE * min(was, now) + pair.earlier_output_tokens
    allowance += _FRAMING_TOKENS_WITH_TOOLS if offered_tools(pair.before) else _FRAMING_TOKENS
    allowance += max(bytes_before, bytes_after) if pair.drifted else 0
    if now - was > allowance:
        return Message("added to the context")
    too_few = now < min(was, low_estimate(bytes_after))
    if was - now > allowance or (too_few and now * bytes_before < _LEAST_TOKENS_PER_BYTE_KEPT * was * bytes_after):
        fields = [str(after.link)] if after.chained else []
        fields += [item.path for item in after.system if item.outside_history]
        ignored = Message(", or ignored {}", joined(" or ", map(WirePath, fields))) if fields else ""
        return Message("dropped part of the context{}", ignored)
    return None


@RULES.rule(
    "warning",
    "app",
    title="The prompt cache is no longer used",
    fix="Keep the start of the prompt the same on every call, and put what changes last.",
)
def cache_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Input that was read from the prompt cache in BEFORE is billed in full in AFTER.

    The finding names the cause: the first place where the prompt differs from that of the previous call, or a missing
    `prompt_cache_key`. With no such cause it is a note, since the cache may just be cold. It is still a warning if
    three or more calls hit the cache in BEFORE and none does in AFTER.
    """
    if not (usages := _usages(pair)):
        return
    was, now = usages[0].cached or 0, usages[1].cached
    if was < _LEAST_CACHED_TOKENS or now is None or now > was * _CACHE_SHARE_KEPT:
        return
    after, counts = pair.after, _counts(pair, "cached")
    message = Message("{} fell from {:,} to {:,}.", count_field(usages[1], "cached"), was, now)
    earlier = after.parent or comparison.previous_after.get(after)
    if earlier and (change := _prefix_change(earlier, after)):
        place, evidence = change
        message = Message("{} The prompt first differs from that of #{} at {}.", message, earlier.call.number, place)
        yield Hit(message, (*counts, *evidence), "prefix", size=was - now)
    elif pair.before.call.value("prompt_cache_key") and not after.call.value("prompt_cache_key"):
        message = Message("{} prompt_cache_key is no longer sent.", message)
        yield Hit(message, counts, "key", fix=Message("Pass prompt_cache_key."))
    else:
        fix = Message(
            "Run it again with a warm cache. If it stays, check whether a gateway spreads calls over accounts."
        )
        never = comparison.before.whole(_cache_hits) >= _MANY_CACHE_HITS and not comparison.after.whole(_cache_hits)
        no_hits = Message(", and no call in AFTER hits the cache" if never else "")
        message = Message("{} Nothing in the request explains it{}.", message, no_hits)
        yield Hit(message, counts, "cold", None if never else "note", "server", fix, size=was - now)


def _cache_hits(traffic: Traffic) -> int:
    return sum(bool(turn.response.usage and turn.response.usage.cached) for turn in traffic.turns)


def _prefix_change(earlier: Turn, turn: Turn) -> tuple[str, list[Evidence]] | None:
    """Return the first place where a request stops repeating an earlier one, in the order that a prompt is built.

    A cache matches bytes, so what the diff holds to be equivalent, such as a timestamp or the order of tools, counts.
    """
    turns = (earlier, turn)
    tools = [offered_tools(one) for one in turns]
    if tools[0] != tools[1]:
        index = next((n for n, (a, b) in enumerate(zip(*tools, strict=False)) if a != b), min(map(len, tools)))
        path = WirePath(f"{request_adapter(turn.call).paths.tools}[{index}]")
        names = (joined(", ", (Name(tool.label) for tool in offered[index:])) for offered in tools)
        return path, [in_request(one.call, path, rest) for one, rest in zip(turns, names, strict=True)]
    rewrites_history = earlier is turn.parent and not turn.extends_parent
    contexts = [[*one.system, *(dialogue(one.context()) if rewrites_history else ())] for one in turns]
    for old, new in zip(*contexts, strict=False):
        if canonical(old) != canonical(new):
            texts = text_of([old]), text_of([new])
            old_text, new_text = quoted_difference(*texts)
            return Message("character {:,} of {}", first_difference(*texts), history_path(turn, new)), [
                in_request(earlier.call, history_path(earlier, old), old_text),
                in_request(turn.call, history_path(turn, new), new_text),
            ]
    return None


def _mean_reasoning(traffic: Traffic) -> float:
    counts = traffic.whole(_reasoning_counts)
    return counts["tokens"] / (counts["turns"] or 1)


def _reasoning_counts(traffic: Traffic) -> dict[str, int]:
    tokens = [turn.response.usage.reasoning or 0 for turn in traffic.turns if turn.response.usage]
    return {"tokens": sum(tokens), "turns": len(tokens)}


@RULES.rule(
    "warning",
    "model",
    title="The model spends more reasoning tokens",
    fix="Set the reasoning effort explicitly: its default depends on the model.",
)
def reasoning_tokens_new(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model now spends reasoning tokens, which are billed as output, where it spent none or far fewer.

    If it spent none, the finding is a warning when it now spends at least 256, and at least twice the old answer's
    tokens. Otherwise it is a note. Reasoning varies widely by chance, so if it spent some, the finding needs 1,024 more
    tokens and five times as many, both on this call and on average over the run.
    """
    usages = _usages(pair)
    if not usages or (was := usages[0].reasoning) is None or (now := usages[1].reasoning or 0) <= was:
        return
    if was and not (
        now >= max(was + _MUCH_MORE_REASONING, _REASONING_FACTOR * was)
        and _mean_reasoning(comparison.after) >= _REASONING_FACTOR * _mean_reasoning(comparison.before)
    ):
        return
    output_before, output_after = (usage.output or 0 for usage in usages)
    message = Message(
        "{} went from {:,} to {:,}, and the output from {:,} to {:,} tokens.",
        count_field(usages[1], "reasoning"),
        was,
        now,
        output_before,
        output_after,
    )
    costly = now >= max(_MUCH_REASONING, 2 * output_before)
    yield Hit(message, _counts(pair, "reasoning"), severity=None if costly else "note", size=now - was)


@RULES.rule(
    "warning",
    "server",
    title="The model no longer spends reasoning tokens",
    fix="Check that the effort reaches the model: `tapdiff gateway`.",
)
def reasoning_tokens_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model and the reasoning effort are the same, but no call in AFTER reports any reasoning tokens.

    The call in BEFORE must have spent at least 256 of them, since a model may skip reasoning on a simple question.
    """
    usages = _usages(pair)
    if not usages or (was := usages[0].reasoning or 0) < _MUCH_REASONING or usages[1].reasoning != 0:
        return
    before, after = (turn.call for turn in pair.turns)
    effort = after.value("reasoning_effort")
    same_request = before.model == after.model and before.value("reasoning_effort") == effort
    if effort and same_request and not _mean_reasoning(comparison.after):
        path = request_adapter(after).path_of("reasoning_effort")
        message = Message(
            "{} fell from {:,} to 0, with the same model and the same {}.",
            count_field(usages[1], "reasoning"),
            was,
            WirePath(path),
        )
        yield Hit(message, _counts(pair, "reasoning"), size=was)
