"""Carrying runs out, in one process or many."""
