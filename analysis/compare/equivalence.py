"""What two runs of one app may differ in, beyond the diff's own equivalences: volatile text, and the model's output."""

import re
from collections.abc import Iterator

from tapdiff.analysis.compare.text_similarity import MIN_QUOTE_LENGTH, similarity
from tapdiff.analysis.conversation.canonical import by_model, canonical, stable_hash
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Equivalence
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.tap.model import Item, Part
from tapdiff.tap.protocols import wire

_MIN_REWORDING_SIMILARITY = 0.3  # unrelated sentences share about this much in words such as "the" and "is"
# S3, Cloud Storage and CloudFront write Signature, Azure writes sig, and other stores a token.
_SIGNED_QUERY = re.compile(r"[?&][\w-]*(?:sig|signature|signed|token)=", re.IGNORECASE)


class ModelOutput:
    """All that the models wrote in either run, to tell it from the examples that an app scripts into a history."""

    def __init__(self, *sides: Traffic) -> None:
        turns = [turn for side in sides for turn in side.turns]
        output = [(item, turn) for turn in turns for item in turn.response.items]
        self._other_batches = [side for side in sides if side.rest]
        self._written = {_content(item) for item, _ in output}
        self._preambles = {canonical(item) for item, turn in output if turn.response.finish == "tool_calls"}
        sent_calls = [item for turn in turns for item in turn.new_items if item.kind == "tool_call"]
        known_ids = {item.call_key for item in (*sent_calls, *(item for item, _ in output)) if item.kind == "tool_call"}
        # By its content too, since some servers give the calls of every conversation the same ids.
        self._scripted_results = {
            (item.call_key, canonical(item)) for turn in turns for item in self._scripted_in(turn, known_ids)
        }

    def _scripted_in(self, turn: Turn, known_ids: set[str | None]) -> Iterator[Item]:
        """A result whose call is outside the capture cannot be held against that call, so it counts as history."""
        ids = {item.call_key for item in turn.new_items if item.kind == "tool_call" and not self.wrote(item)}
        for item in turn.new_items:
            if item.kind == "tool_result" and (item.call_key in ids or not (turn.parent or item.call_key in known_ids)):
                yield item

    def wrote(self, item: Item) -> bool:
        if (content := _content(item)) is None or content in self._written:
            return content is not None
        sides = self._other_batches if by_model(item) or item.kind == "other" else ()
        return any(stable_hash(content) in side.whole(_written) for side in sides)

    def is_preamble(self, item: Item) -> bool:
        """Return whether an item is text that the model wrote beside its tool calls."""
        return item.kind == "message" and canonical(item) in self._preambles

    def is_tool_round(self, item: Item) -> bool:
        """Return whether an item is a tool call that the model made, or the result of one."""
        if item.kind == "tool_result":
            return (item.call_key, canonical(item)) not in self._scripted_results
        return item.kind == "tool_call" and self.wrote(item)


def _content(item: Item) -> object:
    """An item of a type that tapdiff does not know goes by that type."""
    return (item.wire_type,) if item.kind == "other" else canonical(item)


def _written(traffic: Traffic) -> set[int]:
    return {stable_hash(_content(item)) for turn in traffic.turns for item in turn.response.items}


class Masked(Equivalence):
    """Timestamps, ids and the `volatile` patterns are no difference."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask

    def mask(self, text: str) -> str:
        return self._mask(text)

    def same_value(self, source: object, target: object) -> bool:
        """Return whether two JSON values are the same once masked. A timestamp may be a number."""
        return self.mask(wire.to_json(source)) == self.mask(wire.to_json(target))

    def same_reference(self, source: Part, target: Part) -> bool:
        """An upload gets a new file id every time, and a signed URL a new query."""
        if source.size or target.size:
            return False
        one, another = (_without_signature(part.reference or "") for part in (source, target))
        return self.mask(one) == self.mask(another) if "://" in one + another else bool(one and another)

    def is_rewording(self, source: Item, target: Item) -> bool:
        one, another = source.text, target.text
        if source.role != "user" or one in another or another in one:
            return True
        return similarity(one, another) >= _MIN_REWORDING_SIMILARITY


def _without_signature(url: str) -> str:
    """Any other query may be all that names the file."""
    return url.partition("?")[0] if _SIGNED_QUERY.search(url) else url


class InHistory(Masked):
    """Of the model's answers and tool rounds, only their presence counts. Other rules compare their content."""

    def __init__(self, mask: Mask, model_output: ModelOutput, shortest_answer: int) -> None:
        super().__init__(mask)
        self._model_output = model_output
        self._shortest_answer = shortest_answer

    def opaque(self, item: Item) -> bool:
        if item.kind != "message":
            return self._model_output.is_tool_round(item)
        return item.role == "assistant" and self._model_output.wrote(item) and self._is_long_enough(item)

    def _is_long_enough(self, answer: Item) -> bool:
        return not self._shortest_answer or len(answer.text) >= self._shortest_answer


class Equivalences:
    """One instance of each for a comparison, since the diff caches its results by instance."""

    def __init__(self, mask: Mask, model_output: ModelOutput) -> None:
        self.masked = Masked(mask)
        self.follow_up = InHistory(mask, model_output, 0)
        # In a first turn, a short answer such as "yes" is the app's example, even if a model wrote it elsewhere.
        self.first_turn = InHistory(mask, model_output, MIN_QUOTE_LENGTH)
