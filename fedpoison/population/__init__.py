"""Who exists, who holds which data, and who takes part in a round."""
