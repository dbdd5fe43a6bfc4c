"""A made-up protocol, which only the tests install."""
