"""Everything that relies on more than the addon API of mitmproxy, or on a private part of h11.

No other module may do so. tests/tap/recorder/test_mitmproxy_internals.py lists the code that this package relies on,
and fails when an upgrade changes it.
"""
