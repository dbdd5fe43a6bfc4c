"""How `serve`'s answers slow down as a capture grows, without the socket. The traffic is scripted.

    python -m benchmarks.serve [SMALL LARGE]

Each conversation has two turns and ends in "Yes", so that half of all calls share their last words.
"""

import json
import random
import statistics
import sys
import time

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.serve.player import Player
from tapdiff.serve.recording_index import RecordingIndex
from tests.support import traffic as t

SYSTEM = t.system("You are the order assistant of a bookshop. Be brief, and never promise a delivery date. " * 10)
LOOKUPS = 200


def talk(number):
    return [t.user(f"Cancel order {number}."), t.assistant("Are you sure?"), t.user("Yes")]


REQUESTS = {
    "exact": (200, lambda number: [SYSTEM, *talk(number)]),
    "no system prompt": (200, talk),
    "no match": (400, lambda number: [SYSTEM, t.user(f"Who wrote book {number}?")]),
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
    seconds = {"index": time.process_time() - began}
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


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [1_000, 50_000]
    small, large = map(measure, sizes)
    print(f"{'calls':18}{sizes[0]:>12,}{sizes[1]:>12,}{sizes[1] / sizes[0]:8.1f}x")
    for kind in small:
        print(f"{kind:18}{small[kind] * 1000:9.2f} ms{large[kind] * 1000:9.2f} ms{large[kind] / small[kind]:8.1f}x")
