"""A fit is what a method makes of a model. This folder runs, saves, checks and exports fits."""
