"""How a model is moved: optimizers, schedules, constraints, and a client's local training."""
