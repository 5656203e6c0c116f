"""How a forward pass is carried out: batch limits, memory and speed. None changes a result."""
