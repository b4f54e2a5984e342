"""The attacks that ship with fedpoison, one to a file."""
