"""Bias in the text that a model writes."""
