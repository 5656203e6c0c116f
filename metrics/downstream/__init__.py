"""Bias and accuracy of a classifier or a coreference model."""
