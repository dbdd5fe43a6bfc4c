"""A chained call is small however long its conversation is, and so must be the work of comparing it."""

import pytest

from tapdiff.analysis.compare import context
from tapdiff.analysis.conversation.canonical import canonical
from tests.support import traffic as t
from tests.support.comparing import compared, finding, verdict
from tests.support.scripts import Step, Use, play


def talk(turns):
    return [Step(f"Question {n}", f"The answer to {n}") for n in range(turns)]


def errands(turns, rounds):
    return [
        step
        for n in range(turns)
        for step in (
            Step(f"Find order {n}", [Use("find")]),
            *[Step(None, [Use("track")])] * (rounds - 1),
            Step(None, f"Order {n} is on its way"),
        )
    ]


def cached(count):
    return lambda body, reply, n: reply.update(usage=t.usage(5000, 5, count))


def unchained(body, reply, n):
    del body["previous_response_id"]


RUNS = {
    "other tool rounds": lambda n: (play(errands(n, 1), "chained"), play(errands(n, 2), "chained")),
    "a lost cache": lambda n: (play(talk(n), "chained", cached(4096)), play(talk(n), "chained", cached(0))),
    "a lost chain": lambda n: (play(talk(n), "chained"), play(talk(n), "chained", unchained)),
}


def items_read(before, after):
    canonical.cache_clear()
    compared(before, after)
    return sum(canonical.cache_info()[:2])


@pytest.mark.parametrize("runs", RUNS)
def test_twice_the_turns_read_twice_the_items(runs, monkeypatch):
    monkeypatch.setattr(context, "_MAX_LOOKBACK", 10)
    assert items_read(*RUNS[runs](120)) < 2.2 * items_read(*RUNS[runs](60))


def test_a_loss_too_long_to_count_is_still_an_error():
    after = play(talk(150), "chained", lambda body, reply, n: n == 149 and unchained(body, reply, n))
    lost = finding(compared(play(talk(150), "chained"), after), "history-lost")
    assert (lost.severity, len(lost.hits)) == ("error", 1)
    assert "at least 100 user messages" in lost.message


def test_a_stale_chain_is_found_after_the_runs_have_drifted():
    ids = []

    def stale(body, reply, n):
        ids.append(reply["id"])
        if n == 6:
            body["previous_response_id"] = ids[2]

    assert verdict(play(errands(3, 1), "chained"), play(errands(3, 2), "chained", stale))["history-lost"] == "error"


def test_a_message_added_in_an_extra_tool_round_is_not_doubled_history():
    steps = errands(2, 2)
    steps[1] = steps[1]._replace(said="Remember to be polite.")
    added = finding(compared(play(errands(2, 1), "chained"), play(steps, "chained")), "history-added")
    assert "that it did not get before" in added.message
