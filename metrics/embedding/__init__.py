"""Bias in a model's word and sentence vectors."""
