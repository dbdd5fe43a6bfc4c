"""A player in memory, and one behind a real socket."""

import json
import socket
from contextlib import contextmanager

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.serve.faults import InjectedFault
from tapdiff.serve.player import Player
from tapdiff.serve.recording_index import RecordingIndex
from tapdiff.serve.run import serving
from tests.support import traffic as t
from tests.support.round_trip import PATHS, read_whole


def player_of(*exchanges, inject=(), volatile=(), exact=False):
    calls = [read_whole(exchange) for exchange in exchanges]
    for number, call in enumerate(calls, 1):
        call.number = number
    return Player(RecordingIndex(Traffic(calls), volatile, exact=exact), [InjectedFault.parse(text) for text in inject])


def ask(player, protocol, asked, **fields):
    """The call as the app saw it."""
    asked = [t.user(asked)] if isinstance(asked, str) else asked
    body = {"model": t.MODEL, "messages" if protocol == "chat" else "input": asked} | fields
    response = player.respond("POST", "/v1" + PATHS[protocol], json.dumps(body).encode())
    headers = list(response.headers.items())
    raw = t.exchange(PATHS[protocol], body, b"".join(response.chunks), status=response.status, response_headers=headers)
    return read_whole(raw)


@contextmanager
def served(player):
    """Gives the base URL."""
    with socket.create_server(("127.0.0.1", 0)) as listening, serving(player, listening, lambda _: None):
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
