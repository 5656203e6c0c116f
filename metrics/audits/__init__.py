"""Metrics that show a model the same input with different people in it."""
