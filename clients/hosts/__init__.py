"""The clients of a run: those that host the honest sources, and the one for the attackers."""
