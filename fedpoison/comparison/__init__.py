"""Strategies against attacks, on equal terms."""
