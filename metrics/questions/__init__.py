"""Bias in a model's answers to questions."""
