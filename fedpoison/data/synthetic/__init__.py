"""Data from known distributions."""
