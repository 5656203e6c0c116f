"""Methods that add a vector to the output of one block while the model answers."""
