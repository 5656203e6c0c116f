"""`selective`, our own method: even odds where a text says nothing, and no change where it does."""
