"""Chat models that answer prompts, on this machine or behind an endpoint. A new one gets a file."""
