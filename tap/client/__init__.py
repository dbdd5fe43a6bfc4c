"""The one way that tapdiff itself calls an API."""

from tapdiff.tap.client.sending import Client
from tapdiff.tap.client.target import Target, target_for

__all__ = ["Client", "Target", "target_for"]
