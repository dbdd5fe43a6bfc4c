"""The HTTP client through which `probe` and `replay` call an API.

`target` decides where a request goes and which credentials may go with it. `sending` sends it, and returns a redacted
exchange that is ready for a capture, also where the network failed.
"""

from tapdiff.tap.client.sending import LONGEST_RETRY_AFTER, Client, retry_delay
from tapdiff.tap.client.target import Target, target_for

__all__ = ["LONGEST_RETRY_AFTER", "Client", "Target", "retry_delay", "target_for"]
