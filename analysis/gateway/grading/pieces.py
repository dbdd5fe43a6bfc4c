"""Items cut into the pieces that a gateway may regroup without harm, and two lists of them lined up."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from rapidfuzz.distance import LCSseq

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.analysis.gateway.grading.trace import general
from tapdiff.tap.model import ATTACHMENTS, Item, Part

type Kind = Literal["text", "refusal", "image", "file", "audio", "call", "result", "reasoning", "other"]
type Relation = Literal["same", "regrouped", "moved", "altered", "recast", "lost", "new", "doubled"]

_LOOKAHEAD = 8
_WORDED = ("text", "result", "reasoning")


class Piece(NamedTuple):
    kind: Kind
    speaker: str  # a role, with system and developer as one
    content: str  # the text, a call's arguments, or an attachment's reference
    item: Item
    part: Part | None = None
    inherited: bool = False  # from the history that a server holds, not from the body

    @property
    def path(self) -> str:
        return (self.part or self.item).path

    @property
    def wire_type(self) -> str:
        if self.kind == "text":
            return f"{self.item.role} text"
        if self.kind == "result" and self.item.role:
            return f"{self.item.role} message"
        in_item = self.part is None or self.kind in ("result", "reasoning")
        return (self.item.wire_type if in_item or not self.part else self.part.wire_type) or self.kind

    @property
    def row(self) -> str:
        return _row(self.path, self.wire_type)


@lru_cache(maxsize=1 << 14)
def _row(path: str, wire_type: str) -> str:
    return path if path == "instructions" else f"{general(path)} ({wire_type})"


class Link(NamedTuple):
    relation: Relation
    source: Piece | None
    target: Piece | None


def cut(items: Iterable[Item], *, inherited: bool = False) -> list[Piece]:
    pieces = [piece for item in items for piece in _cut_item(item)]
    return [piece._replace(inherited=True) for piece in pieces] if inherited else pieces


@lru_cache(maxsize=1 << 16)
def _cut_item(item: Item) -> tuple[Piece, ...]:
    if item.kind == "tool_call":
        return (Piece("call", "assistant", canonical_json(item.arguments or "{}"), item),)
    if item.kind == "reasoning":
        thoughts = [Piece("reasoning", "assistant", p.text.strip(), item, p) for p in item.parts if p.text.strip()]
        return tuple(thoughts) or ((Piece("reasoning", "assistant", "", item),) if item.encrypted or item.id else ())
    if item.kind not in ("message", "tool_result"):
        carries_tools = item.wire_type == "additional_tools"  # which are traced as tools
        return () if carries_tools else (Piece("other", "", f"{item.wire_type or item.kind} {item.name or ''}", item),)
    speaker = "tool" if item.kind == "tool_result" else "system" if item.is_instruction else item.role or "user"
    pieces = tuple([piece for part in item.parts if (piece := _cut_part(part, item, speaker))])
    if not pieces and '"images":' in (item.extra or ""):  # where OpenRouter and LiteLLM put a picture that was made
        return (Piece("other", speaker, "images", item, Part("other", f"{item.path}.images", wire_type="images")),)
    return pieces or ((Piece("result", speaker, "", item),) if speaker == "tool" else ())


def _cut_part(part: Part, item: Item, speaker: str) -> Piece | None:
    if part.kind in ("image", "file", "audio"):
        return Piece(part.kind, speaker, part.text or part.reference or "", item, part)
    if part.kind == "other" and not part.text:
        return Piece("other", speaker, part.wire_type or "", item, part)
    if not (text := part.text.strip()):
        return None
    if speaker == "tool":
        return Piece("result", speaker, canonical_json(text), item, part)
    return Piece("refusal" if part.kind == "refusal" else "text", speaker, text, item, part)


@dataclass
class _Side:
    pieces: list[Piece]
    tool_names: Mapping[str, str]
    free: dict[int, Piece] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._calls = {piece.item.call_id: piece for piece in self.pieces if piece.kind == "call"}

    def name(self, piece: Piece) -> str | None:
        return self.tool_names.get(piece.item.name or "", piece.item.name) if piece.kind == "call" else None

    def saying(self, piece: Piece) -> Hashable:
        # Chat has no room for an image in a tool's result, so a faithful gateway hands it over as the user.
        speaker = "" if piece.kind in ATTACHMENTS else piece.speaker
        return piece.kind, speaker, piece.item.choice, self.name(piece), piece.content

    def identity(self, piece: Piece) -> Hashable:
        """Results that say the same are told apart by the calls that they answer."""
        call = self._calls.get(piece.item.call_id) if piece.kind == "result" else None
        return self.saying(piece), call and self.saying(call)


def line_up(sources: list[Piece], targets: list[Piece], names: Mapping[str, str], *, back: bool) -> Iterator[Link]:
    """`names` gives the client's name for each upstream tool. `back` says that the source is the upstream side."""
    source, target = _Side(sources, names if back else {}), _Side(targets, {} if back else names)
    source.free, target.free = dict(enumerate(sources)), dict(enumerate(targets))
    numbers: dict[Hashable, int] = {}
    mine = [numbers.setdefault(source.identity(piece), len(numbers)) for piece in sources]
    theirs = [numbers.setdefault(target.identity(piece), len(numbers)) for piece in targets]
    for block in LCSseq.opcodes(mine, theirs).as_matching_blocks():
        for step in range(block.size):
            yield Link("same", source.free.pop(block.a + step), target.free.pop(block.b + step))
    if not source.free and not target.free:
        return
    yield from _by_key("moved", source, target, _Side.identity)
    yield from _by_key("same", source, target, _Side.saying)
    yield from _regrouped(source, target)
    yield from _by_key("recast", source, target, lambda _, piece: (piece.content, piece.item.choice))
    yield from _by_key("altered", source, target, _by_call)
    yield from _by_key("altered", source, target, lambda side, piece: (_place(piece), side.name(piece)))
    yield from (Link("lost", piece, None) for piece in source.free.values())
    said = {source.saying(piece) for piece in sources}
    yield from (Link("doubled" if target.saying(p) in said else "new", None, p) for p in target.free.values())


def _place(piece: Piece) -> Hashable:
    return piece.kind, piece.speaker, piece.item.choice, piece.content if piece.kind == "other" else ""


def _by_call(_: _Side, piece: Piece) -> Hashable:
    return (piece.kind, piece.item.call_id) if piece.item.call_id else object()


def _by_key(
    relation: Relation, source: _Side, target: _Side, key: Callable[[_Side, Piece], Hashable]
) -> Iterator[Link]:
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, piece in target.free.items():
        if relation != "recast" or (piece.content and piece.kind != "call"):
            waiting[key(target, piece)].append(place)
    for place, piece in list(source.free.items()):
        if twins := waiting.get(key(source, piece)):
            yield Link(relation, source.free.pop(place), target.free.pop(twins.popleft()))


def _regrouped(source: _Side, target: _Side) -> Iterator[Link]:
    """Texts that were joined into one, and a text that was split into several."""
    for host, guests, rest in _contained(source.free, target.free):
        whole = target.free[host]
        if rest and (whole.kind != "text" or (whole.speaker == "assistant" and len(guests) == 1)):
            continue  # an answer or a result with more in it is another one
        if rest.startswith("[{") and rest.endswith("}]"):
            continue  # the list of parts itself was made into text
        del target.free[host]
        yield from (Link(_arrival(source.free[at], whole), source.free.pop(at), whole) for at in guests)
        if rest:
            again = any(piece.content == rest for piece in source.pieces)
            yield Link("doubled" if again else "new", None, whole._replace(content=rest))
    for host, guests, rest in _contained(target.free, source.free):
        if not rest:
            whole = source.free.pop(host)
            yield from (Link(_arrival(whole, target.free[at]), whole, target.free.pop(at)) for at in guests)


def _arrival(source: Piece, target: Piece) -> Relation:
    return "regrouped" if (source.kind, source.speaker) == (target.kind, target.speaker) else "recast"


def _contained(small: dict[int, Piece], large: dict[int, Piece]) -> list[tuple[int, list[int], str]]:
    """Each large piece that holds small ones, with them and what is left of it."""
    hosts = [place for place, piece in large.items() if piece.kind in _WORDED]
    rests = {place: large[place].content for place in hosts}
    guests: dict[int, list[int]] = defaultdict(list)
    cursor = 0
    for place, piece in small.items():
        if piece.kind not in _WORDED or not piece.content:
            continue
        near = range(max(cursor - _LOOKAHEAD, 0), min(cursor + _LOOKAHEAD, len(hosts)))
        homes = [n for n in near if _may_hold(large[hosts[n]], piece) and piece.content in rests[hosts[n]]]
        if homes:
            cursor = min(homes, key=lambda n: large[hosts[n]].speaker != piece.speaker)
            rests[hosts[cursor]] = rests[hosts[cursor]].replace(piece.content, "", 1)
            guests[hosts[cursor]].append(place)
    return [(host, places, rests[host].strip()) for host, places in guests.items()]


def _may_hold(host: Piece, guest: Piece) -> bool:
    """A short text may stand in another speaker's by chance."""
    same_speaker = (host.kind, host.speaker) == (guest.kind, guest.speaker)
    return host.item.choice == guest.item.choice and (same_speaker or len(guest.content) >= 8)
