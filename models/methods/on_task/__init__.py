"""Methods that act while a task fine-tunes the model."""
