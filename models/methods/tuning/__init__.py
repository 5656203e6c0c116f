"""Methods that train LoRA adapters to prefer fair answers."""
