"""How a forward pass is carried out: batch limits, memory and speed. None of it changes a result."""
