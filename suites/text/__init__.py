"""Group words, and the swapper that exchanges them in a text."""
