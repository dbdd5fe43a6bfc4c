"""What findings say about the official SDKs. The tests hold each claim against the real Python and Node SDKs."""

from tapdiff.analysis.findings.message import Message
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.base import OPENAI
from tapdiff.tap.protocols.registry import response_adapter

PYTHON_CRASHES = Message("The Python SDK's stream helper crashes on this.")
NODE_CRASHES = Message("The Node SDK's stream helper crashes on this.")
BOTH_CRASH = Message("The stream helpers of the Python and Node SDKs crash on this.")


def crash_claim(call: Call, *, python: bool = False, node: bool = False) -> str:
    """Return a sentence about OpenAI's SDKs to end a message with, or nothing for another vendor's stream."""
    return vendor_crash_claim(call, python=python, node=node) if response_adapter(call).vendor == OPENAI else ""


def vendor_crash_claim(call: Call, *, python: bool, node: bool) -> str:
    """Return a sentence about the SDKs of the call's protocol. They read SSE, so nothing is claimed of a WebSocket."""
    if call.socket or not (python or node):
        return ""
    if python and node:
        return BOTH_CRASH
    return PYTHON_CRASHES if python else NODE_CRASHES
