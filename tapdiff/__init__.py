"""Record Chat Completions and Responses traffic, and find the fault that came with a 200."""
