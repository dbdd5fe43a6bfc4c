"""Sets apart the differences that a team has accepted, and gives each other difference a finding of its own.

Accepting works on hits, never on findings: a hit is accepted if there is an entry for each difference that it states.
So how hits are grouped for the screen cannot make one difference hide another. A hit that states no difference is
known by all that it says and by the requests that it is about, and its entry covers no other.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tapdiff.analysis.batches.summary import in_order
from tapdiff.analysis.compare.rules.judged_answers import JUDGE_RULES
from tapdiff.analysis.compare.text_edits import TextEdits, text_edits, without_known
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.canonical import by_model, canonical
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.difference import Difference, diff_line, digest
from tapdiff.analysis.findings.finding import Finding, Hit, Hits, Rule, finding_id, gather
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.options import ACCEPTED_FILE, AcceptedEntry, Options
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.findings.ruleset import REGISTERED, RuleSet
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fields import field_named
from tapdiff.tap.redact import compile_patterns, redact

ONE_REQUEST = "one request"  # the field of an entry for a hit that states no difference
_MOST_VARIANTS = 3  # findings of one cause; more differences than this are data that varies, and one finding
_CALL_NUMBER = re.compile(r"#\d+")

ENTRY_RULES = RuleSet[[AcceptedEntry]]()


@ENTRY_RULES.rule(
    "note",
    "app",
    title="An accepted difference no longer occurs",
    fix="If all tests ran, delete the entry, or run `tapdiff accept BEFORE AFTER --prune`.",
)
def accepted_entry_unused(entry: AcceptedEntry) -> Iterator[Hit]:
    """An entry in tapdiff-accepted.toml matches no difference between the two runs.

    The change was undone, BEFORE now includes it, or the tests that show it did not run. An entry that stays would let
    the same change pass if it came back by accident.
    """
    where = Message("on line {0} of {1}" if entry.line else "in {1}", entry.line, Name(ACCEPTED_FILE))
    what = Message("matches nothing in these runs" if entry.rule in REGISTERED else "names no rule of `compare`")
    message = Message("The entry for {} {} {}.", Name(entry.rule), where, what)
    yield Hit(message, (), digest(*_key(entry.rule, entry), entry.follows))


class _Key(NamedTuple):
    """What a difference and the entry that accepts it have in common."""

    rule: str
    field: str
    question: str
    diff: tuple[str, ...]


class _Match(NamedTuple):
    """The entries that apply to a difference. Several may each cover some of the edits of one text."""

    entries: list[AcceptedEntry]
    rest: Difference | None  # what they leave


def _key(rule: str, one: Difference | AcceptedEntry) -> _Key:
    return _Key(rule, one.field, one.question, one.diff)


@capture_cache(maxsize=4096)
def _fit_for_git(text: str, patterns: tuple[str, ...]) -> str:
    """Return a text as valid Unicode, without secrets. A capture may be older than one of the team's patterns."""
    body = json.dumps({"input": text.encode(errors="backslashreplace").decode()}, ensure_ascii=False).encode()
    exchange = Exchange(id="", order=0, method="POST", url="", request_body=body)
    return str(json.loads(redact(exchange, compile_patterns(patterns)).request_body)["input"])


class Acceptance:
    """Matches hits with the entries of `options.accepted`."""

    def __init__(self, options: Options) -> None:
        self._mask, self._patterns = Mask(options.volatile), options.redact
        self._rules = {entry.rule for entry in options.accepted}
        self._entries: dict[_Key, list[AcceptedEntry]] = defaultdict(list)
        self._edits: dict[tuple[str, str], dict[TextEdits, AcceptedEntry]] = defaultdict(dict)  # by rule and field
        for entry in options.accepted:
            self._entries[_key(entry.rule, entry)].append(entry)
            if entry.diff and not entry.question:
                self._edits[entry.rule, entry.field][TextEdits(entry.diff, entry.follows)] = entry

    def marked(self, hits: Hits) -> Hits:
        """Return the hits, with the reason on those that are accepted."""
        return [(rule, self._marked(rule, hit)) for rule, hit in hits] if self._rules else hits

    def _marked(self, rule: Rule, hit: Hit) -> Hit:
        if hit.accepted or rule.name not in self._rules:
            return hit
        matches = [self._match(rule, difference) for difference in self._stated(rule, hit)]
        if not matches or any(match.rest for match in matches):
            return hit
        return replace(hit, accepted="; ".join(dict.fromkeys(one.reason for match in matches for one in match.entries)))

    def used_by(self, rule: Rule, hit: Hit) -> list[AcceptedEntry]:
        stated = self._stated(rule, hit) if rule.name in self._rules else ()
        return [entry for difference in stated for entry in self._match(rule, difference).entries]

    def entries_for(self, findings: Iterable[Finding], reason: str) -> list[AcceptedEntry]:
        """Return the entries that are still needed to accept the findings."""
        follows: dict[_Key, tuple[str, ...]] = {}
        for finding in findings:
            rule = REGISTERED[finding.rule]
            stated = (one for hit in finding.hits for one in self._stated(rule, hit))
            for one in filter(None, (self._needed(rule, difference) for difference in stated)):
                key = _key(rule.name, one)
                # A sentence before an insertion that differs from test to test is no part of the difference.
                follows[key] = tuple(text for text in follows.get(key, one.follows) if text in one.follows)
        reason = self._fit(reason)
        return [AcceptedEntry(**key._asdict(), follows=sentences, reason=reason) for key, sentences in follows.items()]

    def _needed(self, rule: Rule, difference: Difference) -> Difference | None:
        """Return what a new entry has to state: the edits that have none yet, if that is enough, or else all."""
        if not (rest := self._match(rule, difference).rest):
            return None
        if rest is not difference:
            rest = self._written(rest)
            known = (*self._edits[rule.name, difference.field], TextEdits(rest.diff, rest.follows))
            if not without_known(self._mask(rest.before), self._mask(rest.after), known)[0].lines:
                return rest
        return self._written(difference)

    def _match(self, rule: Rule, difference: Difference) -> _Match:
        if entries := self._entries_with(rule, difference) or self._entries_with(rule, self._written(difference)):
            return _Match(entries, None)
        known, before, after = self._edits.get((rule.name, difference.field)), difference.before, difference.after
        if known and not difference.question and isinstance(before, str) and isinstance(after, str):
            texts = self._mask(before), self._mask(after)
            if text_edits(*texts).lines == difference.diff:  # so it states nothing but edits of this text
                rest, made = without_known(*texts, tuple(known))
                if made:
                    left = replace(difference, diff=rest.lines, follows=rest.follows) if rest.lines else None
                    return _Match([entry for edits, entry in known.items() if edits in made], left)
        return _Match([], difference)

    def _entries_with(self, rule: Rule, difference: Difference) -> list[AcceptedEntry]:
        entries = self._entries.get(_key(rule.name, difference), ())
        return [entry for entry in entries if set(entry.follows) <= set(difference.follows)]

    def _written(self, one: Difference) -> Difference:
        """Return a difference as its entry has it."""
        diff, follows = (tuple(map(self._fit, lines)) for lines in (one.diff, one.follows))
        return replace(one, field=self._fit(one.field), diff=diff, follows=follows, question=self._fit(one.question))

    def _fit(self, text: str) -> str:
        return text and _fit_for_git(text, self._patterns)

    def _stated(self, rule: Rule, hit: Hit) -> Sequence[Difference]:
        if not _is_acceptable(rule, hit):
            return ()
        if hit.differences:
            return hit.differences
        message = self._mask(_CALL_NUMBER.sub("another call", hit.message))
        evidence = [(one.place, without_positions(one.path), self._mask(one.value)) for one in hit.evidence]
        requests = [_request_digest(call, self._mask) for call in _calls(hit)]
        lines = diff_line("@", message), f"@ digest {digest(hit.severity, evidence, requests)}"
        return [Difference(ONE_REQUEST, lines)]


def _calls(hit: Hit) -> list[Call]:
    return list(dict.fromkeys([*(evidence.call for evidence in hit.evidence), *hit.subjects]))


def _is_acceptable(rule: Rule, hit: Hit) -> bool:
    """Thin evidence is no difference, and neither is a figure of the whole run."""
    if "recording" in (rule.party, hit.party):
        return False
    return bool(hit.differences) or any(call.request for call in _calls(hit))


@capture_cache(maxsize=1024)
def _request_digest(call: Call, mask: Mask) -> str:
    """Return a digest of what the app itself put into a request."""
    if not (request := call.request):
        return ""
    contents = [content for item in request.items if not by_model(item) and (content := canonical(item))]
    settings = [one for one in request.settings if not (field := field_named(one.name)) or field.effect != "state"]
    return digest(
        [(content.role, mask(content.text), content.attachments) for content in contents],
        sorted((tool.label, mask(f"{tool.description} {tool.parameters}")) for tool in request.tools),
        sorted((setting.path, mask(setting.json)) for setting in settings),
    )


def with_acceptance(result: Result) -> Result:
    """Return a comparison's result with its accepted findings marked, and a note for each entry that is unused."""
    acceptance, findings = Acceptance(result.options), []
    for finding in result.all_findings:
        rule = REGISTERED[finding.rule]
        if finding.ignored_by or finding.status in ("existing", "fixed"):
            findings.append(finding)
            continue
        by_reason: dict[str, list[Hit]] = defaultdict(list)
        for _, hit in acceptance.marked([(rule, hit) for hit in finding.hits]):
            by_reason[hit.accepted].append(hit)
        findings += [one for hits in by_reason.values() for one in _split(finding, rule, hits)]
    unused = [hit for entry in unused_entries(result) for hit in ENTRY_RULES.evaluate(entry)]
    return replace(result, all_findings=[*findings, *gather(unused)])


def unused_entries(result: Result) -> list[AcceptedEntry]:
    """Return the entries that match no hit. Those for a judge's verdicts can only be told in a run with a judge."""
    acceptance, options = Acceptance(result.options), result.options
    hits = ((REGISTERED[finding.rule], hit) for finding in result.all_findings for hit in finding.hits)
    used = {entry for rule, hit in hits for entry in acceptance.used_by(rule, hit)}
    return [one for one in options.accepted if one not in used and (options.judge or one.rule not in JUDGE_RULES)]


type _Variant = tuple[tuple[str, tuple[str, ...]], ...]  # the fields and diffs of one call, sorted


def _split(finding: Finding, rule: Rule, hits: list[Hit]) -> Iterator[Finding]:
    """Yield a finding for the calls that differ in the same way."""
    by_call: dict[tuple[Call, ...], list[Hit]] = defaultdict(list)
    for hit in hits:
        by_call[hit.subjects].append(hit)
    variants: dict[_Variant, list[Hit]] = defaultdict(list)
    for call_hits in by_call.values():
        variants[_variant(call_hits)] += call_hits
    if len(variants) > _MOST_VARIANTS:
        # An edit that several calls share is still told apart, since it may be the one that is meant.
        sizes = {variant: sum(hit.count for hit in members) for variant, members in variants.items()}
        ranked = sorted(variants, key=lambda variant: (-sizes[variant], variant))
        shared = [one for one in ranked if one and sizes[one] > sizes[ranked[-1]]][:_MOST_VARIANTS]
        rest = in_order(hit for variant, members in variants.items() if variant not in shared for hit in members)
        variants = {variant: variants[variant] for variant in shared} | {(): rest}
    for variant, members in variants.items():
        first = members[0]
        yield replace(
            finding,
            id=finding_id(rule.name, variant) if variant else finding.id,
            party=rule.party_of(first),
            message=first.message,
            hint=first.fix or rule.hint,
            hits=members,
            accepted=first.accepted,
            is_acceptable=not first.accepted and all(_is_acceptable(rule, hit) for hit in members),
        )


def _variant(hits: list[Hit]) -> _Variant:
    """Return what tells one call's hits from another's. A loss is one finding, whatever was lost on each call."""
    if not all(hit.differences for hit in hits):
        return ()
    differences = [difference for hit in hits for difference in hit.differences]
    if all(difference.is_loss for difference in differences):
        return ((hits[0].cause, ()),)
    return tuple(sorted({(difference.field, difference.diff) for difference in differences}))
