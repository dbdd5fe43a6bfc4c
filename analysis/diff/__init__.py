"""What differs between two calls."""
