"""Calls linked into turns and conversations."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Item, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import meaning

_RETRIED_STATUSES = (408, 409, 429)
_NOTHING_SAID = 0


@dataclass
class _StoredConversation:
    whole: bool = False  # its creation and every change since are in the capture
    last: Turn | None = None
    added: list[Item] = field(default_factory=list)


class Traffic:
    """Built a call at a time, in time order. Links are sought within a call's own source first."""

    def __init__(self, calls: Iterable[Call] = ()) -> None:
        self.calls = list(calls)  # in the capture's order
        self.turns: list[Turn] = []
        self.turn_of: dict[Call, Turn] = {}  # attempts, polls and resumed streams too
        self._by_response: dict[str, dict[str | None, Turn]] = defaultdict(dict)
        self._items: dict[tuple[str | None, str], Item] = {}
        self._conversations: dict[tuple[str | None, str], _StoredConversation] = defaultdict(_StoredConversation)
        self._digests: dict[Turn, int] = {}  # of the dialogue up to and with the answer
        self._waiting: dict[Hashable, list[Turn]] = defaultdict(list)  # turns by what their follow-up would hold
        self._asked: dict[Hashable, list[Turn]] = defaultdict(list)
        self._derived: dict[Callable[[Traffic], Any], Any] = {}
        self._moved: dict[Call, int] = {}  # the `order` of a call that its file lists out of turn
        for listed, call in zip(self.calls, _as_made(self.calls), strict=True):
            if listed is not call:
                self._moved[call] = listed.order
            self._link(call)

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self._derived.clear()
        self._link(call)

    def precedes(self, call: Call, another: Call) -> bool:
        return self._moved.get(call, call.order) < self._moved.get(another, another.order)

    def _link(self, call: Call) -> None:
        if call.generates:
            self._add_turn(call)
        elif call.operation in ("retrieve", "cancel") and (turn := self.response(call.resource_id, call.source)):
            self.turn_of[call] = turn
            if (
                call.answered
                and turn.response.finish in (None, "pending")
                and call.response.finish not in (None, "pending")
            ):
                turn.final = call
                self._note_answer(turn, self._digests[turn])
        elif call.operation == "conversation" and (call.status or 0) < 300:
            self._change_conversation(call)

    def response(self, response_id: str | None, source: str | None) -> Turn | None:
        """Separate files can share an id, so another source's turn counts only where it is the only one."""
        found = self._by_response.get(response_id or "", {})
        return found.get(source) or (next(iter(found.values())) if len(found) == 1 else None)

    def derived[Value](self, build: Callable[["Traffic"], Value]) -> Value:
        """`build(self)`, worked out once: for rules that take the rest of the capture as evidence."""
        if build not in self._derived:
            self._derived[build] = build(self)
        value: Value = self._derived[build]
        return value

    def conversations(self) -> list[list[Turn]]:
        """Each tree of turns, in order of its first call."""
        trees: dict[Turn, list[Turn]] = {}
        for turn in self.turns:
            trees[turn] = trees[turn.parent] if turn.parent else []
            trees[turn].append(turn)
        return [tree for turn, tree in trees.items() if turn.parent is None]

    def billed(self) -> Iterator[Call]:
        """The calls whose usage counts. Polls repeat a response's usage, so only the one that finished it does."""
        for turn in self.turns:
            yield from turn.attempts
            yield turn.final
        strangers = {
            (call.source, call.response.id or call.id): call
            for call in self.calls
            if call.operation in ("compact", "retrieve") and call.response.usage and call not in self.turn_of
        }
        yield from strangers.values()

    def _add_turn(self, call: Call) -> None:
        turn = Turn(call, call, tuple([self._resolve(item, call) for item in (call.request or Request()).items]))
        stored = self._follow_chain(turn)
        start = self._digests[turn.parent] if turn.parent else _NOTHING_SAID
        if turn.chained and not turn.past_known and turn.parent is None:
            start = hash(str(call.value("previous_response_id") or call.value("conversation")))
        own = [item for item in (*turn.added, *turn.sent) if not item.is_instruction]
        digests = _digests(start, own)
        same_question = self._asked[call.source, digests[-1]]
        if earlier := _first_attempt(call, same_question):
            earlier.attempts += (earlier.call,)
            earlier.call = earlier.final = call
            earlier.sent = turn.sent
            turn = earlier
        else:
            turn.new_items = tuple(own if turn.chained else own[self._follow_replay(turn, own, digests) :])
            opaque = any(item.kind == "reference" or item.wire_type == "compaction" for item in turn.sent)
            turn.past_known = turn.past_known and not opaque and call.request is not None and not call.value("prompt")
            if turn.parent:
                turn.depth = turn.parent.depth + 1
                turn.parent.children.append(turn)
            self.turns.append(turn)
            same_question.append(turn)
        self.turn_of[call] = turn
        self._note_answer(turn, digests[-1])
        if stored and turn.succeeded:
            stored.last, stored.added = turn, []

    def _resolve(self, item: Item, call: Call) -> Item:
        known = self._items.get((call.source, item.id or "")) if item.kind == "reference" else None
        return replace(known, path=item.path) if known else item

    def _follow_chain(self, turn: Turn) -> _StoredConversation | None:
        call, stored = turn.call, None
        conversation = call.request and call.request.setting("conversation")
        if previous := wire.text(call.value("previous_response_id")):
            turn.link, turn.parent = "previous_response_id", self.response(previous, call.source)
            turn.past_known = turn.parent is not None and turn.parent.past_known
        elif conversation and (name := wire.text(meaning(conversation))):
            stored = self._conversations[call.source, name]
            turn.link, turn.parent, turn.added = "conversation", stored.last, tuple(stored.added)
            turn.past_known = stored.whole and (stored.last is None or stored.last.past_known)
        parent = turn.parent
        turn.extends_parent = parent is not None
        kept = (*parent.system, *turn.added) if parent else turn.added
        turn.kept_system = tuple([item for item in kept if item.is_instruction and item.path != "instructions"])
        return stored

    def _follow_replay(self, turn: Turn, items: list[Item], digests: list[int]) -> int:
        """Finds the turn whose answer the history ends with, and gives the number of items that are old."""
        source = turn.call.source
        for end in range(len(items), 0, -1):
            last = items[end - 1]
            if not by_model(last) or (end < len(items) and by_model(items[end])):
                continue
            start = end
            while start and by_model(items[start - 1]):
                start -= 1
            # Best is the whole history. An app may also trim its start, or rewrite the answer before it replays it.
            keys = [*_answer_keys(digests[end], items[start - 1 : start], items[start:end]), ("asked", digests[start])]
            for key in keys:
                if waiting := self._waiting.get((source, key)):
                    while len(waiting) > 1 and waiting[0].children:
                        del waiting[0]
                    turn.link, turn.parent = "replay", waiting[0]
                    turn.extends_parent = self._digests[turn.parent] == digests[end]
                    return end
        return 0

    def _note_answer(self, turn: Turn, asked: int) -> None:
        call, output = turn.final, turn.output
        self._digests[turn] = said = _digests(asked, output)[-1]
        if call.response.id and call.answered:
            self._by_response[call.response.id][call.source] = turn
        self._items.update({(call.source, item.id): item for item in output if item.id})
        if output:
            question = [item for item in turn.sent if not item.is_instruction][-1:]
            for key in (*_answer_keys(said, question, output), ("asked", asked)):
                self._waiting[call.source, key].append(turn)

    def _change_conversation(self, call: Call) -> None:
        created = call.method == "POST" and call.resource_id is None
        name = call.response.id if created else call.resource_id
        if not name or call.method == "GET":
            return
        if created:
            self._conversations[call.source, name] = _StoredConversation(
                whole=call.request is not None or not call.gaps
            )
        stored = self._conversations[call.source, name]
        stored.added += call.request.items if call.request else ()
        stored.whole = stored.whole and call.method != "DELETE"


def _as_made(calls: list[Call]) -> Iterator[Call]:
    """Each file's calls by their times, if all have one. Cassetter, for one, sorts its entries by method and URL."""
    by_source: dict[str | None, list[Call]] = defaultdict(list)
    for call in calls:
        by_source[call.source].append(call)
    for source, own in by_source.items():
        if source is not None and all(call.started_at for call in own):
            own.sort(key=attrgetter("started_at"))
        own.reverse()
    return (by_source[call.source].pop() for call in calls)


def _digests(start: int, items: Iterable[Item]) -> list[int]:
    """For each length of the dialogue, a digest of that much of it."""
    digests = [start]
    for item in items:
        said = canonical(item)
        digests.append(hash((digests[-1], said)) if said else digests[-1])
    return digests


def _answer_keys(said: int, question: Iterable[Item], answer: Iterable[Item]) -> list[Hashable]:
    """Ways to know an answer again in a later request, the surest first."""
    spoken = [item for item in answer if canonical(item)]
    call_ids = tuple([item.call_id for item in spoken if item.call_id])
    exchange = hash((*map(canonical, question), *map(canonical, spoken)))
    return [("said", said, call_ids), ("said", said), ("ends", exchange, call_ids)] if spoken else []


def _first_attempt(call: Call, same_question: list[Turn]) -> Turn | None:
    """The turn that a call tries again. The SDKs send no idempotency key, only a count of their retries."""
    count = _retry_count(call)
    for turn in reversed(same_question[-50:]):
        earlier = turn.call
        if turn.children or call.request is None:
            continue
        if earlier.protocol != call.protocol:
            if not turn.succeeded and not earlier.gaps:
                return turn
        elif (earlier.url, earlier.request) == (call.url, call.request):
            unanswered = not turn.succeeded or earlier.ending not in ("complete", "unknown")
            if (_retry_count(earlier) == count - 1 and unanswered) if count else _worth_retrying(earlier):
                return turn
    return None


def _retry_count(call: Call) -> int:
    count = header(call.request_headers, "x-stainless-retry-count") or ""
    return int(count) if count.isascii() and count.isdigit() and len(count) < 5 else 0


def _worth_retrying(call: Call) -> bool:
    if call.status is None:
        return call.ending in ("no-connection", "timeout", "upstream-closed", "client-closed")
    broke = (
        call.answered and not call.gaps and call.response.finish in (("failed", None) if call.stream else ("failed",))
    )
    return broke or call.status in _RETRIED_STATUSES or call.status >= 500
