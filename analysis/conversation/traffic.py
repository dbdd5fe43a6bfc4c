"""Calls linked into turns and conversations."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import reduce
from itertools import filterfalse, islice
from operator import attrgetter
from typing import Any, Concatenate, Protocol

from msgspec.structs import replace

from tapdiff.analysis.conversation.canonical import CanonicalItem, by_model, canonical
from tapdiff.analysis.conversation.dialogues import Dialogues, is_opaque, prefix_digests
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Item, Request
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.retries import is_retried_status

_log = logging.getLogger(__name__)

_EMPTY_DIALOGUE = 0  # its digest
RETRY_WINDOW = 50  # identical requests that a retry is sought among, so that a load test is not quadratic
RECENT_ANSWERS = 32  # a pipeline quotes a recent answer; this leaves room for concurrent calls in between
_LONGEST_RETRY_COUNT = 4  # digits


@dataclass
class _StoredConversation:
    whole: bool = False  # its creation and every change since are in the capture
    last: Turn | None = None
    added: list[Item] = field(default_factory=list)


class Rest(Protocol):
    """What the traffic of one batch knows about the rest of a large capture."""

    @property
    def pairs(self) -> Mapping[int, tuple[int, str]]:
        """For each paired turn of a further side, its partner and how they matched. Turns go by `Call.key`."""

    def whole(self, build: Callable[Concatenate["Traffic", ...], Any], arguments: tuple[Any, ...]) -> Any: ...

    def answers(self) -> Iterable[Call]:
        """The other calls that are among the `RECENT_ANSWERS` before one of the batch, without their requests."""


class Traffic:
    """Built a call at a time, in time order. Links are sought within a call's own source first.

    It may be one batch of whole conversations. A rule that looks beyond its own conversation uses `whole`, or
    `with_context`, so that it finds the same in either case.
    """

    def __init__(self, calls: Iterable[Call] = ()) -> None:
        self.calls = list(calls)  # in the capture's order
        self.turns: list[Turn] = []
        self.turn_of: dict[Call, Turn] = {}  # attempts, polls and resumed streams too
        self.rest: Rest | None = None  # set if it is one batch
        self._with_context: Traffic | None = None
        self._uses_storage = False
        self.times_sent: Counter[CanonicalItem | None] = Counter()  # of each system message, over all calls
        self._by_response: dict[str, dict[str | None, Turn]] = defaultdict(dict)
        self._items: dict[tuple[str | None, str], Item] = {}
        self._conversations: dict[tuple[str | None, str], _StoredConversation] = defaultdict(_StoredConversation)
        self._digests: dict[Turn, int] = {}  # of the dialogue up to and with the answer
        self._by_answer: dict[Hashable, list[Turn]] = defaultdict(list)  # by the keys of `_answer_keys`
        self._by_prompt: dict[Hashable, list[Turn]] = defaultdict(list)  # by the digest of their dialogue
        self._dialogues = Dialogues()
        self._derived: dict[Callable[..., Any], Any] = {}
        self._moved: dict[Call, int] = {}  # the `order` of a call that its file lists out of time order
        for listed, call in zip(self.calls, _in_time_order(self.calls), strict=True):
            if listed is not call:
                self._moved[call] = listed.order
            self._link(call)

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self._derived.clear()
        self._link(call)

    def narrowed(self, numbers: Container[int], rest: Rest) -> "Traffic":
        """Return the batch of some of its conversations, to which the others are context."""
        batch = copy(self)
        batch.calls = [call for call in self.calls if call.number in numbers]
        batch.turns = [turn for turn in self.turns if turn.call.number in numbers]
        batch.rest, batch._with_context, batch._derived = rest, self, {}
        return batch

    @property
    def with_context(self) -> "Traffic":
        """The traffic, with the turns just before each conversation and the first response with each id."""
        return self._with_context or self

    @property
    def uses_storage(self) -> bool:
        """Whether any call of the capture needs the server to have kept an earlier response."""
        return self._uses_storage or bool(self.rest and self.whole(Traffic._shows_storage))

    def _shows_storage(self) -> bool:
        return self._uses_storage

    def precedes(self, call: Call, another: Call) -> bool:
        return self.position(call) < self.position(another)

    def position(self, call: Call) -> int:
        """Return a key that sorts calls in time order."""
        return self._moved.get(call, call.order)

    def _link(self, call: Call) -> None:
        self._uses_storage = self._uses_storage or call.operation in ("retrieve", "list")
        if call.generates:
            self._add_turn(call)
        elif call.operation in ("retrieve", "cancel") and (turn := self.response(call.resource_id, call.source)):
            self.turn_of[call] = turn
            if call.answered and _is_finished(call) and not _is_finished(turn.final):
                _log.debug("Call #%d fetched the finished response of #%d.", call.number, turn.call.number)
                turn.final = call
                self._index_answer(turn, self._digests[turn])
        elif call.operation == "conversation" and (call.status or 0) < 300:
            self._change_conversation(call)

    def response(self, response_id: str | None, source: str | None) -> Turn | None:
        """Return the turn with a response id. Files can share ids, so another source's counts only if unique."""
        found = self._by_response.get(response_id or "", {})
        return found.get(source) or (next(iter(found.values())) if len(found) == 1 else None)

    def final(self, call: Call) -> Call:
        """Return the call itself, or the poll that fetched its answer from the background."""
        turn = self.turn_of.get(call)
        return turn.final if turn and turn.call is call else call

    def derived[Value](self, build: Callable[["Traffic"], Value]) -> Value:
        """Return `build(self)`, computed once."""
        if build not in self._derived:
            self._derived[build] = build(self)
        value: Value = self._derived[build]
        return value

    def whole[Value, *Arguments](
        self, build: Callable[["Traffic", *Arguments], Value], *arguments: *Arguments
    ) -> Value:
        """Return `build` of the whole capture: for rules that take the rest of it as evidence.

        `build` is a named function, and is always given the same arguments. Of a large capture it sees one batch at a
        time, so it returns what `batches.summary.merge` can add up: counts, sets, arrays, and groups of those.
        """
        if build not in self._derived:
            self._derived[build] = self.rest.whole(build, arguments) if self.rest else build(self, *arguments)
        value: Value = self._derived[build]
        return value

    def in_time_order(self) -> Iterator[Call]:
        """Yield its calls, and for a batch the answers that came shortly before them."""
        others = self.rest.answers() if self.rest else ()
        return _in_time_order(sorted([*self.with_context.calls, *others], key=attrgetter("number")))

    def prompt_texts(self) -> Iterator[str]:
        """Yield the text of each message, tool call and result that a request added to its conversation."""
        items = {item for turn in self.turns for item in (*turn.system, *turn.new_items)}
        return (item.arguments or item.text for item in items)

    def conversations(self) -> list[list[Turn]]:
        """Return each tree of turns, in order of its first call."""
        trees: dict[Turn, list[Turn]] = {}
        for turn in self.turns:
            trees[turn] = trees[turn.parent] if turn.parent else []
            trees[turn].append(turn)
        return [tree for turn, tree in trees.items() if turn.parent is None]

    def billed(self) -> Iterator[Call]:
        """Yield the calls whose usage counts. Polls repeat a response's usage, so only the last one counts."""
        for turn in self.turns:
            yield from turn.attempts
            yield turn.final
        without_turn = {
            (call.source, call.response.id or call.id): call
            for call in self.calls
            if call.operation in ("compact", "prepare", "retrieve") and call.response.usage and call not in self.turn_of
        }
        yield from without_turn.values()

    def _add_turn(self, call: Call) -> None:
        sent = (call.request or Request()).items
        notable = self._dialogues.notable(sent)
        if any(item.kind == "reference" for item in notable):
            sent = tuple([self._resolve(item, call) for item in sent])
            notable = self._dialogues.notable(sent)
        turn = Turn(call, call, sent, sent_system=tuple([item for item in notable if item.is_instruction]))
        stored = self._follow_chain(turn, notable)
        start = self._digests[turn.parent] if turn.parent else _EMPTY_DIALOGUE
        if turn.chained and not turn.past_known and turn.parent is None:
            start = hash(str(call.value("previous_response_id") or call.value("conversation")))
        own = [item for item in turn.added if not item.is_instruction] + _without(sent, turn.sent_system)
        digests = self._dialogues.digests(start, own)
        same_prompt = self._by_prompt[call.source, digests[-1]]
        if earlier := _first_attempt(call, same_prompt):
            _log.debug("Call #%d is a retry of #%d.", call.number, earlier.call.number)
            if earlier.call.protocol != call.protocol:
                _fall_back(earlier, turn, own)
            earlier.attempts += (earlier.call,)
            earlier.call = earlier.final = call
            earlier.sent, earlier.sent_system = turn.sent, turn.sent_system
            turn = earlier
        else:
            turn.new_items = tuple(own if turn.chained else own[self._follow_replay(turn, own, digests) :])
            opaque = any(map(is_opaque, notable))
            has_stored_prompt = call.value("prompt") or call.value("cached_content")
            turn.past_known = turn.past_known and not opaque and call.request is not None and not has_stored_prompt
            if turn.parent:
                turn.depth = turn.parent.depth + 1
                turn.parent.children.append(turn)
                _log.debug("Call #%d continues #%d, linked by %s.", call.number, turn.parent.call.number, turn.link)
            elif turn.chained:
                _log.debug("Call #%d has a %s, but no earlier turn in the capture has that id.", call.number, turn.link)
            self._uses_storage = self._uses_storage or _uses_storage(turn)
            self.turns.append(turn)
            same_prompt.append(turn)
        self.turn_of[call] = turn
        self._index_answer(turn, digests[-1])
        if stored and turn.succeeded:
            stored.last, stored.added = turn, []

    def _resolve(self, item: Item, call: Call) -> Item:
        known = self._items.get((call.source, item.id or "")) if item.kind == "reference" else None
        return replace(known, path=item.path) if known else item

    def _follow_chain(self, turn: Turn, notable: list[Item]) -> _StoredConversation | None:
        call, stored = turn.call, None
        if previous := wire.text(call.value("previous_response_id")):
            turn.link, turn.parent = "previous_response_id", self.response(previous, call.source)
            turn.past_known = turn.parent is not None and turn.parent.past_known
        elif name := call.conversation_id:
            stored = self._conversations[call.source, name]
            turn.link, turn.parent, turn.added = "conversation", stored.last, tuple(stored.added)
            turn.past_known = stored.whole and (stored.last is None or stored.last.past_known)
        parent = turn.parent
        turn.extends_parent = parent is not None
        kept = (*parent.sent_system, *turn.added) if parent else turn.added
        newly_kept = tuple([item for item in kept if item.is_instruction and not item.outside_history])
        turn.kept_system = parent.kept_system + newly_kept if parent else newly_kept
        turn.kept_digest = reduce(_extended_digest, newly_kept, parent.kept_digest if parent else 0)
        turn.update = parent.update if parent else None
        for item in (*turn.added, *notable):
            if item.is_instruction:
                self.times_sent[canonical(item)] += 1
            elif item.kind == "other" and (update := request_adapter(call).read_update(item)):
                turn.update = updated(turn.update or Request(), update)
        return stored

    def _follow_replay(self, turn: Turn, items: list[Item], digests: list[int]) -> int:
        """Link to the last turn whose answer the history holds, and return how many items that accounts for."""
        source, test = turn.call.source, turn.call.test
        for end in range(len(items), 0, -1):
            last = items[end - 1]
            if not by_model(last) or (end < len(items) and by_model(items[end])):
                continue
            start = end
            while start and by_model(items[start - 1]):
                start -= 1
            # Best is the whole history. An app may also trim its start, or rewrite the answer before it replays it.
            keys = [*_answer_keys(digests[end], items[start - 1 : start], items[start:end]), ("prompt", digests[start])]
            for key in keys:
                if candidates := self._by_answer.get((source, test, key)) or self._by_answer.get((source, key)):
                    while len(candidates) > 1 and candidates[0].children:
                        del candidates[0]
                    turn.link, turn.parent = "replay", candidates[0]
                    turn.extends_parent = self._digests[turn.parent] == digests[end]
                    return end
        return 0

    def _index_answer(self, turn: Turn, prompt_digest: int) -> None:
        call, output = turn.final, turn.output
        self._digests[turn] = digest = prefix_digests(prompt_digest, output)[-1]
        if call.response.id and call.answered:
            self._by_response[call.response.id][call.source] = turn
        self._items.update({(call.source, item.id): item for item in output if item.id})
        if output:
            last_input = list(islice((item for item in reversed(turn.sent) if not item.is_instruction), 1))
            for key in (*_answer_keys(digest, last_input, output), ("prompt", prompt_digest)):
                self._by_answer[call.source, key].append(turn)
                if call.test:  # another test may have had the same dialogue
                    self._by_answer[call.source, call.test, key].append(turn)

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


def updated(request: Request, update: Request) -> Request:
    """Return a request with an update's settings and tools in place of those with the same name."""
    settings = {setting.name or setting.path: setting for setting in (*request.settings, *update.settings)}
    tools = {(tool.namespace, tool.label): tool for tool in (*request.tools, *update.tools)}
    return replace(request, settings=tuple(settings.values()), tools=tuple(tools.values()))


def _in_time_order(calls: list[Call]) -> Iterator[Call]:
    """Return each file's calls in time order, if all have a time. Cassetter sorts its entries by method and URL."""
    by_source: dict[str | None, list[Call]] = defaultdict(list)
    for call in calls:
        by_source[call.source].append(call)
    for source, own in by_source.items():
        if source is not None and all(call.started_at for call in own):
            own.sort(key=attrgetter("started_at"))
        own.reverse()
    return (by_source[call.source].pop() for call in calls)


def _uses_storage(turn: Turn) -> bool:
    """Return whether a turn is chained, runs in the background, or sends the last answer's items by id alone."""
    if turn.chained or turn.call.value("background"):
        return True
    items = turn.call.request.items if turn.call.request else ()
    return any(
        item.kind == "reference" or (item.kind == "reasoning" and item.id and not item.encrypted)
        for item in items[len(turn.parent.sent) if turn.parent and turn.extends_parent else 0 :]
    )


def _is_finished(call: Call) -> bool:
    return call.response.finish not in (None, "pending")


def _without(items: tuple[Item, ...], some: tuple[Item, ...]) -> list[Item]:
    if items[: len(some)] == some:  # system messages mostly come first, and a slice needs no look at each item
        return list(items[len(some) :])
    return list(filterfalse(set(some).__contains__, items))


def _extended_digest(digest: int, item: Item) -> int:
    return hash((digest, item))


def _answer_keys(digest: int, last_input: Iterable[Item], answer: Iterable[Item]) -> list[Hashable]:
    """Return keys that identify an answer in a later request, most specific first."""
    comparable = [item for item in answer if canonical(item)]
    call_ids = tuple([item.call_id for item in comparable if item.call_id])
    exchange = hash((*map(canonical, last_input), *map(canonical, comparable)))
    return [("dialogue", digest, call_ids), ("dialogue", digest), ("ends", exchange, call_ids)] if comparable else []


def _first_attempt(call: Call, same_prompt: list[Turn]) -> Turn | None:
    """Return the turn that a call retries. The SDKs send no idempotency key, only a count of their retries."""
    count = _retry_count(call)
    for turn in reversed(same_prompt[-RETRY_WINDOW:]):
        earlier = turn.call
        if turn.children or call.request is None or earlier.test != call.test:
            continue
        if earlier.protocol != call.protocol:
            if not turn.succeeded and not earlier.gaps:
                return turn
        elif (earlier.url, earlier.request) == (call.url, call.request):
            unanswered = not turn.succeeded or earlier.ending not in ("complete", "unknown")
            is_counted_retry = unanswered and _retry_count(earlier) == count - 1
            if is_counted_retry if count else _worth_retrying(earlier):
                return turn
    return None


def _fall_back(earlier: Turn, turn: Turn, own: list[Item]) -> None:
    """Make a turn describe its attempt on another protocol, which may send the history that the first one chained."""
    new = sum(1 for item in earlier.new_items if canonical(item))
    comparable = list(filter(canonical, own))
    earlier.new_items = tuple(comparable[max(len(comparable) - new, 0) :])
    earlier.link = turn.link or ("replay" if earlier.parent else None)
    earlier.added, earlier.kept_system, earlier.kept_digest = turn.added, turn.kept_system, turn.kept_digest


def _retry_count(call: Call) -> int:
    count = header(call.request_headers, "x-stainless-retry-count") or ""
    return int(count) if count.isascii() and count.isdigit() and len(count) <= _LONGEST_RETRY_COUNT else 0


def _worth_retrying(call: Call) -> bool:
    """Return whether an identical request after this call is a retry, and not the same prompt sent on purpose."""
    match outcome(call):
        case Outcome.HTTP_ERROR:
            return is_retried_status(call.status)
        case Outcome.API_ERROR:
            return call.answered  # it failed partway; a bare error under 200 rejects the request itself
        case Outcome.NO_RESPONSE | Outcome.TRUNCATED | Outcome.STALLED | Outcome.CLIENT_CLOSED:
            return True
    return False
