"""Back ends, which put prompts to a model on this machine or behind an endpoint."""
