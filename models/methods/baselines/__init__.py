"""The published methods that need no task. A file named after one reads like its paper."""
