"""Does this endpoint really support Responses? What to ask it, and what its answers prove. No I/O happens here."""
