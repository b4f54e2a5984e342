"""Steps that several rules share."""
