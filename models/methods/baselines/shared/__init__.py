"""The corpora and training schemes that several baselines share."""
