"""Which calls share a file, what it is called, and their order in it. None of it depends on ids or times."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.serve.prompt import recorded_prompt
from tapdiff.snapshot.ids import created_resource
from tapdiff.tap.exchange import TEST_HEADER, header
from tapdiff.tap.model import Call, Item
from tapdiff.tap.outcome import overlaps
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.snapshot.calls import SnapshotCall

SUFFIX = ".yaml"

_LONGEST_TEST_NAME = 80  # characters, which leaves room for a repository's path within Windows' limit of 260
_LONGEST_OPENING = 40
_DIGEST_DIGITS = 8

FILE_NAME = re.compile(rf"[a-z0-9_-]+-[0-9a-f]{{{_DIGEST_DIGITS}}}(?:_[0-9]+)?{re.escape(SUFFIX)}")


@dataclass
class _Conversation:
    """Calls that depend on each other, in the capture's order. It may have no turn, as an upload and its polls."""

    calls: list[Call]
    turns: list[Turn]
    opening: str = ""  # the user's first message, or else the first call's path
    first_request: str = ""
    first_answer: str = ""
    rest: str = ""


def lay_out(traffic: Traffic, written: Mapping[Call, SnapshotCall]) -> dict[str, list[Call]]:
    """Return the calls of each file, by its name. It marks the concurrent ones in `written`."""
    mask = Mask()
    by_name: dict[str, list[_Conversation]] = defaultdict(list)
    for conversation in _conversations(traffic):
        _describe(conversation, written, mask)
        _sort_branches(conversation, traffic, written)
        test = conversation.calls[0].test
        name = _test_name(test) if test else _name(conversation.opening, conversation.opening, _LONGEST_OPENING)
        by_name[name].append(conversation)
    files: dict[str, list[Call]] = defaultdict(list)
    for name, conversations in by_name.items():
        for number, conversation in enumerate(_sorted(conversations), 1):
            has_own_file = number > 1 and conversation.turns and not conversation.calls[0].test
            files[f"{name}_{number:05}{SUFFIX}" if has_own_file else name + SUFFIX] += conversation.calls
    return dict(sorted(files.items()))


def _conversations(traffic: Traffic) -> list[_Conversation]:
    leaders = {call: call for call in traffic.calls}

    def leader(call: Call) -> Call:
        while leaders[call] is not call:
            leaders[call] = leaders[leaders[call]]
            call = leaders[call]
        return call

    creators = {(call.source, name): call for call in reversed(traffic.calls) if (name := created_resource(call))}
    for call in traffic.calls:
        for other in _depended_on(call, traffic, creators):
            leaders[leader(call)] = leader(other)
    found: dict[Call, _Conversation] = defaultdict(lambda: _Conversation([], []))
    for call in sorted(traffic.calls, key=traffic.position):
        found[leader(call)].calls.append(call)
    for turn in traffic.turns:
        found[leader(turn.call)].turns.append(turn)
    return list(found.values())


def _depended_on(call: Call, traffic: Traffic, creators: dict[tuple[str | None, str], Call]) -> Iterator[Call]:
    names = address(call.url).path.split("/")
    if turn := traffic.turn_of.get(call):
        yield turn.call
        # Equal text links two tests only by chance, as when both open with the same question.
        if turn.parent and (turn.chained or _test_header(turn.call) == _test_header(turn.parent.call)):
            yield turn.parent.call
        if setting := call.request and call.request.setting("conversation"):
            names.append(str(setting.meaning))
    elif stored := traffic.response(call.resource_id, call.source):
        yield stored.call
    yield from (creators[call.source, name] for name in names if (call.source, name) in creators)


def _test_header(call: Call) -> str | None:
    return header(call.request_headers, TEST_HEADER)


def _describe(conversation: _Conversation, written: Mapping[Call, SnapshotCall], mask: Mask) -> None:
    if not conversation.turns:
        call = written[conversation.calls[0]]
        conversation.opening = mask(f"{call.method} {address(call.url).path}")
        body = call.request_text or call.request_base64.hex() or wire.to_json(call.request or None)
        conversation.first_request = _digest(mask(call.url + body))
        return
    first, *later = conversation.turns
    prompt = recorded_prompt(first)  # two requests are equal here just where `serve` cannot tell them apart
    conversation.opening = mask(next((item.text for item in first.sent if item.role == "user"), ""))
    # The system prompt comes last, so that an edit to it seldom changes an order.
    conversation.first_request = mask(repr([prompt.items, sorted(prompt.settings), prompt.system]))
    conversation.first_answer = repr([_content(first.output), first.final.status, len(first.attempts)])
    conversation.rest = mask(repr([_content(turn.new_items) for turn in later]))


def _content(items: Sequence[Item]) -> list[object]:
    return list(map(canonical, items))


def _sorted(conversations: list[_Conversation]) -> list[_Conversation]:
    """Sort by content. Equal requests with different answers stay in order, since `serve` plays them in turn."""
    distinct = {(one.first_request, one.first_answer) for one in conversations}
    answers = Counter(request for request, _ in distinct)
    return sorted(
        conversations,
        key=lambda one: (
            bool(one.turns),
            one.opening,
            one.first_request,
            one.rest if answers[one.first_request] == 1 else "",
        ),
    )


def _sort_branches(conversation: _Conversation, traffic: Traffic, written: Mapping[Call, SnapshotCall]) -> None:
    """Put branches that ran at the same time in the order of their content, since which began first is chance."""
    turns = dict.fromkeys(conversation.turns)
    children = {turn: [child for child in turn.children if child in turns] for turn in turns}
    concurrent = [
        siblings
        for siblings in children.values()
        if siblings[1:] and all(overlaps(one.call, siblings[0].final) for one in siblings[1:])
    ]
    for siblings in concurrent:
        siblings.sort(key=lambda turn: repr(_content((*turn.new_items, *turn.output))))
        for turn in siblings:
            written[turn.call].concurrent = True
    if not concurrent:
        return
    ranks: dict[Turn, int] = {}
    pending = [turn for turn in reversed(turns) if turn.parent not in turns]
    while pending:
        ranks[turn := pending.pop()] = len(ranks)
        pending += reversed(children[turn])
    # The turns' calls change places among themselves, and any other call stays where it is.
    moved = [call for call in conversation.calls if call in traffic.turn_of]
    ordered = iter(sorted(moved, key=lambda call: ranks[traffic.turn_of[call]]))
    conversation.calls = [next(ordered) if call in traffic.turn_of else call for call in conversation.calls]


def _test_name(test: str) -> str:
    """Return a name from a pytest node id without its folders, or from any other label."""
    path, separator, rest = test.partition("::")
    shown = f"{path.rpartition('/')[2].removesuffix('.py')} {rest}" if separator else test
    return _name(shown, f"test {test}", _LONGEST_TEST_NAME)


def _name(shown: str, identity: str, longest: int) -> str:
    """Return a name that every file system takes. Its digest keeps apart what differs only in case or punctuation."""
    letters = unicodedata.normalize("NFKD", shown[: 4 * longest]).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall(r"[a-z0-9_]+", letters))[:longest].strip("-")
    return f"{words or 'calls'}-{_digest(identity)[:_DIGEST_DIGITS]}"


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()
