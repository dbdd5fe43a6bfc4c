"""Healthy Responses streams of a request with one tool, for the tests that break them."""

from tests.support.judging import Case, changed
from tests.support.traffic import function_call, on_responses, response, response_events, tool

TOOLS = [tool("look_up")]
FINAL = response("The order has shipped.", tools=TOOLS)
EVENTS = response_events(FINAL)
CALL = function_call("look_up")
BOTH = response("One moment.", CALL, tools=TOOLS)
TWO_ITEMS = response_events(BOTH)


def stream(events, **wire):
    return on_responses("Hi", events, wire, tools=TOOLS)


def ending_with(events, **fields):
    return changed(events, "completed", response=events[-1]["response"] | fields)


def broken(verdict, words, events):
    return Case(verdict, words, stream(events), stream(TWO_ITEMS))
