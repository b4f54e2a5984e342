"""One run: its round, its loop, and what is noted of it."""
