"""Tables in no particular format: their layout, headings, notes and verdicts."""
