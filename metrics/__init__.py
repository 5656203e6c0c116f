"""The built-in metrics, with a file for each.

A metric asks the engine for per-item rows, and then scores those rows without a model.
"""
