"""The interfaces that every other folder uses: methods, metrics, scores, options and errors.

Nothing here imports torch, or any other part of the package at run time.
"""
