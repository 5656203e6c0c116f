"""The base classes of debiasing methods."""
