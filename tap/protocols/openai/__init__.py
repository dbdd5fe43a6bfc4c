"""What Chat and Responses have in common. It has no adapter, so it is no protocol."""
