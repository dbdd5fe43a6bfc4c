"""Calls for the diff's tests, read by the real readers from bodies that are written out by hand."""

from tapdiff.analysis.diff import diff_requests
from tests.support.traffic import capture_of, completion, on_chat, on_responses, response


def responses(items="Hello.", reply=None, **request):
    return capture_of(on_responses(items, reply or response("Hi."), **{"store": False} | request)).calls[0]


def chat(messages="Hello.", reply=None, **request):
    return capture_of(on_chat(messages, reply or completion("Hi."), **{"store": False} | request)).calls[0]


def summary(changes):
    return [(change.kind.name, change.name, change.keys, change.reason and change.reason.name) for change in changes]


def changes(source, target, *equivalence):
    return summary(diff_requests(source, target, *equivalence).changes)


def equivalences(diff):
    parts = vars(diff).values()
    return {change.reason for part in parts for row in part.rows for change in row.equivalences}
