"""Which turn after stands for which turn before. docs/compare.md lists the ways, in the order that they are tried."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import product

from tapdiff.analysis.compare.matches import MOST_RIVALS, Matches, groups
from tapdiff.analysis.compare.openings import Conversations, Openings, answered_tools, asks
from tapdiff.analysis.compare.text_similarity import Wording, squeezed, text_of, words, written_out
from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import REPLAY_HEADER, header
from tapdiff.tap.protocols import wire

PAIR_KEYS = ("x-tapdiff-pair", "tapdiff_pair")


class Pairing(Matches):
    def __init__(self, before: Traffic, after: Traffic, wording: Wording, pair_by: str | None = None) -> None:
        super().__init__()
        self.copies: dict[Turn, list[Turn]] = {}  # for a paired turn, the identical ones that stand in for `n`
        self._sides = (before.turns, after.turns)
        self._wording = wording
        trees: list[Conversations] = [{tree[0]: tree for tree in side.conversations()} for side in (before, after)]
        self.tree_of = {turn: tree for side in trees for tree in side.values() for turn in tree}
        self._aligned: set[tuple[Turn, Turn]] = set()

        self._pair_replays(before, after)
        if pair_by and not all(any(_label(turn, (pair_by,)) for turn in turns) for turns in self._sides):
            raise TapdiffError(f"cannot pair by {pair_by}: one side has no call with such a header or metadata key")
        self._pair_labelled((pair_by,) if pair_by else PAIR_KEYS)
        openings = Openings(trees[0], trees[1], wording, self)
        ways = openings.pair_equal, self._find_copies, self._pair_cut_off, self._pair_flattened, openings.pair_similar
        for pair_some in ways:
            pair_some()
            self._align_conversations()
        self._find_copies()

    def _pair_replays(self, before: Traffic, after: Traffic) -> None:
        """A replay names its original. Two replays of one capture name the same ones."""
        keys: dict[Turn, str | None] = {
            turn: header(turn.call.request_headers, REPLAY_HEADER) for turns in self._sides for turn in turns
        }
        if named := set(filter(None, keys.values())):
            self.by_key(*self._sides, keys.get, "replay of the same call")
            keys |= {
                turn: call.id for side in (before, after) for call, turn in side.turn_of.items() if call.id in named
            }
            self.by_key(*self._sides, keys.get, "replay of this call")

    def _pair_labelled(self, names: Sequence[str]) -> None:
        """A label may name one call, or all the calls of a scenario."""
        labels = {turn: label for turns in self._sides for turn in turns if (label := _label(turn, names))}
        for before, after in groups(self.open(self._sides[0]), self.open(self._sides[1]), labels.get):
            if len(before) > 1 or len(after) > 1:
                self._align(before, after, "same pairing key, ")
            if len(self.open(before)) == len(self.open(after)):
                self.by_key(before, after, labels.get, "same pairing key")
        if set(labels).intersection(self._sides[0]) and set(labels).intersection(self._sides[1]):
            self.closed.update(labels)  # the user has said that these have no partner

    def _align_conversations(self) -> None:
        for turn in list(self.how):
            before, after = self.tree_of[turn], self.tree_of[self.partner[turn]]
            if len(before) > 1 and len(after) > 1 and (before[0], after[0]) not in self._aligned:
                self._aligned.add((before[0], after[0]))
                self._align(before, after, "same conversation, ")

    def _align(self, before: list[Turn], after: list[Turn], within: str) -> None:
        """What the app says anchors the turns. The tool rounds between vary with the model."""
        questions = [[turn for turn in turns if asks(turn)] for turns in (before, after)]
        for spell in (self._exact, self._masked, self._steady, self._masked_last):
            self.by_key(questions[0], questions[1], spell, within + "same message")
        self.by_likeness(questions[0], questions[1], self._steady_text, within + "similar message")
        rounds = _tool_rounds(before) | _tool_rounds(after)
        for turn in questions[0]:
            if turn in self.partner:
                self._align_rounds(rounds.get(turn, []), rounds.get(self.partner[turn], []), within)
        # An app may return a tool's result as a user's message.
        results = [[turn for turn in turns if not asks(turn)] for turns in (before, after)]
        self.by_likeness(results[0], questions[1], self._steady_text, within + "similar message")
        self.by_likeness(questions[0], results[1], self._steady_text, within + "similar message")

    def _align_rounds(self, before: list[Turn], after: list[Turn], within: str) -> None:
        if len(before) == len(after) and list(map(answered_tools, before)) == list(map(answered_tools, after)):
            self.by_key(before, after, lambda _: True, within + "results of the same tools")
        self.by_key(
            before, after, lambda turn: (answered_tools(turn), self._masked(turn)), within + "same tool results"
        )
        self.by_key(before, after, answered_tools, within + "results of the same tools")
        if len(before) == len(after):
            for one, another in zip(before, after, strict=True):
                if _offered_tools(another).isdisjoint(answered_tools(one)):
                    self.by_key([one], [another], lambda _: True, within + "results of a renamed tool")

    def _pair_cut_off(self) -> None:
        """A turn that lost its history, or whose history is not in the capture, looks like a new conversation."""
        sides = [self.open(turns) for turns in self._sides]
        if not all(sides):
            return
        last = {turn: self._masked_last(turn) for turns in self._sides for turn in turns}
        asked = Counter(last.values())
        for before, after in groups(sides[0], sides[1], last.get):
            if asked[last[before[0]]] == 2 and not (before[0].parent and after[0].parent):
                self.join(before[0], after[0], "same last message")
                continue
            for follow_ups, fresh in ((before, after), (after, before)):
                cut = [turn for turn in self.open(follow_ups) if turn.parent and self.tree_of[turn][0] in self.partner]
                roots = [turn for turn in self.open(fresh) if turn.parent is None]
                self.by_key(*((cut, roots) if follow_ups is before else (roots, cut)), last.get, "same last message")

    def _pair_flattened(self) -> None:
        """So does one whose history has become the text of a single message. That ends as its last message does."""
        follow_ups = [turn for turn in self.open(self._sides[0]) if turn.parent and asks(turn)]
        fresh = [turn for turn in self.open(self._sides[1]) if turn.parent is None and len(turn.new_items) == 1]
        for before, after in groups(follow_ups, fresh, _last_word):
            for one, another in product(before, after) if len(before) * len(after) <= MOST_RIVALS else ():
                if len(self.open((one, another))) == 2 and written_out(one.context(), text_of(another.new_items)):
                    self.join(one, another, "same history, written out")

    def _find_copies(self) -> None:
        spare: dict[Hashable, list[Turn]] = defaultdict(list)
        wanting = {
            turn: _choices(other) // _choices(turn) - 1 for turn, other in self.partner.items() if _choices(other) > 1
        }
        for side, turns in enumerate(self._sides if wanting else ()):
            for turn in reversed(self.open(turns)):
                spare[side, turn.depth, text_of(turn.system), self._exact(turn)].append(turn)
            for turn in filter(wanting.__contains__, turns):
                copies = self.copies.setdefault(turn, [])
                same = spare[side, turn.depth, text_of(turn.system), self._exact(turn)]
                while same and len(copies) < wanting[turn]:
                    copies.append(same.pop())
                self.closed.update(copies)

    def _exact(self, turn: Turn) -> Hashable:
        return tuple(filter(None, map(canonical, turn.new_items)))

    def _masked(self, turn: Turn) -> str:
        return squeezed(self._wording.mask(text_of(turn.new_items)))

    def _masked_last(self, turn: Turn) -> str | None:
        return squeezed(self._wording.mask(text_of(dialogue(turn.new_items)[-1:]))) or None

    def _steady_text(self, turn: Turn) -> str:
        return self._wording.steady(turn, text_of(turn.new_items))

    def _steady(self, turn: Turn) -> str:
        return squeezed(self._steady_text(turn))


def _choices(turn: Turn) -> int:
    """`n`, where the protocol has it."""
    return max(wire.integer(turn.call.value("n")) or 1, 1)


def _last_word(turn: Turn) -> str | None:
    """A transcript may go on to prompt the assistant."""
    return next((word for word in reversed(words(text_of(turn.new_items[-1:]))) if word != "assistant"), None)


def _label(turn: Turn, names: Sequence[str]) -> str | None:
    metadata = wire.mapping(turn.call.value("metadata"))
    found = (header(turn.call.request_headers, name.lower()) or metadata.get(name) for name in names)
    return wire.text_or_json(next(filter(None, found), None))


def _offered_tools(turn: Turn) -> set[str]:
    return {tool.label for tool in turn.call.request.tools} if turn.call.request else set()


def _tool_rounds(turns: list[Turn]) -> dict[Turn, list[Turn]]:
    """For each turn in which the app speaks, the turns that return tool results until it speaks again."""
    rounds: dict[Turn, list[Turn]] = {}
    for turn in turns:
        rounds[turn] = [] if asks(turn) or turn.parent is None else rounds.get(turn.parent, [])
        if not asks(turn):
            rounds[turn].append(turn)
    return {turn: found for turn, found in rounds.items() if asks(turn)}
