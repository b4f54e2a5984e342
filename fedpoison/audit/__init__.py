"""How exposed a user's own table is to poison."""
