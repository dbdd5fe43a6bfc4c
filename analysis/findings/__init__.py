"""Rules, findings and evidence: the types that every command's analysis shares."""
