"""Playing a capture back: which recorded answer a request gets, and in what form. No I/O happens here."""
