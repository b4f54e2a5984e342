"""Steps that several attacks share, and what turns their rows into data."""
