"""What stored cells show: records, marks, paired tests and the gate."""
