"""The source and the back end of a model behind an OpenAI-compatible endpoint."""
