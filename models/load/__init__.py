"""Load a model from its files."""
