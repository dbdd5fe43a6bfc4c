"""How `serve`'s answers slow down as a capture grows, without the socket. The traffic is scripted.

Each conversation has two turns and ends in "Yes", so that half of all calls share their last words.
"""

import json
import random
import statistics
import time

from benchmarks import workloads
from benchmarks.timing import Rows
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.serve.player import Player
from tapdiff.serve.recording_index import RecordingIndex
from tests.support import traffic as t

SYSTEM = t.system(workloads.SYSTEM * 10)
LOOKUPS = 200


def talk(number):
    return [t.user(f"Cancel order {number}."), t.assistant("Are you sure?"), t.user("Yes")]


REQUESTS = {
    "An exact match": (200, lambda number: [SYSTEM, *talk(number)]),
    "A near match": (200, talk),
    "No match, which seeks the nearest call": (400, lambda number: [SYSTEM, t.user(f"Who wrote book {number}?")]),
}


def measure(calls):
    """Processor seconds for the index, and for the median answer of each kind."""
    exchanges = []
    for number in range(calls // 2):
        exchanges.append(t.on_chat([SYSTEM, talk(number)[0]], t.completion("Are you sure?")))
        exchanges.append(t.on_chat([SYSTEM, *talk(number)], t.completion(f"Cancelled {number}.")))
    traffic = Traffic(t.capture_of(*exchanges).calls)
    began = time.process_time()
    player = Player(RecordingIndex(traffic))
    seconds = {"Indexing the calls": time.process_time() - began}
    for kind, (status, asked) in REQUESTS.items():
        times = []
        for number in random.Random(1).choices(range(calls // 2), k=LOOKUPS):
            body = json.dumps({"model": t.MODEL, "input": asked(number)}).encode()
            began = time.process_time()
            response = player.respond("POST", "/v1/responses", body)
            times.append(time.process_time() - began)
            assert response.status == status
            assert status != 200 or f"Cancelled {number}.".encode() in response.chunks[0]
        seconds[kind] = statistics.median(times)
    return seconds


def lookups() -> Rows:
    small, large = measure(1_000), measure(20_000)
    yield "Processor time", "1,000 calls", "20,000 calls (times that)"
    for kind, seconds in small.items():
        yield kind, f"{seconds * 1000:,.2f} ms", f"{large[kind] * 1000:,.2f} ms ({large[kind] / seconds:.1f})"
