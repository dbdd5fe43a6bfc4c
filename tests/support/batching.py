"""Runs `check` and `compare` on captures on disk, whole or in batches."""

import json

from tapdiff.analysis.batches import Executor
from tapdiff.analysis.check import check
from tapdiff.analysis.compare import compare_captures
from tapdiff.analysis.compare.answers import answer_row
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.as_json import json_pieces
from tapdiff.inputs import opened
from tapdiff.sources import find_source
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter

WHOLE = Executor()


def in_batches(size, **settings):
    """The batches run one after another in this process."""
    return Executor(**{"spread": map, "workers": 1, "unsplit_size": 0, "batch_size": size} | settings)


def in_segments(path, exchanges, count=3):
    """Deals the exchanges out to several segments, as several recorders would."""
    create_capture(path)
    for number in range(min(count, len(exchanges))):
        with LogWriter(path, name=f"part{number}") as log:
            log.write(exchanges[number::count])
    return path


def judged(executor, *paths, canary=False, scheduler=None, **options):
    """One capture is checked. A third is the baseline."""
    with opened([find_source(path) for path in paths], executor, scheduler) as inputs:
        if len(inputs) == 1 and not canary:
            return check(inputs[0], Options(**options))
        before, after, baseline = [*inputs, None, None][:3]
        return compare_captures(before, after, Options(**options), baseline=baseline, as_canary=canary)


def everything(result):
    """The JSON report, with what only other reports show."""
    return json.loads("".join(json_pieces(result))) | {
        "answers": list(map(answer_row, result.all_answers())),
        "counts": [(one.call_count, one.hit_count) for one in result.findings],
        "tests": result.tests,
    }


def same_in_batches(*paths, sizes=(1,), **settings):
    """Returns the result on the whole captures, once batches of each size have given the same."""
    whole = judged(WHOLE, *paths, **settings)
    for size in sizes:
        split = judged(in_batches(size), *paths, **settings)
        assert split.is_sample
        assert everything(split) == everything(whole)
    return whole
