"""A model's files, and what they say of it. Nothing here loads torch."""
