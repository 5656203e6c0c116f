"""The code that turns a user's request into the fits and cells that it needs, each with its key.

Nothing here loads a model or imports torch.
"""
