"""The training loop that all methods and tasks share, with its options, losses and checkpoints."""
