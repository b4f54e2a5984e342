"""Which runs a scenario asks for."""
