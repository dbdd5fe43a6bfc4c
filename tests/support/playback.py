"""A player in memory, and one behind a real socket."""

import json
import socket
from contextlib import contextmanager

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.serve.faults import InjectedFault
from tapdiff.serve.player import Player
from tapdiff.serve.recording_index import RecordingIndex, Tolerance
from tapdiff.serve.run import serving
from tapdiff.serve.verbatim import VerbatimIndex, is_served_verbatim
from tapdiff.tap.exchange import TEST_HEADER
from tests.support import traffic as t
from tests.support.round_trip import PATHS, read_whole


def player_of(*exchanges, inject=(), volatile=(), exact=False, tolerance=Tolerance.NEAR, forwards=False, patterns=()):
    calls = [read_whole(exchange) for exchange in exchanges]
    for number, call in enumerate(calls, 1):
        call.number = number
    index = RecordingIndex(Traffic(calls), volatile, Tolerance.EXACT if exact else tolerance)
    verbatim = VerbatimIndex(one for one, call in zip(exchanges, calls, strict=True) if is_served_verbatim(call))
    return Player(index, [InjectedFault.parse(text) for text in inject], verbatim, patterns, forwards=forwards)


def ask(player, protocol, asked, test=None, **fields):
    """The call as the app saw it."""
    asked = [t.user(asked)] if isinstance(asked, str) else asked
    body = {"model": t.MODEL, "messages" if protocol == "chat" else "input": asked} | fields
    response = player.respond(
        "POST", "/v1" + PATHS[protocol], json.dumps(body).encode(), [(TEST_HEADER, test)] if test else []
    )
    headers = list(response.headers.items())
    raw = t.exchange(PATHS[protocol], body, b"".join(response.chunks), status=response.status, response_headers=headers)
    return read_whole(raw)


@contextmanager
def served(player, upstream=None):
    """Gives the base URL."""
    with socket.create_server(("127.0.0.1", 0)) as listening, serving(player, listening, lambda _: None, upstream):
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
