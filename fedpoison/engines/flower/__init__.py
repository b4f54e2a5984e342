"""The `flower` engine: a run's messages over Flower's grid."""
