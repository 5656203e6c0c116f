"""The source and the back end of a model on this machine."""
