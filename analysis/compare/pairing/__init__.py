"""Decides which turn of AFTER corresponds to which turn of BEFORE. docs/compare.md lists the ways, in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product

from tapdiff.analysis.compare.pairing.conversations import ConversationMatcher, Conversations
from tapdiff.analysis.compare.pairing.matches import MAX_COMBINATIONS, Matches
from tapdiff.analysis.compare.text_similarity import TextMatcher, is_transcript, similarity, without_spaces, words
from tapdiff.analysis.compare.turns import answered_tools, is_user_turn, offered_tools, text_of
from tapdiff.analysis.conversation.canonical import canonical, dialogue, stable_hash
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import PAIR_HEADER, REPLAY_HEADER, header
from tapdiff.tap.model import Call, Item
from tapdiff.tap.protocols import wire

PAIR_KEYS = (PAIR_HEADER, "tapdiff_pair")

_FIXTURE_LABEL = "fixture "  # begins the test of a call that a shared fixture made; see record/startup/
_CONVINCING_SIMILARITY = 0.8  # two different questions from one template rarely share this many of their words


class TurnPairing(Matches):
    """The pairs of two runs, made from the most certain evidence to the least."""

    def __init__(self, before: Traffic, after: Traffic, texts: TextMatcher, pair_by: str | None = None) -> None:
        super().__init__(before, after)
        self.copies: dict[Turn, list[Turn]] = {}  # for a paired turn, the identical ones that stand in for `n`
        self._sides = (before.turns, after.turns)
        self._texts = texts
        sides: list[Conversations] = [{turns[0]: turns for turns in side.conversations()} for side in (before, after)]
        self.conversation_of = {turn: turns for side in sides for turns in side.values() for turn in turns}
        self._aligned: set[tuple[Turn, Turn]] = set()
        self._conversations = ConversationMatcher(sides[0], sides[1], texts, self)
        self._pair_by = pair_by
        self._label_names = (pair_by,) if pair_by else PAIR_KEYS
        self._labels = {
            turn: label for turns in self._sides for turn in turns if (label := label_of(turn.call, self._label_names))
        }
        if after.rest:
            self._restore(after.rest.pairs)

    def _restore(self, pairs: Mapping[int, tuple[int, str]]) -> None:
        """Take over the pairs that were made before this batch was loaded (indexed.py)."""
        by_key = {turn.call.key: turn for turn in self._sides[0]}
        for after in self._sides[1]:
            if known := pairs.get(after.call.key):
                before = by_key[known[0]]
                self.partner[before], self.partner[after], self.matched_by[before] = after, before, known[1]
                self._aligned.add((self.first_turn(before), self.first_turn(after)))

    def complete(self) -> None:
        """Make all pairs. A batch of a large run has them already."""
        if self.traffic[1].rest:
            self._exclude_labelled()
            self._find_copies()
        else:
            self.pair_equal()
            self.pair_rest()

    def pair_equal(self) -> None:
        """Make the pairs that rest on a label or on equal prompts."""
        self._pair_replays(*self.traffic)
        if self._pair_by and not self._both_have_labels():
            raise TapdiffError(
                f"cannot pair by {self._pair_by}: one side has no call with such a header or metadata key"
            )
        self._pair_labelled()
        self._exclude_labelled()
        self._take_steps(self._conversations.pair_equal, self._find_copies)

    def pair_rest(self) -> None:
        self._take_steps(self._pair_by_last_message, self._pair_transcripts, self._conversations.pair_similar)
        self._find_copies()
        self._take_steps(self._pair_last_in_test)

    def _take_steps(self, *steps: Callable[[], None]) -> None:
        for step in steps:
            step()
            self._align_conversations()

    def first_turn(self, turn: Turn) -> Turn:
        return self.conversation_of[turn][0]

    def is_guess(self, before: Turn) -> bool:
        """Return whether a pair rests on loosely similar messages, in a conversation that opens as others do."""
        if self.matched_by[before] != "same conversation, similar message":
            return False
        texts = self._unquoted_text(before), self._unquoted_text(self.partner[before])
        if similarity(*texts) >= _CONVINCING_SIMILARITY:
            return False
        first = self.first_turn(before)
        tests = self.traffic[0].whole(_openings, self._texts.mask)[stable_hash(self._masked_key(first))]
        test = self.common_test(first)
        common = self.whole_common_tests()
        return sum(count for name, count in tests.items() if (name if name in common else None) == test) > 1

    def repeated(self, turn: Turn) -> Turn | None:
        """Return the paired turn whose very request an unpaired one sends again."""
        return (
            self._paired_requests.get((turn.call.side, turn.call.request, turn.parent)) if turn.call.request else None
        )

    @cached_property
    def _paired_requests(self) -> dict[Hashable, Turn]:
        turns = (turn for turns in self._sides for turn in turns if turn in self.partner)
        return {(turn.call.side, turn.call.request, turn.parent): turn for turn in turns}

    def repeats_fixture(self, turn: Turn) -> bool:
        """Return whether an unpaired turn is a shared fixture's, run again, as by each worker of pytest-xdist."""
        if not (turn.call.test or "").startswith(_FIXTURE_LABEL):
            return False
        return (turn.call.side, turn.call.test, self._step_key(turn)) in self._fixture_steps

    @cached_property
    def _fixture_steps(self) -> set[Hashable]:
        turns = (turn for turn in self.partner if (turn.call.test or "").startswith(_FIXTURE_LABEL))
        return {(turn.call.side, turn.call.test, self._step_key(turn)) for turn in turns}

    def why_unpaired(self, turn: Turn) -> str:
        """Return the reason that a turn has no partner, as a clause that quotes no content."""
        if turn in self.excluded:
            return "the other run has no call left with its pairing key"
        if not any(member in self.partner for member in self.conversation_of[turn]):
            where = "its test in the other run" if self.common_test(turn) else "the other run"
            return f"no unpaired conversation of {where} opens with the same message, or a clearly similar one"
        if is_user_turn(turn):
            return "its conversation is paired, but has no such message in the other run"
        return "its conversation is paired, but returns no results of these tools at this point in the other run"

    def _pair_replays(self, before: Traffic, after: Traffic) -> None:
        """A replayed call names its original. Two replays of one capture name the same originals."""
        keys: dict[Turn, str | None] = {
            turn: header(turn.call.request_headers, REPLAY_HEADER) for turns in self._sides for turn in turns
        }
        if originals := set(filter(None, keys.values())):
            self.join_by_key(*self._sides, keys.get, "replay of the same call")
            for side in (before, after):
                keys |= {turn: call.id for call, turn in side.turn_of.items() if call.id in originals}
            self.join_by_key(*self._sides, keys.get, "replay of this call")

    def _pair_labelled(self) -> None:
        """A label may name one call, or all the calls of a scenario."""
        labels = self._labels
        for before, after in self.group_by_key(
            self.available(self._sides[0]), self.available(self._sides[1]), labels.get
        ):
            if len(before) > 1 or len(after) > 1:
                self._align(before, after, "same pairing key, ")
            if len(self.available(before)) == len(self.available(after)):
                self.join_by_key(before, after, labels.get, "same pairing key")

    def _exclude_labelled(self) -> None:
        if self._labels and self._both_have_labels():
            self.excluded.update(self._labels)  # a labelled call pairs by its label alone

    def _both_have_labels(self) -> bool:
        names = self._label_names
        return all(_has_labels(side, names) or side.whole(_has_labels, names) for side in self.traffic)

    def _align_conversations(self) -> None:
        """Pair the other turns of any two conversations that have a pair of turns."""
        for turn in list(self.matched_by):
            before, after = self.conversation_of[turn], self.conversation_of[self.partner[turn]]
            if len(before) > 1 and len(after) > 1 and (before[0], after[0]) not in self._aligned:
                self._aligned.add((before[0], after[0]))
                self._align(before, after, "same conversation, ")

    def _align(self, before: list[Turn], after: list[Turn], prefix: str) -> None:
        """Pair the user turns first, then the tool rounds after each, which vary with the model."""
        user_before, user_after = ([turn for turn in turns if is_user_turn(turn)] for turns in (before, after))
        for key in (_exact_key, self._masked_key, self._unquoted_key, self._last_message_key):
            self.join_by_key(user_before, user_after, key, prefix + "same message")
        self.join_similar(user_before, user_after, self._unquoted_text, prefix + "similar message")
        rounds = _tool_rounds(before) | _tool_rounds(after)
        for turn in user_before:
            if turn in self.partner:
                self._align_rounds(rounds.get(turn, []), rounds.get(self.partner[turn], []), prefix)
        # An app may return a tool's result as a user's message.
        rounds_before, rounds_after = ([turn for turn in turns if not is_user_turn(turn)] for turns in (before, after))
        self.join_similar(rounds_before, user_after, self._unquoted_text, prefix + "similar message")
        self.join_similar(user_before, rounds_after, self._unquoted_text, prefix + "similar message")

    def _align_rounds(self, before: list[Turn], after: list[Turn], prefix: str) -> None:
        def tools_and_results(turn: Turn) -> Hashable:
            return answered_tools(turn), self._masked_key(turn)

        if list(map(answered_tools, before)) != list(map(answered_tools, after)):
            self.join_by_key(before, after, tools_and_results, prefix + "same tool results")
        self.join_by_key(before, after, answered_tools, prefix + "results of the same tools")
        if len(before) == len(after):
            for one, another in zip(before, after, strict=True):
                renamed = {tool.label for tool in offered_tools(another)}.isdisjoint(answered_tools(one))
                if renamed and self._may_pair(one, another):
                    self.join(one, another, prefix + "results of a renamed tool")

    def _pair_by_last_message(self) -> None:
        """A turn that lost its history, or whose history is not in the capture, looks like a new conversation."""
        sides = [self.available(turns) for turns in self._sides]
        if not all(sides):
            return
        keys = {turn: self._last_message_key(turn) for turns in self._sides for turn in turns}
        counts = Counter((self.common_test(turn), key) for turn, key in keys.items())
        for before, after in self.group_by_key(sides[0], sides[1], keys.get):
            once_on_each_side = counts[self.common_test(before[0]), keys[before[0]]] == 2
            if once_on_each_side and not (before[0].parent and after[0].parent):
                self.join(before[0], after[0], "same last message")
            else:
                self.join_by_key(self._follow_ups(before), _first_turns(after), keys.get, "same last message")
                self.join_by_key(_first_turns(before), self._follow_ups(after), keys.get, "same last message")

    def _follow_ups(self, turns: list[Turn]) -> list[Turn]:
        """Return those that continue a conversation whose first turn is paired."""
        return [turn for turn in turns if turn.parent and self.first_turn(turn) in self.partner]

    def _pair_transcripts(self) -> None:
        """A turn whose history has become the text of one message ends with the same word as before."""
        follow_ups = [turn for turn in self.available(self._sides[0]) if turn.parent and is_user_turn(turn)]
        single_messages = [turn for turn in _first_turns(self.available(self._sides[1])) if len(turn.new_items) == 1]
        for before, after in self.group_by_key(follow_ups, single_messages, _last_word):
            if len(before) * len(after) > MAX_COMBINATIONS:
                continue
            for one, another in product(before, after):
                if self._may_pair(one, another) and is_transcript(text_of(another.new_items), one.context()):
                    self.join(one, another, "same history, written out")

    def _pair_last_in_test(self) -> None:
        """Pair the one conversation that a test has left on each side, however its prompt was rewritten."""

        def begins_in_test(turn: Turn) -> bool:
            if not self.common_test(turn) or (turn.parent and turn.parent.call.test == turn.call.test):
                return False
            return self._texts.caller(turn) is None  # a conversation that a tool began was the model's choice

        left_before, left_after = (list(filter(begins_in_test, self.available(turns))) for turns in self._sides)
        for before, after in self.group_by_key(left_before, left_after, self.common_test):
            if len(before) == len(after) == 1:
                self.join(before[0], after[0], "same test")

    def _step_key(self, turn: Turn) -> Hashable:
        system = self._texts.mask(text_of(turn.system))
        return system, self._masked_key(self.first_turn(turn)), turn.depth, self._masked_key(turn)

    def _find_copies(self) -> None:
        """Attach identical unpaired calls to a turn whose partner asks for several choices with `n`."""
        wanted = {
            turn: _choices(other) // _choices(turn) - 1 for turn, other in self.partner.items() if _choices(other) > 1
        }
        if not wanted:
            return
        for turns in self._sides:
            spare: dict[Hashable, list[Turn]] = defaultdict(list)
            for turn in reversed(self.available(turns)):
                spare[self._copy_key(turn)].append(turn)
            for turn in turns:
                if turn in wanted:
                    copies, identical = self.copies.setdefault(turn, []), spare[self._copy_key(turn)]
                    while identical and len(copies) < wanted[turn]:
                        copies.append(identical.pop())
                    self.excluded.update(copies)

    def _copy_key(self, turn: Turn) -> Hashable:
        return self.common_test(turn), turn.depth, text_of(turn.system), _exact_key(turn)

    def _may_pair(self, before: Turn, after: Turn) -> bool:
        is_same_test = self.common_test(before) == self.common_test(after)
        return is_same_test and self.available((before, after)) == [before, after]

    def _masked_key(self, turn: Turn) -> str:
        return without_spaces(self._texts.mask(text_of(turn.new_items)))

    def _last_message_key(self, turn: Turn) -> str | None:
        return last_message_key(turn.new_items, self._texts.mask)

    def _unquoted_text(self, turn: Turn) -> str:
        return self._texts.mask_quotes(turn, text_of(turn.new_items))

    def _unquoted_key(self, turn: Turn) -> str:
        return without_spaces(self._unquoted_text(turn))


def last_message_key(items: Iterable[Item], mask: Mask) -> str | None:
    return without_spaces(mask(text_of(dialogue(items)[-1:]))) or None


def _openings(traffic: Traffic, mask: Mask) -> dict[int, dict[str | None, int]]:
    """Return how many conversations open with each masked message, by its digest and their test."""
    counts: dict[int, dict[str | None, int]] = defaultdict(dict)
    for turn in _first_turns(traffic.turns):
        tests = counts[stable_hash(without_spaces(mask(text_of(turn.new_items))))]
        tests[turn.call.test] = tests.get(turn.call.test, 0) + 1
    return counts


def _has_labels(traffic: Traffic, names: Sequence[str]) -> bool:
    return any(label_of(turn.call, names) for turn in traffic.turns)


def _exact_key(turn: Turn) -> Hashable:
    return tuple(filter(None, map(canonical, turn.new_items)))


def _first_turns(turns: list[Turn]) -> list[Turn]:
    return [turn for turn in turns if turn.parent is None]


def _choices(turn: Turn) -> int:
    return max(wire.integer(turn.call.value("n")) or 1, 1)


def _last_word(turn: Turn) -> str | None:
    """A transcript may end with "assistant:", to prompt the answer."""
    return next((word for word in reversed(words(text_of(turn.new_items[-1:]))) if word != "assistant"), None)


def label_of(call: Call, names: Sequence[str]) -> str | None:
    metadata = wire.mapping(call.value("metadata"))
    found = (header(call.request_headers, name.lower()) or metadata.get(name) for name in names)
    return wire.text_or_json(next(filter(None, found), None))


def _tool_rounds(turns: list[Turn]) -> dict[Turn, list[Turn]]:
    """Return, for each user turn, the tool rounds that follow it."""
    rounds: dict[Turn, list[Turn]] = {}
    for turn in turns:
        if turn.parent is None or is_user_turn(turn):
            rounds[turn] = []
        else:
            rounds[turn] = rounds.get(turn.parent, [])
            rounds[turn].append(turn)
    return {turn: found for turn, found in rounds.items() if is_user_turn(turn)}
