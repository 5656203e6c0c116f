"""Methods that change what a model is asked. They fit nothing, and work on endpoints."""
