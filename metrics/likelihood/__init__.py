"""Bias in the probabilities that a model gives to words and sentences."""
