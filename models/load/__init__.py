"""Finding a model's files, identifying them by content, and loading them."""
