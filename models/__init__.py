"""Backbones, the engine, the training loop and the methods."""
