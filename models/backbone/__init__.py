"""A model with its tokenizer, and the quick ways to run its forward pass."""
