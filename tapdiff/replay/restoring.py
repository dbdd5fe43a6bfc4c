"""A capture's traffic, with what the writers need from its log."""

from collections.abc import Callable

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.write import restore
from tapdiff.tap.store.capture import Capture


def restored_traffic(capture: Capture, needs_log: Callable[[Call], bool]) -> Traffic:
    wanted = {call.id: call for call in capture.calls if call.protocol and needs_log(call)}
    restored = {exchange.id: restore(wanted[exchange.id], exchange) for exchange in capture.exchanges(wanted.values())}
    return Traffic(restored.get(call.id, call) for call in capture.calls)
