"""The data that the page's script draws. templates/script/view.d.ts repeats these types for the type checker.

Whatever may quote a prompt or an answer is a `PageText`. Any other string is an identifier or a `Message`, since a
shared report leaves out the rest (shared_page.py).
"""

from typing import Literal

from msgspec import Struct

from tapdiff.analysis.findings.finding import Place, Severity

# Ranges of `PageView.rows` or `PageView.pieces`, as a flat list: start, count, start, count...
type Ranges = list[int]
# A string, ranges of pieces, or only the length of a text that a shared report leaves out.
type PageText = str | Ranges | int
type BlockKind = Literal[
    "system", "user", "assistant", "call", "result", "reasoning", "hosted", "other", "error", "setting", "tool"
]


class _View(Struct, omit_defaults=True, gc=False):
    pass


class AttachmentView(_View):
    kind: str
    path: str
    facts: str
    name: PageText
    data: PageText = ""  # an image as a data URL, where `path` does not lead to it in the request


class BlockView(_View):
    """A message, a tool call, a setting or the like, on one side."""

    kind: BlockKind
    label: str
    path: str = ""
    name: str = ""
    text: PageText = ""
    code: bool = False  # the text is JSON or a program
    call_id: str = ""
    call_arguments: PageText = ""  # for a tool result, those of its call
    tags: list[str] = []
    attachments: list[AttachmentView] = []
    citations: list[PageText] = []


class RowView(_View):
    blocks: list[BlockView | None]  # one for each side
    differs: bool = False  # the diff found a change in it
    notes: list[str] = []  # on changes that the texts may not show
    diff: list[tuple[str, int]] = []  # each piece of `word_diff`, and its length in code points


class SectionView(_View):
    kind: Literal["system", "history", "input", "answer", "settings", "tools"]
    rows: Ranges
    folded: bool = False
    earlier: int | None = None  # the section in `PageView.histories` whose rows come before these


class AlignmentView(_View):
    """One call of each side, lined up."""

    calls: list[int | None]  # their numbers
    responses: list[int | None]  # the calls that hold their answers
    sections: list[SectionView]


class TextVersionView(_View):
    source: str
    length: int | None = None  # None where the call sent no such version
    event: int | None = None
    text: PageText = ""
    differs_at: int | None = None  # the first character that differs from the first version


class StreamedTextView(_View):
    channel: str
    path: str
    versions: list[TextVersionView]


class EventRunView(_View):
    """One event, or consecutive deltas of one type."""

    type: str
    position: int
    times: list[float | None]
    data: list[PageText | None]  # None for an event that was left out
    is_delta: bool = False
    about: str = ""
    event_name: str | None = None


class HttpMessageView(_View):
    headers: PageText  # one on each line
    size: int
    body: PageText | None = None
    clipped: bool = False


class CallView(_View):
    side: int
    number: int
    method: str
    path: str
    url: PageText
    status: int | None
    outcome: str
    failed: bool
    facts: list[tuple[str, str]]
    request: HttpMessageView
    response: HttpMessageView
    model: str | None = None
    test: str | None = None
    call_site: str | None = None
    chained_by: str | None = None  # the field by which the server finds its history
    past_unknown: bool = False
    headers_ms: float | None = None
    first_token_ms: float | None = None
    total_ms: float | None = None
    failure: PageText = ""
    gaps: list[str] = []
    framing_errors: list[tuple[int, str, PageText]] = []
    runs: list[EventRunView] = []
    texts: list[StreamedTextView] = []
    curl: PageText | None = None


class EvidenceView(_View):
    side: int
    number: int
    place: Place
    path: str
    where: str
    value: str
    absent: bool = False
    missing_event: bool = False  # `path` then names an event, and `event` is where it should have been
    event: int | None = None


class HitView(_View):
    """One occurrence of a finding, in the turn at fault or in a turn that its evidence cites."""

    finding: int
    message: str
    evidence: list[EvidenceView]


class DetailView(_View):
    calls: list[list[CallView]]  # for each side
    alignments: list[AlignmentView]  # of the last attempts, and then one for each other call
    hits: list[HitView]


class TurnView(_View):
    """A line in the list of turns."""

    conversation: int
    calls: list[list[int]]  # their numbers on each side, the one that is shown first
    title: str
    outcome: str
    findings: list[int]
    model: str = ""
    failed: bool = False
    differs: bool = False
    unpaired: bool = False
    streamed: bool = False
    ms: int | None = None
    tokens: int | None = None
    matched_by: str = ""
    follows: str | None = None  # the key of a call in the turn that it continues
    tests: list[str] = []
    call_sites: list[str] = []
    answer_change: float = 0  # from 0 for the same answer to 1 for no word in common
    in_progress: bool = False
    unchecked: bool = False  # `view` has read it, and its verdict does not cover it yet
    detail: DetailView | None = None


class FindingView(_View):
    rule: str
    title: str
    severity: Severity
    message: str
    status: str | None = None


class SideView(_View):
    key: str  # names its calls in links
    label: str
    show: str  # the command that shows one of its calls, less the number


class CellView(_View):
    """The calls behind a cell of a table."""

    label: str
    calls: list[str]
    evidence: list[EvidenceView]


class PageView(_View):
    sides: list[SideView]
    findings: dict[int, FindingView]
    cells: dict[str, CellView]
    turns: list[TurnView]
    rows: list[RowView]
    histories: list[SectionView]
    pieces: list[str]
    unlisted: int
    content: bool
    start: str | None
    is_sample: bool = False  # the run has further calls, which `unlisted` does not count
    live: bool = False  # `view` serves the page, which asks for turns as it needs them
    recording: bool = False


class LoadedTurnView(_View):
    """A turn's details, with the rows that they refer to."""

    detail: DetailView
    rows: list[RowView]
    histories: list[SectionView]


class SummaryView(_View):
    """What changes when `view` has checked the calls again."""

    title: str
    verdict: str  # "PASS", "FAIL", or empty while there is none
    cells: dict[str, CellView]


class UpdateView(_View):
    """What has changed since the version that the page had."""

    version: int
    more: bool  # there are further changes, which did not fit
    turns: list[TurnView]
    removed: list[str]  # the keys of turns
    findings: dict[int, FindingView]
    status: str
    recording: bool
    summary: SummaryView | None = None
