"""`tapdiff accept`: choosing findings, and editing the file of accepted differences."""
