"""Statistics with their intervals, and the bootstrap. None of them runs a model."""
