"""Writes a request or an answer, reads it back, and says what went missing without being reported."""

import json
from collections import Counter

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.tap.model import Request
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.strict_mode import fits_strict_mode
from tapdiff.tap.protocols.write import finish_key, frame, restore, write_answer, write_request, write_stream
from tests.support.traffic import exchange

OTHER = {"chat": "responses", "responses": "chat"}
PATHS = {"chat": "/chat/completions", "responses": "/responses"}


def read_whole(raw):
    return restore(read_call(raw), raw)


def read_back(body, protocol):
    return read_whole(exchange(PATHS[protocol], body, b"")).request


def rewritten_request(request, source, target):
    written = write_request(request, source, target)
    return written, read_back(written.body, target)


def answered(answer, request_body, protocol):
    """The exchange in which `request_body` gets this answer, what was written, and its events."""
    request = read_back(request_body, protocol)
    written = write_answer(answer, request, protocol, serial="0123456789abcdef", created=1_790_000_000)
    if not request_body.get("stream"):
        return exchange(PATHS[protocol], request_body, written.body), written, []
    events = write_stream(written.body, request, protocol)
    headers = [("content-type", "text/event-stream")]
    return (
        exchange(PATHS[protocol], request_body, b"".join(map(frame, events)), response_headers=headers),
        written,
        events,
    )


def request_facts(request: Request, protocol):
    """Everything that it means, as (wire path, fact), in words that are the same on both protocols."""
    facts = list(_item_facts(request.items))
    for setting in request.settings:
        if setting.meaning != adapter(protocol).default_of(setting.name):
            facts.append((setting.path, ("setting", setting.name or setting.path, _canonical(setting.meaning))))
    if protocol == "responses" and request.value("store") is not False:
        facts.append(("store", ("setting", "store", "true")))
    for tool in request.tools:
        facts.append((tool.path, ("tool", tool.kind.partition("_preview")[0], tool.name, tool.description)))
        facts.append((tool.path, ("schema", tool.name, canonical_json(tool.parameters or ""))))
        facts += _extra_facts(tool.path, tool.extra)
        facts += [(tool.path, ("namespace", tool.name, tool.namespace))] if tool.namespace else []
        if tool.kind == "function":
            implied = protocol == "responses" and fits_strict_mode(json.loads(tool.parameters or "null"))
            facts.append(
                (f"{tool.path}.strict", ("strict", tool.name, implied if tool.strict is None else tool.strict))
            )
    # Asking for usage, and not storing, are what the other protocol does unasked.
    return [fact for fact in facts if fact[1][1:] != ("store", "false") and "include_usage" not in fact[0]]


def answer_facts(answer):
    facts = [
        *_item_facts(answer.items),
        (finish_key(answer.protocol), ("finish", (*answer.finishes, answer.finish)[0])),
    ]
    facts += [("model", ("model", answer.model))]
    facts += [("error", ("error", answer.error.message))] if answer.error else []
    for name, path in adapter(answer.usage.names).usage_fields.items() if answer.usage else ():
        facts += [(f"usage.{path}", (name, count))] if (count := getattr(answer.usage, name)) else []
    return facts


def _item_facts(items):
    for item in items:
        role = item.role if item.kind == "message" else item.kind
        if item.kind == "tool_call":
            yield item.path, ("call", item.choice, item.name, item.arguments, "custom" in item.wire_type)
        elif item.kind not in ("message", "tool_result") and (item.encrypted or not item.text):
            yield item.path, ("item", item.wire_type, item.id, item.encrypted, item.arguments)
        yield from [(item.path, ("call id", item.kind, item.call_id))] if item.call_id else []
        yield from [(f"{item.path}.name", ("name", item.name))] if item.name and item.kind == "message" else []
        yield from _extra_facts(item.path, item.extra)
        for kind in ("text", "refusal", "summary"):
            if parts := [part for part in item.parts if part.kind == kind and part.text]:
                yield parts[0].path, (kind, role, item.choice, "".join(part.text for part in parts))
        for part in item.parts:
            yield from ((f"{part.path}.annotations", ("citation", cited)) for cited in part.citations)
            yield from _extra_facts(part.path, part.extra)
            yield from [(f"{part.path}.detail", ("detail", part.detail))] if part.detail not in (None, "auto") else []
            if part.kind not in ("text", "refusal", "summary"):
                yield part.path, (part.kind, role, part.reference, part.name, part.text)


def _extra_facts(path, extra):
    return [(f"{path}.{key}", ("field", key, _canonical(value))) for key, value in json.loads(extra or "{}").items()]


def _canonical(value):
    return json.dumps(value, sort_keys=True)


def unreported(before, after, losses):
    """The facts that are gone, less those that a loss names, or names a part or the holder of."""
    lost = [loss.path for loss in losses]
    left = Counter(fact for _, fact in after)
    silent = []
    for path, fact in before:
        if not any(_within(path, other) or _within(other, path) for other in lost):
            left[fact] -= 1
            silent += [(path, fact)] if left[fact] < 0 else []
    return silent


def _within(path, holder):
    return path == holder or path.startswith((f"{holder}.", f"{holder}["))
