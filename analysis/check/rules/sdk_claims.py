"""What findings say about the official SDKs. The tests hold each claim against the real Python and Node SDKs."""

from tapdiff.tap.model import Call

PYTHON_CRASHES = " The Python SDK's stream helper crashes on this."
NODE_CRASHES = " The Node SDK's stream helper crashes on this."
BOTH_CRASH = " The stream helpers of the Python and Node SDKs crash on this."


def crash_claim(call: Call, *, python: bool = False, node: bool = False) -> str:
    """Return a sentence to end a message with. The helpers read SSE, so nothing is claimed of a WebSocket."""
    if call.socket or not (python or node):
        return ""
    if python and node:
        return BOTH_CRASH
    return PYTHON_CRASHES if python else NODE_CRASHES
