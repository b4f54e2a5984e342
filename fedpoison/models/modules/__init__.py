"""Any PyTorch module as a model."""
