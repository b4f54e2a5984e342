"""What every layer needs: random streams, safe files, and state and records as plain data."""
