"""Fine-tuning for a task: what a method may change of it, and keeping what was trained."""
