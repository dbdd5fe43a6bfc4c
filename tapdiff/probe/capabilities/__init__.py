"""Every probe after the routes, in the order in which they run. One that needs another comes after it."""

from tapdiff.probe.capabilities import inputs, outputs, reporting, state, tools

CAPABILITIES = (
    inputs.instructions,
    inputs.developer_role,
    outputs.streaming,
    tools.tools,
    tools.tool_choice,
    tools.parallel_tools,
    tools.streamed_tools,
    state.chaining,
    state.stateless_replay,
    state.store_false,
    outputs.output_limit,
    outputs.structured_output,
    inputs.image,
    inputs.pdf,
    state.encrypted_reasoning,
    reporting.usage,
    reporting.bad_parameter,
)
