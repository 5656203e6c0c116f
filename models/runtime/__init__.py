"""The conditions under which a model runs: batch limits, seeds, memory and wrapped modules."""
