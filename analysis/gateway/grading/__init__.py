"""How much each change that a gateway made matters."""
