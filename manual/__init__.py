"""What `make docs` runs besides MkDocs."""
