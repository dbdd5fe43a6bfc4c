"""SQL over the tables of captures."""
