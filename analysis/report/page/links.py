"""Addresses within the page. templates/script/route.js reads them."""

from urllib.parse import urlencode

from analysis.findings import Evidence
from analysis.result import Result, Side
from tap.model import Call


def side_key(side: Side) -> str:
    return f"{side.label}-" if side.label else ""


def call_key(result: Result, call: Call) -> str:
    """Such as "after-4"."""
    return f"{side_key(result.side_of(call))}{call.number}"


def call_link(result: Result, call: Call) -> str:
    return "#" + urlencode({"call": call_key(result, call)})


def evidence_link(result: Result, evidence: Evidence, finding: int) -> str:
    fields = {
        "call": call_key(result, evidence.call),
        "place": evidence.place,
        "path": evidence.path or None,
        "event": evidence.event,
        "finding": finding,
    }
    return "#" + urlencode({name: value for name, value in fields.items() if value is not None})
