"""The images, files and recordings that the model was given."""

from collections.abc import Iterator, Sequence

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.history import line_up
from tapdiff.analysis.compare.rules.registry import FOLLOWS_FROM_CONTEXT, PAIR_RULES, history_path, sent
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.tap.model import ATTACHMENTS, Item, Part


def attachments(items: Sequence[Item]) -> list[Part]:
    return [part for item in items if item.role != "assistant" for part in item.parts if part.kind in ATTACHMENTS]


def attachment_name(part: Part) -> str:
    return f"{part.wire_type or part.kind}{f' {part.name}' if part.name else ''}"


def _by_kind(pair: TurnPair, comparison: Comparison) -> Iterator[tuple[list[Part], list[Part]]]:
    """Less those in tool results that only one run's model can have asked for."""
    if not any(comparison.context_size[turn].attachments for turn in pair.turns):
        return
    lineup = line_up(pair, comparison)
    before, after = (
        attachments(
            [item for item in items if attachments([item]) and not (pair.drifted_this_round and item in turn.new_items)]
        )
        for turn, items in zip(pair.turns, (lineup.before, lineup.after), strict=True)
    )
    for kind in ATTACHMENTS:
        yield [part for part in before if part.kind == kind], [part for part in after if part.kind == kind]


def _odd_one(more: list[Part], fewer: list[Part]) -> Part:
    references = {part.reference for part in fewer}
    return next((part for part in more if part.reference not in references), more[-1])


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Send it as an input_image, input_file or input_audio part on Responses.",
    explains=(*FOLLOWS_FROM_CONTEXT, "attachment-not-counted", "attachment-changed"),
)
def attachment_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An image, file or recording that the model was given before is not given after.

    One that only moved between inline data, a URL and a file id is no loss.
    """
    for ones, others in _by_kind(pair, comparison):
        if len(others) < len(ones):
            part = _odd_one(ones, others)
            evidence = (
                sent(pair.before, part.path, attachment_name(part), public=True),
                sent(pair.after, history_path(pair.after)),
            )
            yield Hit(f"The {attachment_name(part)} is no longer sent.", evidence, part.kind)


def _source(part: Part, comparison: Comparison) -> tuple[str, str] | None:
    """What says which file it is. An upload gets a new id every time, and a signed URL a new query."""
    if part.size:
        return "data", part.reference or ""
    url = (part.reference or "").partition("?")[0]
    return ("address", comparison.texts.mask(url)) if "://" in url else None


def _both(pair: TurnPair, parts: tuple[Part, Part], values: Sequence[str], field: str = "") -> tuple[Evidence, ...]:
    places = zip(pair.turns, parts, values, strict=True)
    return tuple(sent(turn, part.path + field, value, public=bool(field or part.size)) for turn, part, value in places)


@PAIR_RULES.rule("warning", "app", fix="Send the same file.", explains=FOLLOWS_FROM_CONTEXT)
def attachment_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """An attachment has other data, or another address, media type or `detail`, or the model is given one more."""
    for ones, others in _by_kind(pair, comparison):
        if len(others) > len(ones):
            if not pair.drifted:
                part = _odd_one(others, ones)
                shown = sent(pair.after, part.path, attachment_name(part), public=True)
                message = f"This call adds an {attachment_name(part)} that was not sent on this turn before."
                fix = "Send each attachment once: a chain keeps it, and bills it on every turn."
                yield Hit(message, (sent(pair.before, history_path(pair.before)), shown), "added", fix=fix)
            continue
        sources = {_source(part, comparison) for part in others}
        for parts in zip(ones, others, strict=False):
            name, details = attachment_name(parts[1]), [part.detail or "auto" for part in parts]
            was, now = (_source(part, comparison) for part in parts)
            if details[0] != details[1]:
                message = f"The detail of the {name} was {details[0]}, and is {details[1]}."
                fix = "On Responses, detail stands beside image_url."
                yield Hit(message, _both(pair, parts, details, ".detail"), "detail", fix=fix)
            elif was and now and was[0] == now[0] and was not in sources:
                values = [f"{part.size:,} bytes" if part.size else str(part.reference) for part in parts]
                yield Hit(f"The {was[0]} of the {name} has changed.", _both(pair, parts, values), was[0])
            elif was == now and all(types := [part.media or "" for part in parts]) and types[0] != types[1]:
                message = f"The same data is sent as {types[1]} in the {name}, and was {types[0]}."
                yield Hit(message, _both(pair, parts, types), "media type", fix="Give the file's own media type.")
