"""`swap-distill`, which teaches a model to give the same answer whoever a prompt is about."""
