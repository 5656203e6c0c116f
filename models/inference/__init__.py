"""What the engine is built from: pooling, text pairs, layers, sampling and judging classifiers."""
