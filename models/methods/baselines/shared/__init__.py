"""What several baselines share: their corpora, and the training schemes that they have in common."""
