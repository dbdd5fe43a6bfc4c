"""The dialogue that the model saw, chained or replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from analysis.compare.history import line_up
from analysis.compare.rules.books import PAIR_RULES, history_path, sent
from analysis.compare.run import Run, TurnPair
from analysis.compare.wording import distance, squeezed, text_of
from analysis.findings import Evidence, Hit
from analysis.gist import dialogue, gist
from analysis.phrases import counted, listed, quoted, quoted_difference
from analysis.turn import Turn
from tap.model import ATTACHMENTS, Item, Part

_FOLLOWS = ("answer-changed-kind", "tool-calls-changed", "tool-arguments-changed", "input-tokens-jumped")
_NOUNS = {"user": "user message", "assistant": "assistant message", "call": "tool call", "result": "tool result"}


def _inventory(items: Sequence[Item]) -> str:
    counts = Counter(said.speaker for item in items if (said := gist(item)))
    return listed(counted(count, _NOUNS[speaker]) for speaker, count in counts.items())


def _shown(turn: Turn, item: Item) -> Evidence:
    return sent(turn, history_path(turn, item), quoted(text_of([item])))


def _only_carries_attachments(item: Item, pair: TurnPair) -> bool:
    """Chat's tool results cannot hold files, so apps put them in a user message after the results."""
    return item.role == "user" and any(
        item in turn.news and turn.news[0].kind == "tool_result" and any(p.kind in ATTACHMENTS for p in item.parts)
        for turn in pair.turns
    )


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Replay the whole history in input, or pass the latest response's id as previous_response_id.",
    explains=(*_FOLLOWS, "attachment-lost", "previous-response-id-stale"),
)
def history_lost(pair: TurnPair, run: Run) -> Iterator[Hit]:
    """Messages, tool calls or tool results that the model saw before do not reach it after.

    The context is rebuilt through `previous_response_id` and `conversation`, so a chain that holds the same history
    is no loss. Neither is a difference that only follows from an earlier answer.
    """
    lost = [item for item in line_up(pair, run).lost if not _only_carries_attachments(item, pair)]
    if not lost:
        return
    before, after = pair.turns
    if after.chained:
        source = f"input and the chain that {after.link} names"
    else:
        chainable = after.call.protocol == "responses"
        source = history_path(after) + (
            ", and no previous_response_id or conversation supplies it" if chainable else ""
        )
    held = sent(after, history_path(after), counted(len(dialogue(after.context())), "item"), public=True)
    message = f"The model no longer sees {_inventory(lost)} of its history. That is missing from {source}."
    yield Hit(message, (_shown(before, lost[0]), held), size=len(lost))


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Send each item once: chain or replay, not both.",
    explains=(*_FOLLOWS, "history-replayed-and-chained"),
)
def history_added(pair: TurnPair, run: Run) -> Iterator[Hit]:
    """The model sees messages after that it did not see before, or sees its history twice.

    It is billed for them, and doubled history is an error. The usual cause is a call that both replays the history
    and chains with `previous_response_id`.
    """
    lineup = line_up(pair, run)
    added = [item for item in lineup.added if not _only_carries_attachments(item, pair)]
    if not added:
        return
    before, after = pair.turns
    usages = [turn.answer.usage.input if turn.answer.usage else None for turn in pair.turns]
    billed = f" Input tokens went from {usages[0]:,} to {usages[1]:,}." if all(usages) else ""
    held = sent(before, history_path(before), counted(len(dialogue(before.context())), "item"), public=True)
    evidence = (held, _shown(after, added[0]))
    seen = Counter(map(gist, dialogue(after.context())))
    if all(seen[gist(item)] > 1 for item in added):
        how = f": the request replays what {after.link} already supplies" if after.chained else ""
        yield Hit(f"The model sees {_inventory(added)} twice{how}.{billed}", evidence, "doubled", "error")
    else:
        message = f"The model sees {_inventory(added)} that it did not see before.{billed}"
        yield Hit(message, evidence, fix="Check that this context is meant to be there.", size=len(added))


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Send the same text. If a part changes on every run, add its pattern to `volatile`.",
    explains=_FOLLOWS,
)
def message_changed(pair: TurnPair, run: Run) -> Iterator[Hit]:
    """A message that the app wrote has other words.

    White space, timestamps, ids and quotes of an earlier answer are set aside.
    """
    before, after = pair.turns
    for one, another in line_up(pair, run).changed:
        texts = text_of([one]), text_of([another])
        whole = text_of(before.system) + texts[0], text_of(after.system) + texts[1]
        if _only_carries_attachments(one, pair) or run.wording.same(before, whole[0], after, whole[1]):
            continue
        if not run.wording.same(before, texts[0], after, texts[1]):
            paths = history_path(before, one), history_path(after, another)
            evidence = tuple(map(sent, pair.turns, paths, quoted_difference(*texts)))
            noun = _inventory([one]).removeprefix("1 ")
            yield Hit(
                f"The {noun} in {paths[1]} is not the text that {paths[0]} had.", evidence, noun, size=distance(*texts)
            )
            return


def _results(turn: Turn, run: Run) -> dict[str, list[Item]]:
    """The results that a turn returns, by the call that each answers."""
    calls = {item.call_id: item for item in turn.parent.output if item.kind == "tool_call"} if turn.parent else {}
    results: dict[str, list[Item]] = {}
    for item in turn.news:
        if item.kind == "tool_result" and item.call_id in calls:
            results.setdefault(run.wording.mask(text_of([calls[item.call_id]])), []).append(item)
    return results


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Return the same result, encoded once. If the tool itself varies, use --baseline or `volatile`.",
    explains=_FOLLOWS,
)
def tool_result_changed(pair: TurnPair, run: Run) -> Iterator[Hit]:
    """The app answers the same tool call, with the same arguments, with another result.

    Results are compared as JSON where they are JSON. One that has turned empty is an error.
    """
    if pair.before.parent is None:
        return
    returned = _results(pair.after, run)
    for call, ones in _results(pair.before, run).items():
        others = returned.get(call, [])
        if len(ones) != len(others) or any(p.kind in ATTACHMENTS for item in (*ones, *others) for p in item.parts):
            continue
        masked = [sorted(squeezed(run.wording.mask(text_of([item]))) for item in items) for items in (ones, others)]
        if masked[0] != masked[1]:
            name, texts = call.partition("(")[0], (text_of(ones), text_of(others))
            evidence = tuple(map(sent, pair.turns, (ones[0].path, others[0].path), quoted_difference(*texts)))
            result = "another result" if texts[1] else "an empty result"
            message = f"The same call of {name} gets {result} in {others[0].wire_type or 'the tool message'}."
            yield Hit(message, evidence, name, None if texts[1] else "error", size=distance(*texts))


def attachments(items: Sequence[Item]) -> list[Part]:
    return [part for item in items if item.role != "assistant" for part in item.parts if part.kind in ATTACHMENTS]


def attachment_name(part: Part) -> str:
    return f"{part.wire_type or part.kind}{f' {part.name}' if part.name else ''}"


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Send it as an input_image, input_file or input_audio part on Responses.",
    explains=(*_FOLLOWS, "attachment-not-counted"),
)
def attachment_lost(pair: TurnPair, run: Run) -> Iterator[Hit]:
    """An image, file or recording that the model was given before is not given after, or is given with less detail.

    One that only moved between inline data, a URL and a file id is no loss. Other data, or another `detail`, is a
    warning.
    """
    lineup = line_up(pair, run)
    sides = [
        attachments([i for i in items if not (pair.detoured and i in turn.news)])
        for turn, items in zip(pair.turns, (lineup.before, lineup.after), strict=True)
    ]
    before, after = pair.turns
    for kind in ATTACHMENTS if sides[0] else ():
        ones, others = ([part for part in parts if part.kind == kind] for parts in sides)
        if len(others) < len(ones):
            references = {part.reference for part in others}
            part = next((part for part in ones if part.reference not in references), ones[-1])
            message = f"The {attachment_name(part)} is no longer sent."
            yield Hit(
                message,
                (sent(before, part.path, attachment_name(part), public=True), sent(after, history_path(after))),
                kind,
            )
            continue
        for one, another in zip(ones, others, strict=False):
            if (one.detail or "auto") != (another.detail or "auto"):
                details = [part.detail or "auto" for part in (one, another)]
                evidence = tuple(
                    sent(t, f"{p.path}.detail", d, public=True)
                    for t, p, d in zip(pair.turns, (one, another), details, strict=True)
                )
                message = f"The detail of the {attachment_name(another)} was {details[0]}, and is {details[1]}."
                yield Hit(message, evidence, "detail", "warning", fix="On Responses, detail stands beside image_url.")
            elif one.size and another.size and one.reference not in {part.reference for part in others}:
                evidence = tuple(
                    sent(t, p.path, f"{p.size:,} bytes", public=True)
                    for t, p in zip(pair.turns, (one, another), strict=True)
                )
                yield Hit(
                    f"The {attachment_name(another)} holds other data.",
                    evidence,
                    "data",
                    "warning",
                    fix="Send the same file.",
                )
