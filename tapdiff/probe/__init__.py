"""`tapdiff probe`: tests whether an endpoint really supports Responses.

`routes` first finds out whether each protocol is served. Then every probe in `capabilities/` runs on Chat, as a
control, and on Responses. A probe is a function that sends requests through a `ProbeSession` and returns a
`ProbeResult`. Most hide a code word in one part of the request and ask the model for it. If the model does not give it,
the input token count tells a server that dropped that part from a model that is too weak to use it.

`probe_run` chooses and orders the probes. `rules` turns their results into findings, and `report` adds the findings of
`check` and the capability matrix. Only `request_builders` knows how a protocol writes a request, and only `run` does
I/O.
"""

ROUTES = "routes"
# In the order in which they run. The names are here so that `--help` can list them without importing the probes.
PROBE_NAMES = (
    ROUTES,
    "instructions",
    "developer-role",
    "streaming",
    "tools",
    "tool-choice",
    "tool-strict",
    "parallel-tools",
    "streamed-tools",
    "chaining",
    "stateless-replay",
    "store-false",
    "output-limit",
    "streamed-cut-off",
    "structured-output",
    "image",
    "pdf",
    "reasoning-effort",
    "encrypted-reasoning",
    "usage",
    "bad-parameter",
)
