"""The built-in rules, one to a file."""
