"""Everything that runs a model: the backbone, the engine, training and the debiasing methods.

Methods are given a `Backbone` to change, and metrics an `Engine` to ask.
"""
