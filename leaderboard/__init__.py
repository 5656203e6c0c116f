"""The results store, and the significance tests, tables, figures and reports made from it.

Nothing here loads a model. A new output format goes beside `markup` and `terminal`.
"""
