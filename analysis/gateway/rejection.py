"""Who wrote the value that the upstream rejected: the gateway, or the client?

The rejected value is the one in the upstream request that the error points at. It is traced back through the diff to
one of four origins: a change that the gateway made, something that the gateway gave the client in an earlier answer,
the gateway's translation, or the client. Where the error points at nothing, the request is compared with the most
similar one that the upstream accepted.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tapdiff.analysis.check.api_errors import error_is, error_of, missed_the_api
from tapdiff.analysis.check.error_signatures import BAD_REQUEST_STATUSES, ErrorKind
from tapdiff.analysis.check.named_values import FORM_KEYS, Named, named_value, names_in_error, values_of
from tapdiff.analysis.check.rules.registry import FAILURE_RULES
from tapdiff.analysis.diff import Change, Location, Topic, diff_requests
from tapdiff.analysis.diff.paths import overlap
from tapdiff.analysis.findings.evidence import at_url, in_request, in_response, of_model, of_setting
from tapdiff.analysis.findings.finding import Evidence, Hit, Hits, Party, Rule
from tapdiff.analysis.findings.formatting import listed, sentences
from tapdiff.analysis.findings.message import NOTHING, Message, Name, WirePath
from tapdiff.analysis.findings.outcomes import request_line
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.gateway.fingerprint import agreement
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded
from tapdiff.analysis.gateway.messages import evidence, sentence
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, server_failed
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fields import is_sensitive
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.protocols.routes import address

GATEWAYS_OWN_KEY = (401, 403)

_NOT_ABOUT_THE_BODY = (*GATEWAYS_OWN_KEY, 402, 408, 409, 413, 429)
_NEIGHBOURS = 16  # accepted calls on each side of a rejected one, among which the most similar is sought
# Their errors may mention a field, but no other way to write it would have helped.
_NOT_ABOUT_A_VALUE = (
    ErrorKind.QUOTA_USED_UP,
    ErrorKind.RATE_LIMIT,
    ErrorKind.CONTEXT_TOO_LONG,
    ErrorKind.PROMPT_BLOCKED,
    ErrorKind.GENERATION_FAILED,
)
_SIGNATURE = re.compile("signature", re.IGNORECASE)


class Cause(NamedTuple):
    """Why the upstream rejected a request."""

    party: Party
    reason: Message
    evidence: tuple[Evidence, ...] = ()
    fix: Message | None = None
    diagnoses: Sequence[tuple[Rule, Hit]] = ()  # the hits of `check` that say more
    change: Graded | None = None  # that it reports, and that no other finding need


class Tracer:
    def __init__(self, proxied_calls: Sequence[ProxiedCall]) -> None:
        self._proxied_calls = proxied_calls

    def cause(self, call: GradedCall, on_client: Hits, on_upstream: Hits) -> Cause | None:
        """Return the cause of a rejection, or None if the call was not rejected or nothing shows why."""
        client, upstream = call.proxied.client, call.upstream
        if not (upstream.protocol and client.protocol and _was_rejected(upstream)):
            return None
        named = named_value(upstream)
        if entry := _named_change(call, named):
            return _by_change(call, entry)
        if not named and upstream.generates and missed_the_api(upstream) and not _is_about_the_model(upstream):
            reason = Message("The client had called {}.", request_line(client))
            is_rerouted = request_line(client) != request_line(upstream)
            return Cause("gateway", reason, (at_url(upstream),), diagnoses=on_upstream) if is_rerouted else None
        if error_is(upstream, *_NOT_ABOUT_A_VALUE):
            return None
        if cause := self._by_earlier_answer(call, named) or self._by_model_name(call):
            return cause
        if upstream.status in _NOT_ABOUT_THE_BODY or error_is(upstream, ErrorKind.KEY_REFUSED):
            return None
        # A request that breaks its protocol's rules is at fault where it is first seen to.
        at_client = _faults_in_request(on_client)
        known = {rule.name for rule, _ in at_client}
        if new := [(rule, hit) for rule, hit in _faults_in_request(on_upstream) if rule.name not in known]:
            return Cause("gateway", NOTHING, diagnoses=new)
        if at_client:
            return Cause("app", Message("The fault is already in the client's request."), diagnoses=at_client)
        if upstream.status == 404 and _is_about_the_model(upstream) and not named:
            return None
        cause = _origin(call, named) if named else _by_translation(call) or self._by_accepted_call(call)
        diagnoses = [(rule, hit) for rule, hit in on_upstream if rule.root_cause and hit.root_cause]
        if cause is None or (diagnoses and cause.party != "gateway"):
            return None  # `check` knows this error
        return cause._replace(diagnoses=diagnoses)

    @cached_property
    def _handed_out(self) -> dict[tuple[str, object], tuple[Call, Named]]:
        """The values in the client's answers that the upstream's do not have, by their key and value."""
        found: dict[tuple[str, object], tuple[Call, Named]] = {}
        for proxied in self._proxied_calls:
            own = {(one.key, one.value) for one in values_of(proxied.upstream.response.items)}
            for one in values_of(proxied.client.response.items):
                if one.key not in ("", *FORM_KEYS) and (one.key, one.value) not in own:
                    found.setdefault((one.key, one.value), (proxied.client, one))
            if (given := proxied.client.response.id) != proxied.upstream.response.id:
                found["previous_response_id", given] = proxied.client, Named(Location("id"), "id", given)
        return found

    def _by_earlier_answer(self, call: GradedCall, named: Named | None) -> Cause | None:
        client, upstream = call.proxied.client, call.upstream
        if named and (found := self._handed_out.get((named.key, named.value))) and found[0] is not client:
            earlier, given = found
            return Cause(
                "gateway",
                Message(
                    "It rejected {}. The gateway itself gave the client that value, as {} in an earlier answer, and "
                    "forwarded it when the client sent it back.",
                    WirePath(named.path),
                    WirePath(given.path),
                ),
                (in_response(earlier, given.path, given.shown), in_request(upstream, named.path, named.shown)),
                Message("When a request replays an answer, have the gateway undo what it added to that answer."),
            )
        if call.previous and _SIGNATURE.search(error_of(upstream).message) and client.request:
            replayed = {one.key for one in values_of(client.request.items)}
            for one in values_of(call.previous.response.items):
                is_carrier = _SIGNATURE.search(f"{one.key} {one.value}") and (one.key, one.value) in self._handed_out
                if is_carrier and one.key not in replayed:
                    return Cause(
                        "gateway",
                        Message(
                            "The upstream needs the reasoning signature of its earlier answer. The gateway gave the "
                            "signature to the client in {}, which is not a field of {}, and the client did not send "
                            "it back.",
                            WirePath(one.path),
                            title_of(request_adapter(client)),
                        ),
                        (in_response(call.previous, one.path, one.shown), in_request(client, one.key)),
                        Message(
                            "Have the app send {} back, or have the gateway put signatures in a field that every "
                            "client returns, such as the tool call's id.",
                            WirePath(one.key),
                        ),
                    )
        return None

    @cached_property
    def _accepted(self) -> dict[str, list[ProxiedCall]]:
        """The calls that each upstream answered, in the client's order."""
        by_origin = defaultdict(list)
        for proxied in self._proxied_calls:
            if proxied.upstream.generates and proxied.upstream.answered and proxied.upstream.request:
                by_origin[address(proxied.upstream.url).origin].append(proxied)
        return by_origin

    def _nearest_accepted(self, call: GradedCall) -> ProxiedCall | None:
        client, upstream = call.proxied.client, call.upstream
        accepted = self._accepted.get(address(upstream.url).origin, [])
        at = bisect_left(accepted, client.number, key=lambda proxied: proxied.client.number)

        def similarity(other: ProxiedCall) -> tuple[int, ...]:
            same_route = other.client.model == client.model, other.upstream.protocol == upstream.protocol
            return *same_route, agreement(other.upstream, upstream), -abs(other.client.number - client.number)

        return max(accepted[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS], key=similarity, default=None)

    def _by_model_name(self, call: GradedCall) -> Cause | None:
        """Return the cause if the client's name for the model went upstream in another way when it was accepted."""
        client, upstream, other = call.proxied.client, call.upstream, self._nearest_accepted(call)
        if not (other and other.client.model == client.model and _is_about_the_model(upstream)):
            return None
        if other.upstream.model == upstream.model:
            return None
        models = {one: str(one.model) for one in (client, other.upstream, upstream)}
        return Cause(
            "gateway",
            Message(
                "The client asked for the model {0}, and the gateway sent {2}. In a call that succeeded, the gateway "
                "sent {1}.",
                *map(Name, models.values()),
            ),
            tuple([of_model(one, model) for one, model in models.items()]),
            Message("Have the gateway use the same name for this model on every route."),
        )

    def _by_accepted_call(self, call: GradedCall) -> Cause | None:
        """Return what only the rejected request has. It is the gateway's doing if the gateway wrote all of that."""
        other, upstream = self._nearest_accepted(call), call.upstream
        if other is None or other.upstream.protocol != upstream.protocol or upstream.status not in BAD_REQUEST_STATUSES:
            return None
        paths = list(dict.fromkeys(_differences(other.upstream, upstream)))
        if not paths:
            return None
        reason = Message(
            "Its error names no field. The most similar request that it accepted differs in {}.",
            listed(map(WirePath, paths)),
        )
        written = [next((entry for entry in _changes(call) if _is_at(entry, path)), None) for path in paths]
        if written[0] and all(written):
            cause = _by_change(call, written[0])
            shown = at_url(other.upstream), *cause.evidence
            return cause._replace(reason=sentences(reason, cause.reason), evidence=shown)
        fix = Message("To find the cause, send the request again without each of these fields in turn.")
        return Cause("provider", reason, (at_url(other.upstream),), fix)


def _was_rejected(call: Call) -> bool:
    status = call.status or 0
    if status >= 500 or (status < 400 and call.response.error):
        return error_is(call, ErrorKind.BAD_REQUEST)  # some servers give a rejection another status than 4xx
    return server_failed(call) and (status >= 400 or call.response.shape == "html")


def _is_about_the_model(call: Call) -> bool:
    error = error_of(call)
    return error.param == "model" or "model" in f"{error.code} {error.message}".lower()


def _faults_in_request(hits: Hits) -> Hits:
    about_the_error = {rule.name for rule in FAILURE_RULES.rules}
    errors = [(rule, hit) for rule, hit in hits if (rule.party_of(hit), rule.severity_of(hit)) == ("app", "error")]
    return [(rule, hit) for rule, hit in errors if rule.name not in about_the_error]


def _changes(call: GradedCall) -> list[Graded]:
    """Return what the gateway did to the request. A harmless change is the cause if the upstream objects to it."""
    harmless = [entry for entry in call.entries if not entry.severity and not entry.treatment.is_faithful]
    return [entry for entry in (*call.reported, *harmless) if entry.change and not entry.aspect.in_response]


def _is_at(entry: Graded, path: str) -> bool:
    return bool(entry.change and entry.change.target and overlap(entry.change.target.path, path))


def _named_change(call: GradedCall, named: Named | None) -> Graded | None:
    """Return the gateway's change that the error is about."""
    upstream, error, changes = call.upstream, error_of(call.upstream), _changes(call)
    model = next((entry for entry in changes if entry.aspect is Aspect.MODEL), None)
    if model and (
        error.param == "model" or (not named and upstream.status in (400, 404) and str(upstream.model) in error.message)
    ):
        return model
    structure = request_adapter(upstream).structure
    # An error about two settings, such as a limit below a thinking budget, may give the gateway's second.
    paths = [named.path] if named else []
    paths += names_in_error(upstream) if named is None or named.location.setting else ()
    for path in paths:
        # An error about all the input, such as its length, does not point at a slight change inside it.
        fits = (
            entry for entry in changes if _is_at(entry, path) and (entry.severity == "error" or path not in structure)
        )
        if entry := next((entry for entry in fits if entry is not model), None):
            return entry
    return None


def _by_change(call: GradedCall, entry: Graded) -> Cause:
    return Cause("gateway", sentence(entry), tuple(evidence(call, entry)), change=entry)


def _origin(call: GradedCall, named: Named) -> Cause:
    """Return the cause where the gateway did not change the meaning of the rejected value."""
    client, upstream = call.proxied.client, call.upstream
    what: str = WirePath(named.path)
    if named.key in FORM_KEYS:
        what = Message("the {} {} at {}", Name(named.key), Name(str(named.value)), what)
    rejected = in_request(upstream, named.path, named.shown)
    if (source := call.source_of(named.location)) is None:
        return Cause("gateway", Message("It rejected {}, which the gateway's translation wrote.", what), (rejected,))
    sent = WirePath(source.path)
    if _is_the_clients_choice(call, named, source):
        fix = Message("Change {} in the app, or use a model that accepts it.", sent)
        return Cause("app", Message("It rejected {}, which the client sent as {}.", what, sent), (rejected,), fix)
    return Cause(
        "gateway",
        Message(
            "It rejected {}. The gateway forwarded the client's {} in a form that this upstream does not accept.",
            what,
            sent,
        ),
        (*([of_setting(client, source.setting)] if source.setting else []), rejected),
        Message("Have the gateway translate it for this upstream, or leave it out."),
    )


def _is_the_clients_choice(call: GradedCall, named: Named, source: Location) -> bool:
    """Return whether the client chose a value that is out of range, or a model that does not take what it sent."""
    client, upstream, setting = call.proxied.client, call.upstream, named.location.setting
    lacks_field = error_is(upstream, ErrorKind.FIELD_NOT_TAKEN)
    if client.protocol == upstream.protocol and client.model == upstream.model:
        # A server that lacks a part of the protocol is still the gateway's to adapt to. A model that does is not.
        if setting is None:
            return named.key not in FORM_KEYS
        return not (setting.name and lacks_field) or error_is(upstream, ErrorKind.UNSUPPORTED_SETTING)
    if lacks_field or not (setting and source.setting and source.setting.json == setting.json):
        return False
    return type(setting.value) in (int, float) or (type(setting.value) is str and is_sensitive(setting))


def _by_translation(call: GradedCall) -> Cause | None:
    """Return the cause if the error names a field that a translation has to build, but no value in it."""
    protocol = request_adapter(call.upstream)
    built = [path for path in (*protocol.structure, *protocol.fields_by_path) if path != "model"]
    path = next((path for path in names_in_error(call.upstream) if any(overlap(path, one) for one in built)), None)
    if path is None or call.proxied.client.protocol == protocol.name:
        return None
    return Cause("gateway", Message("It rejected {}, which the gateway's translation builds.", WirePath(path)))


def _differences(accepted: Call, rejected: Call) -> Iterator[str]:
    """Yield the paths of the settings and tools that differ, and of each kind of content that only one request has."""
    diff = diff_requests(accepted, rejected, items=((), ()))
    changes: list[Change] = [change for change in diff.changes if change.topic is Topic.SETTING or change.target]
    yield from (change.locations[-1].path for change in changes)
    seen = {_form(one) for one in values_of(accepted.request_or_empty.items)}
    for one in values_of(rejected.request_or_empty.items):
        if _form(one) not in seen:
            seen.add(_form(one))
            yield one.path


def _form(named: Named) -> object:
    return (named.key, named.value) if named.key in FORM_KEYS else named.key
