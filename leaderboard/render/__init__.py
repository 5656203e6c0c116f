"""Every output format: the terminal, markup, the model card, figures and the report."""
