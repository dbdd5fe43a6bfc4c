"""What `tapdiff serve` does around the player: its HTTP server, the command that it runs, and the terminal."""
