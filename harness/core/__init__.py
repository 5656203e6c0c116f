"""The shared vocabulary: method, metric, score, signature, errors."""
