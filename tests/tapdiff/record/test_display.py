import re
import threading

from tapdiff.record import display as display_module
from tapdiff.record.display import MAX_WAITING_CALLS, Display
from tests.support import traffic


def test_every_call_is_shown_or_counted_when_the_display_falls_behind(capsys, monkeypatch):
    blocked, print_status = threading.Event(), display_module.print_status
    monkeypatch.setattr(display_module, "print_status", lambda *lines: (blocked.wait(), print_status(*lines)))
    display, total = Display(), MAX_WAITING_CALLS + 50
    display.start()
    for number in range(total):
        display.show(traffic.on_responses(f"Question {number}.", traffic.response("Yes.")))
    blocked.set()
    display.close()
    shown = capsys.readouterr().err
    skipped = sum(map(int, re.findall(r"(\d+) more calls? stored", shown)))
    assert skipped > 0
    assert shown.count("200  POST /v1/responses") + skipped == total
