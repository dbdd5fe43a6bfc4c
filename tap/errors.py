class TapdiffError(Exception):
    """A problem that the user can fix. Its message is one line that names the cause."""
