"""What to deploy: a search for the recipe with the best worst case, and the report on it."""
