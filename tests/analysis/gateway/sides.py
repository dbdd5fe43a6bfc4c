"""The two sides of a gateway, written out by hand. The model is scripted."""

from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.gateway import gateway
from tests.support.traffic import capture_of, completion, on_chat, on_responses, response

HELLO = "Hello there."
PDF = "data:application/pdf;base64,JVBERi0xLjQK"


def through(client, upstream, **options):
    """Each side is an exchange, or a list of them."""
    captures = [capture_of(*side if isinstance(side, list) else [side]) for side in (client, upstream)]
    return gateway(*captures, Options(**options))


def responses(items="Say hello.", reply=None, **request):
    return on_responses(items, response(HELLO) if reply is None else reply, **{"store": False} | request)


def chat(items="Say hello.", reply=None, **request):
    return on_chat(items, completion(HELLO) if reply is None else reply, **{"store": False} | request)


def during(start, milliseconds=400, **wire):
    return {"started_at": 1_790_000_000 + start, "total_ms": milliseconds, **wire}


def serious(result):
    return sorted((finding.rule, finding.severity) for finding in result.findings if finding.severity != "note")


def only(result, rule, severity="error"):
    """The text of the one error or warning, which must be this one."""
    assert serious(result) == [(rule, severity)], [(f.rule, f.severity, f.message) for f in result.findings]
    return result.findings[0].message


def treatments(result):
    """Each field of the table, with the columns that count it."""
    table = result.tables[0]
    return {
        row[0].text: {name.lower() for name, cell in zip(table.columns, row, strict=True) if cell.value}
        for row in table.rows
    }
