"""Whether a model is still good at what it did before."""
