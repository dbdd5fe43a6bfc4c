"""Captures in memory give the same result when workers check their calls."""

from tapdiff.analysis.check import in_workers
from tests.support.batching import WHOLE, everything, in_segments, judged
from tests.support.hard_runs import hard_runs


def test_the_result_is_that_of_one_process(tmp_path, monkeypatch):
    paths = [in_segments(tmp_path / str(side), list(run)) for side, (run, _) in enumerate(hard_runs(1, 9))]
    alone = judged(WHOLE, *paths)
    monkeypatch.setattr(in_workers, "FEWEST_CALLS", 0)
    monkeypatch.setattr(in_workers, "can_fork", lambda: True)  # where it is not, the jobs run in this process
    assert everything(judged(WHOLE, *paths)) == everything(alone)
    assert "server-error" in {finding.rule for finding in alone.findings}
