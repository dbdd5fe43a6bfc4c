"""The data that the page's script draws. Whatever may quote a prompt or an answer is a `Text`."""

from typing import Literal

from msgspec import Struct

from tapdiff.analysis.findings.finding import Place, Severity

# Ranges of a pool, as a flat list: start, count, start, count...
type Ranges = list[int]
# A string, ranges of the pool of pieces, or only the length of a text that a shared report leaves out.
type Text = str | Ranges | int
type BlockKind = Literal[
    "system", "user", "assistant", "call", "result", "reasoning", "hosted", "other", "error", "setting", "tool"
]


class _View(Struct, omit_defaults=True, gc=False):
    pass


class Attachment(_View):
    kind: str
    path: str
    facts: str
    name: Text
    data: Text = ""  # an image as a data URL, where `path` does not lead to it in the request


class Block(_View):
    """A message, a tool call, a setting or the like, on one side."""

    kind: BlockKind
    label: str
    path: str = ""
    name: str = ""
    text: Text = ""
    code: bool = False  # the text is JSON or a program
    call_id: str = ""
    asked: Text = ""  # for a tool result, the arguments of its call
    tags: list[str] = []
    attachments: list[Attachment] = []
    citations: list[Text] = []


class Row(_View):
    blocks: list[Block | None]  # one for each side
    differs: bool = False
    diff: list[tuple[str, int]] = []  # each change of `word_diff`, and its length in code points


class Section(_View):
    kind: Literal["system", "history", "input", "answer", "settings", "tools"]
    rows: Ranges
    folded: bool = False


class Account(_View):
    source: str
    length: int | None = None  # None where the call gave no such account
    event: int | None = None
    text: Text = ""
    parts_at: int | None = None  # the first character that differs from the first account


class Passage(_View):
    channel: str
    path: str
    accounts: list[Account]


class Run(_View):
    """One event, or consecutive deltas of one type."""

    type: str
    position: int
    times: list[float | None]
    data: list[Text | None]  # None for an event that was left out
    about: str = ""
    event_name: str | None = None


class Raw(_View):
    headers: Text  # one on each line
    size: int
    body: Text | None = None
    clipped: bool = False


class CallView(_View):
    number: int
    method: str
    path: str
    url: Text
    status: int | None
    outcome: str
    failed: bool
    facts: list[tuple[str, str]]
    request: Raw
    response: Raw
    model: str | None = None
    chained_by: str | None = None  # the field by which the server finds its history
    past_unknown: bool = False
    headers_ms: float | None = None
    first_token_ms: float | None = None
    total_ms: float | None = None
    failure: Text = ""
    gaps: list[str] = []
    flaws: list[tuple[int, str, Text]] = []
    runs: list[Run] = []
    passages: list[Passage] = []
    curl: Text | None = None


class Proof(_View):
    side: int
    number: int
    place: Place
    path: str
    where: str
    value: str
    absent: bool = False
    missing_event: bool = False  # `path` then names an event, and `event` is where it should have been
    event: int | None = None


class Mark(_View):
    """A finding, as it shows in one case."""

    finding: int
    message: str
    proofs: list[Proof]
    elsewhere: bool = False  # the fault is in another case


class Detail(_View):
    sections: list[Section]
    calls: list[list[CallView]]
    shown: list[int | None]  # on each side, the number of the call that the sections show
    marks: list[Mark]


class Entry(_View):
    """A line in the list of calls."""

    thread: int
    calls: list[list[int]]  # their numbers on each side, the one that is shown first
    title: str
    outcome: str
    model: str = ""
    findings: list[int] = []
    failed: bool = False
    differs: bool = False
    unpaired: bool = False
    streamed: bool = False
    ms: int | None = None
    tokens: int | None = None
    matched_by: str = ""
    follows: tuple[int, int] | None = None  # the side and number of a call in the turn that it continues
    detail: Detail | None = None


class FindingView(_View):
    rule: str
    severity: Severity
    message: str
    status: str | None = None


class SideView(_View):
    key: str  # names its calls in links
    label: str
    show: str  # the command that shows one of its calls, less the number


class Group(_View):
    """The calls behind a cell of a table."""

    label: str
    calls: list[str]


class Traffic(_View):
    sides: list[SideView]
    findings: list[FindingView]
    groups: dict[str, Group]
    entries: list[Entry]
    rows: list[Row]
    pieces: list[str]
    unlisted: int
    content: bool
    start: str | None
