"""Pure readers from each wire protocol into the neutral model."""
