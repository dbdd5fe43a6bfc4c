"""Every probe after `routes`. Importing a module declares its probes."""

from tapdiff.probe import PROBE_NAMES, ROUTES
from tapdiff.probe.capabilities import base, inputs, outputs, reasoning, reporting, state, tools  # noqa: F401

CAPABILITIES = tuple(base.DECLARED[name] for name in PROBE_NAMES if name != ROUTES)
