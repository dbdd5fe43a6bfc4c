"""Which recorded calls are sent again, and as what. No I/O happens here."""
