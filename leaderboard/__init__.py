"""The results store, and the significance tests, tables, figures and reports made from it."""
