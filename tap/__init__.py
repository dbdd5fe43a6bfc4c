"""Traffic into tables: recorder, importers, redaction, protocol readers and the store."""
