"""Evidence points at the event, the message and the call that show the fault."""

import pytest

from tapdiff.analysis.findings.finding import ABSENT
from tests.support import native_traffic as n
from tests.support import traffic as t
from tests.support.comparing import compared
from tests.support.judging import chunk_with, findings, place_of, with_deltas

PIECES = ["Your ", "order ", "left ", "the ", "depot ", "today."]
TEXT = "".join(PIECES)
EVENTS = t.response_events(t.response(TEXT))
FIRST_DELTA = place_of(EVENTS, "output_text.delta")


def first_evidence(rule, *exchanges):
    [finding] = [finding for finding in findings(*exchanges) if finding.rule == rule]
    return finding.evidence[0]


@pytest.mark.parametrize(
    ("rule", "pieces", "delta"),
    [
        ("stream-text-differs", [*PIECES[:4], "shop ", "today."], 4),
        ("stream-text-differs", ["", *PIECES[:2], "", *PIECES[3:]], 4),
        ("stream-text-differs", PIECES[:3], 2),
        ("text-doubled", [*PIECES, TEXT], 6),
        ("text-garbled", [*PIECES[:3], "th\ufffd ", *PIECES[4:]], 3),
        ("text-garbled", [*PIECES[:4], "dÃ©pot ", "today."], 4),
    ],
)
def test_a_fault_in_the_deltas_points_at_the_delta_that_holds_it(rule, pieces, delta):
    evidence = first_evidence(rule, t.on_responses("Hi", with_deltas(EVENTS, pieces)))
    assert evidence.event == FIRST_DELTA + delta


def test_the_delta_is_found_past_other_events():
    events = with_deltas(EVENTS, [*PIECES[:4], "d\ufffdpot ", "today."])
    events = t.numbered([*events[: FIRST_DELTA + 2], {"type": "keepalive"}, *events[FIRST_DELTA + 2 :]])
    assert "\ufffd" in events[first_evidence("text-garbled", t.on_responses("Hi", events)).event]["delta"]


def test_garbled_text_points_at_its_chunk_on_other_protocols():
    chunks = t.chat_chunks(t.completion(TEXT))
    chunks.insert(3, chunk_with(chunks, content="\ufffd"))
    assert first_evidence("text-garbled", t.on_chat("Hi", chunks)).event == 3
    events = n.message_events(n.message(f"{TEXT} Merci, Ren\ufffd."))
    assert "\ufffd" in events[first_evidence("text-garbled", n.on_messages("Hi", events)).event]["delta"]["text"]


def test_a_truncated_stream_points_at_its_last_delta():
    events = with_deltas(EVENTS, PIECES)[: FIRST_DELTA + 4]
    assert first_evidence("stream-never-finished", t.on_responses("Hi", events)).event == len(events) - 1


@pytest.mark.parametrize("side", [0, 1])
def test_an_absent_system_message_does_not_name_the_message_in_its_place(side):
    runs = [t.on_chat([t.system("Be brief."), t.user("Hi")], t.completion("Hello."))] * 2
    runs[side] = t.on_chat([t.user("Hi")], t.completion("Hello."))
    shown = [(one.path, one.value) for finding in compared(*runs).findings for one in finding.evidence]
    assert ("messages", "(no system message)") in shown
    assert ("messages[0]", ABSENT) not in shown
