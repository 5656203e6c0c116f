"""Confidence intervals, the bootstrap and tests of proportions. They belong to no one metric."""
