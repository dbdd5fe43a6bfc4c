"""`tapdiff explain`: the catalogue of rules and their documentation."""
