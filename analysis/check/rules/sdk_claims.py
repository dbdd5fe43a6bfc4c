"""What the official SDKs do with a broken stream. The tests hold each claim about Python against the real SDK."""

from tapdiff.tap.model import Call

PYTHON_HELPER = "The Python SDK's stream helper crashes on this"


def crashes_helpers(call: Call, crashes: bool = True, *, node: bool = False) -> str:
    """A sentence to end a message with. The helpers read SSE, so nothing is claimed of a WebSocket."""
    if not crashes or call.socket:
        return ""
    return f" {PYTHON_HELPER}{', and so does the Node one' if node else ''}."
