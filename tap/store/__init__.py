"""A capture on disk: the raw log, and the tables derived from it."""
