"""The neutral model, written as either protocol. Writers are pure, and list whatever they could not carry over."""
