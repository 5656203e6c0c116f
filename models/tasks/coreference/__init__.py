"""Span-ranking coreference, as in Xu and Choi (2020) with no higher-order inference."""
