"""Adversarial debiasing during continued pre-training (Ernst et al., 2023)."""
