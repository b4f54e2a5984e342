"""A user's table, from its file to the numbers that a model is trained on."""
