"""Tries the writers, `serve`'s matching and `replay`'s translation on real recordings.

    python -m scripts.check_writers FOLDER

FOLDER holds importable files and lists them in manifest.csv (columns `path` and `healthy`). It may also hold pairs.csv
(`before`, `after` and `equivalent`), for scenarios that were recorded on Chat and on Responses.
"""

import csv
import json
import sys
from collections import Counter
from pathlib import Path

from tapdiff.analysis.check import check
from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options
from tapdiff.replay.plan import ReplayOptions
from tapdiff.replay.requests import request_for
from tapdiff.replay.rewriting import restored_traffic
from tapdiff.serve.prompt import prompt_of, recorded_prompt
from tapdiff.serve.recording_index import RecordingIndex
from tapdiff.sources import open_source
from tapdiff.tap.model import Request
from tapdiff.tap.protocols.openai.writing import write_error
from tapdiff.tap.protocols.write import fits
from tests.support import round_trip, sdk_types
from tests.support.traffic import capture_of, exchange


class Tally:
    def __init__(self):
        self.tried, self.failed = Counter(), Counter()

    def note(self, trial, place, faults):
        self.tried[trial] += 1
        if faults:
            self.failed[trial] += 1
            print(f"{trial}: {place}: {faults!s:.400}")


def try_request(turn, place, tally, index):
    """Gives the request's body on the other protocol, and back on its own."""
    source, recorded = turn.call.protocol, turn.call.request
    settings = tuple(s for s in recorded.settings if s.name not in ("previous_response_id", "conversation"))
    request = Request(settings, recorded.tools, tuple(turn.context()))
    silent, bodies = [], {}
    for origin, target in ((source, round_trip.OTHER[source]), (round_trip.OTHER[source], source)):
        written, read = round_trip.rewritten_request(request, origin, target)
        before, after = round_trip.request_facts(request, origin), round_trip.request_facts(read, target)
        silent += round_trip.unreported(before, after, written.losses)
        if origin == source:
            tally.note("request fits the SDK's types", place, sdk_types.request_faults(written.body, target))
            if turn.past_known and not written.losses:
                match = index.find(prompt_of(read.items, read, target))
                same = recorded_prompt(match.recording.turn).content == recorded_prompt(turn).content
                faults = match.score.mismatch or match.score.differences or not same
                tally.note("request that lost nothing finds its recording", place, faults)
        request, bodies[target] = read, written.body
    tally.note("request goes there and back with each loss reported", place, silent)
    return bodies


def try_answer(turn, bodies, known_findings, place, tally):
    silent, mistyped, findings = [], [], set()
    for stream in (False, True):
        answer = turn.response
        for protocol, body in bodies.items():
            request_body = {key: value for key, value in body.items() if key != "stream_options"} | {"stream": stream}
            request_body |= {"stream_options": {"include_usage": True}} if stream and protocol == "chat" else {}
            raw, written, events = round_trip.answered(answer, request_body, protocol)
            read = round_trip.read_whole(raw).response
            before, after = round_trip.answer_facts(answer), round_trip.answer_facts(read)
            silent += round_trip.unreported(before, after, written.losses)
            mistyped += sdk_types.answer_faults(written.body, protocol) + sdk_types.stream_faults(events, protocol)
            findings |= serious(check(capture_of(raw), Options()))
            answer = read
    tally.note("answer goes there and back with each loss reported", place, silent)
    tally.note("answer fits the SDK's types", place, mistyped)
    if fits(turn.response, "chat"):  # any other is rightly found empty there, and `serve` refuses to give it
        tally.note("check finds nothing new in the written call", place, findings - known_findings)


def serious(result):
    return {finding.rule for finding in result.findings if finding.severity != "note"}


def try_file(path, tally):
    capture = open_source(path)
    traffic = restored_traffic(capture, lambda _: True)
    index = RecordingIndex(traffic)
    known_findings = {finding.rule for finding in check(capture, Options()).findings}
    for turn in traffic.turns:
        place = f"{path} #{turn.call.number}"
        bodies = try_request(turn, place, tally, index) if turn.call.request else None
        if bodies and turn.succeeded and turn.response.finish != "pending":
            try_answer(turn, bodies, known_findings, place, tally)


def try_pair(folder, row, tally):
    """The Chat side as `replay --as responses` would send it, with its recorded answers, against the real twin."""
    translated = []
    for turn in restored_traffic(open_source(folder / row["before"]), lambda _: True).turns:
        body = json.loads(request_for(turn, b"", ReplayOptions("", "responses", same_account=True)).body)
        if turn.succeeded:
            translated.append(round_trip.answered(turn.response, body, "responses")[0])
        else:
            error = write_error(turn.response.error)
            translated.append(exchange("/responses", body, error, status=turn.call.status))
    result = compare(capture_of(*translated), open_source(folder / row["after"]), Options())
    tally.note("translation equals its real twin, storage aside", row["before"], serious(result) - {"storage-changed"})


def try_all_at_once(folder, pairs, tally):
    """Every scenario's Chat side is served at once, and gets the requests of the Responses sides."""
    before, after = (
        restored_traffic(open_source([folder / row[side] for row in pairs]), lambda _: False)
        for side in ("before", "after")
    )
    index = RecordingIndex(before)
    for turn in after.turns:
        recording, score = index.find(recorded_prompt(turn))
        place = f"{turn.call.source} #{turn.call.number}"
        if not score.mismatch:
            source = Path(recording.turn.call.source)
            wrong_source = source if source.parent != Path(turn.call.source).parent else None
            tally.note("answer that is served comes from its own scenario", place, wrong_source)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def main(folder):
    tally = Tally()
    for row in rows(folder / "manifest.csv"):
        if row["healthy"] == "1":
            try_file(folder / row["path"], tally)
    if (folder / "pairs.csv").exists():
        pairs = rows(folder / "pairs.csv")
        for row in pairs:
            if row["equivalent"] == "1":
                try_pair(folder, row, tally)
        try_all_at_once(folder, [row for row in pairs if row["distinct"] == "1"], tally)
    for trial, count in tally.tried.items():
        print(f"{count - tally.failed[trial]:,} of {count:,}: {trial}")
    return 1 if tally.failed or not tally.tried else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
