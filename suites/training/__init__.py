"""The corpora and word lists on which methods train."""
