"""CK-Debias, and our variant that keeps what gender words mean."""
