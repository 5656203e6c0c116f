"""What every other folder uses: prompts, scores, options, errors and files.

Nothing here imports torch, or any other part of the package.
"""
