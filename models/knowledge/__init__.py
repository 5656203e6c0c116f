"""Generating the bundles that CK-Debias trains on."""
