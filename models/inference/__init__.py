"""What a fitted model gives: scored answers, written text, pooled vectors and classes."""
